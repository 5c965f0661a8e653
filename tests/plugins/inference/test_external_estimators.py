import numpy as np
import pytest

from nnpiv_core import Contrast, Mean, debias, debias_nested
from tests.benchmarks import inference_designs
from tests.support import draw_confounded


class ZeroEstimator:
    """An external estimator that always predicts zero."""

    def fit(self, *data, **options):
        return self

    def predict(self, X, A=None):
        return np.zeros(len(X)) if A is None else np.zeros((2, len(X)))


def test_external_estimator_is_seeded_and_rejects_absorb():
    class RandomEstimator:
        random_state = None

        def fit(self, Z, T, Y):
            self.size = np.random.default_rng(self.random_state).normal()
            return self

        def predict(self, T):
            return self.size * np.sin(9 * T[:, 0])

    first, repeated, other = (
        debias(RandomEstimator(), Contrast(0), *draw_confounded(), random_state=seed).estimate
        for seed in (0, 0, 1)
    )
    assert first == repeated != other
    with pytest.raises(TypeError, match="RandomEstimator cannot absorb"):
        debias(RandomEstimator(), Mean(), *draw_confounded(), absorb=np.arange(200) % 9)


@pytest.mark.parametrize("design", ["curved", "binary", "mediation"])
def test_estimate_is_consistent_with_a_zero_pilot(design):
    data, truth = getattr(inference_designs, f"draw_{design}")(0, n=20_000)
    result = (debias_nested if "A" in data else debias)(ZeroEstimator(), **data, random_state=0)
    assert abs(result.estimate - truth) < 3 * result.std_error < 0.5
