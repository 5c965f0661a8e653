import pytest

from nnpiv_core import EnsembleIVL2
from nnpiv_core.conformance import check_estimator
from tests.support import make_converged, parametrize_built_in


class IgnoresInstruments(EnsembleIVL2):
    def fit(self, Z, T, Y, sample_weight=None):
        return super().fit(T, T, Y, sample_weight)


class IgnoresWeights(EnsembleIVL2):
    def fit(self, Z, T, Y, sample_weight=None):
        return super().fit(Z, T, Y)


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_every_built_in_estimator_conforms(name):
    assert check_estimator(make_converged(name)).failures == {}


@pytest.mark.parametrize(
    ("estimator_class", "failed_check"),
    [(IgnoresInstruments, "removes_confounding"), (IgnoresWeights, "honours_sample_weight")],
)
def test_invalid_estimator_fails_only_the_expected_check(estimator_class, failed_check):
    assert list(check_estimator(estimator_class()).failures) == [failed_check]
