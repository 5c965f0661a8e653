"""The players of the corrective loop."""

import pytest

from nnpiv_core import EnsembleIVL2
from tests.benchmarks import designs


@pytest.mark.parametrize("seed", range(5))
def test_nonlinear_covariates_do_not_act_as_instruments_on_card_data(seed):
    Z, T, Y = designs.load_card()
    estimator = EnsembleIVL2(random_state=seed).fit(Z.to_numpy(), T, Y)  # Matched by value.
    assert designs.compute_schooling_effect(estimator, T) == pytest.approx(**designs.NEARER_2SLS)
