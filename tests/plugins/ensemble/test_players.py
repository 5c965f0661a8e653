"""The choice between in-sample and cross-fitted critics."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsRegressor

from nnpiv_core import EnsembleIV, EnsembleIVL2, simulate


@pytest.mark.parametrize("estimator_class", [EnsembleIV, EnsembleIVL2])
def test_interpolating_critic_does_not_bias_iv_towards_ols(estimator_class):
    sample = simulate.single("linear", n=3000)
    estimator = estimator_class(KNeighborsRegressor(1), n_iter=30, random_state=0).fit(*sample.data)
    slopes = [np.polyfit(*pair, 1)[0] for pair in (
        (sample.T_test[:, 0], sample.g_test),
        (sample.T[:, 0], estimator.predict(sample.T)),
        (sample.T[:, 0], sample.Y),
    )]  # fmt: skip
    true_slope, iv_slope, ols_slope = slopes
    assert abs(iv_slope - true_slope) < abs(ols_slope - true_slope) / 3


def test_sharing_the_simulation_seed_does_not_trigger_cross_fitting():
    sample = simulate.single("linear", seed=4)
    payoffs = EnsembleIV(n_iter=30, random_state=4).fit(*sample.data).history_["payoff"]
    assert payoffs.min() >= 0  # Only a cross-fitted critic's payoff can be negative.
