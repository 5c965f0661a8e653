"""The boosted backends."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from nnpiv_core import make_oracle
from tests.plugins.common.boosting.support import BOOSTED, NOISE, WEIGHTS, X, standardize


@pytest.mark.parametrize("backend", BOOSTED)
def test_stumps_equal_a_naive_implementation(backend):
    target, expected = standardize(np.sin(X[:, 0] / 3) + X[:, 1] / 10), np.zeros(len(X))
    for _ in range(8):
        stump = DecisionTreeRegressor(max_depth=1, min_samples_leaf=20).fit(X, target - expected)
        expected += 0.35 * stump.predict(X)
    oracle = make_oracle(backend, "regression", n_estimators=8, max_depth=1)
    np.testing.assert_allclose(oracle.bind(X, None)(target, 0).fitted, expected, atol=1e-5)


@pytest.mark.parametrize("backend", BOOSTED)
def test_boosting_fits_a_pure_interaction_but_not_noise(backend):
    respond = make_oracle(backend, "regression").bind(X, None)
    target = standardize((X[:, 0] - 9.5) * (X[:, 1] - 9.5))
    assert np.var(respond(target, 0).fitted - target) < 0.15
    assert np.var(respond(standardize(NOISE), 0).fitted) < 0.01


@pytest.mark.parametrize("backend", BOOSTED)
def test_a_bound_classifier_is_independent_of_earlier_weights(backend):
    oracle, labels = make_oracle(backend, "classification"), (NOISE > 0).astype(float)
    reused = oracle.bind(X)
    reused(labels, 2 * labels * WEIGHTS + 0.01, 0)
    ones = np.ones(len(X))
    np.testing.assert_array_equal(
        reused(labels, ones, 0).fitted, oracle.bind(X)(labels, ones, 0).fitted
    )


@pytest.mark.parametrize("backend", BOOSTED)
def test_smooth_trees_follow_a_tail_and_a_varying_slope_that_plain_ones_miss(backend):
    rng = np.random.default_rng(0)
    (train, test), noise = rng.normal(size=(2, 1500, 3)), rng.normal(size=1500)
    train[:, 0], test[:, 0] = np.exp(train[:, 0]), np.exp(test[:, 0])

    def compute_truth(X):
        return (X[:, 0] ** 0.8 + 2 * X[:, 1] * (X[:, 2] > 0)) / 2

    errors = []
    for smooth in (True, False):
        oracle = make_oracle(backend, "regression", smooth=smooth)
        predictor, fitted = oracle.bind(train, None)(compute_truth(train) + noise / 4, 0)
        np.testing.assert_allclose(predictor.predict(train), fitted, atol=1e-4)
        errors.append(np.mean((predictor.predict(test) - compute_truth(test)) ** 2))
    assert errors[0] < errors[1] / 3
