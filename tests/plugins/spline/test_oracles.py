import numpy as np
import pytest

from tests.plugins.common.bases.support import fit_oracle, propose_blocks


def test_splines_are_linear_in_the_tails(rng):
    X = rng.normal(size=(1000, 1))
    predictor = fit_oracle("spline", X, np.abs(X[:, 0])).predictor
    for side in (-1, 1):
        predictions = predictor.predict(side * np.array([[10.0], [20.0], [30.0]]))
        assert predictions[2] - predictions[1] == pytest.approx(predictions[1] - predictions[0])
        assert (predictions[1] - predictions[0]) / 10 == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("n_values", [2, 3, 7])
def test_splines_of_a_discrete_column_equal_its_cell_means(n_values, rng):
    cell, means = rng.integers(n_values, size=500), rng.normal(size=n_values)
    fitted = fit_oracle("spline", cell[:, None] ** 2.0, means[cell]).fitted
    np.testing.assert_allclose(fitted, means[cell] - means[cell].mean(), atol=1e-3)


def test_splines_fit_curvature_next_to_a_point_mass(rng):
    x = np.maximum(rng.normal(size=2000) - 1, 0)
    assert np.std(fit_oracle("spline", x[:, None], np.sin(3 * x)).fitted - np.sin(3 * x)) < 0.02


def test_splines_propose_only_true_interactions(rng):
    X = rng.normal(size=(2000, 6))
    additive = np.abs(X[:, 0]) + np.sin(X[:, 1]) + rng.normal(size=2000)
    for target, pairs in ((additive, set()), (additive + X[:, 2] * X[:, 4], {(2, 4)})):
        assert {
            block.columns for block in propose_blocks("spline", X, target) if len(block.columns) > 1
        } == pairs


def test_a_logarithm_needs_few_splines(rng):
    x = rng.lognormal(size=(2000, 1))
    fitted = fit_oracle("spline", x, np.log(x[:, 0]), n_bends=4).fitted
    assert np.var(fitted - np.log(x[:, 0])) < 1e-3


def test_extreme_outlier_does_not_affect_other_columns(rng):
    X = rng.normal(size=(500, 2))
    X[0, 1] = 1e12
    assert np.std(fit_oracle("spline", X, np.sin(X[:, 0])).fitted - np.sin(X[:, 0])) < 0.05
