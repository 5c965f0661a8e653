"""Cross-validation of alpha, and divergence of the averaging solver."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from nnpiv_core import DivergenceError, EnsembleIVL2, simulate
from nnpiv_core.data.problem import one_stage_problem
from nnpiv_core.estimators.base import make_generator
from nnpiv_plugins.common.folds import assign_folds
from tests.plugins.ensemble.support import LINEAR, compute_mu, expand_polynomial, solve_ridge_2sls


def test_cross_validation_scores_match_a_reference_implementation():
    Z, T, Y = simulate.many("linear", n=200, d=2).data
    alphas = np.array([0.1, 3.0, 100.0])
    folds = assign_folds(one_stage_problem(Z, T, Y).game, 4, make_generator(7))
    expected = np.zeros((4, 3))
    for fold, index in np.ndindex(4, 3):
        train, test = folds != fold, folds == fold
        theta = solve_ridge_2sls(
            expand_polynomial(Z[train]),
            expand_polynomial(T[train]),
            Y[train],
            compute_mu(150, alphas[index]),
        )
        residual = expand_polynomial(T) @ theta - Y
        critic = LinearRegression().fit(Z[train], residual[train]).predict(Z[test])
        expected[fold, index] = np.mean(2 * residual[test] * critic - critic**2)

    settings = {"CV": True, "alpha_scales": alphas, "n_folds": 4, "random_state": 7}
    estimator = EnsembleIVL2(LINEAR, LINEAR, center=None, **settings).fit(Z, T, Y)
    np.testing.assert_allclose(estimator.cv_scores_, expected.mean(axis=0), atol=1e-9)
    assert estimator.best_alpha_ == alphas[expected.mean(axis=0).argmin()]
    refit = EnsembleIVL2(LINEAR, LINEAR, center=None, alpha=estimator.best_alpha_).fit(Z, T, Y)
    np.testing.assert_allclose(estimator.predict(T), refit.predict(T), atol=1e-9)


def test_divergent_alpha_has_infinite_cv_score():
    tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20)
    settings = {"CV": True, "alpha_scales": [0.001, 10], "n_folds": 2, "random_state": 0}
    estimator = EnsembleIVL2(tree, tree, 15, solver="averaging", **settings)
    estimator.fit(*simulate.single("abs", n=800).data)
    assert np.isinf(estimator.cv_scores_).tolist() == [True, False]
    assert estimator.best_alpha_ == 10


def test_averaging_solver_raises_on_divergence():
    tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20)
    estimator = EnsembleIVL2(tree, tree, 15, alpha=0.001, solver="averaging")
    with pytest.raises(DivergenceError, match="corrective"):
        estimator.fit(*simulate.single("abs", n=400).data)
