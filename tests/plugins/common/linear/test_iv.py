"""The linear IV solve, against the normal equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core.data.problem import one_stage_problem
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.iv import fit_linear_iv, solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage


def draw_sample():
    """Four instruments, two treatments, the outcome and the row weights."""
    rng = np.random.default_rng(0)
    Z, confounder = rng.normal(size=(200, 4)), rng.normal(size=200)
    D = Z @ rng.normal(size=(4, 2)) + confounder[:, None] + rng.normal(size=(200, 2))
    return Z, D, D @ [1, -2] + confounder, rng.uniform(0.5, 2, 200)


def project(Z, D, weights):
    return Z @ np.linalg.solve(Z.T * weights @ Z, Z.T * weights @ D)


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_solve_iv_equals_ridge_2sls(ridge):
    Z, D, Y, weights = draw_sample()
    F = project(Z, D, weights)
    expected = np.linalg.solve((F + ridge * D).T * weights @ D, F.T * weights @ Y)
    assert_allclose(solve_iv(Design.from_matrix(D, weights), F, Y, ridge), expected)


def test_solve_iv_accepts_first_stages_that_are_not_projections():
    Z, D, Y, weights = draw_sample()
    F = Z[:, :2]
    expected = np.linalg.solve(F.T * weights @ D, F.T * weights @ Y)
    assert_allclose(solve_iv(Design.from_matrix(D, weights), F, Y), expected)


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_duplicate_treatments_split_their_slope_equally(ridge):
    Z, D, Y, weights = draw_sample()
    unique, duplicated = (
        solve_iv(Design.from_matrix(X, weights), project(Z, X, weights), Y, ridge)
        for X in (D, D[:, [0, 1, 1]])
    )
    assert_allclose(duplicated, unique[[0, 1, 1]] / [1, 2, 2])


def test_underidentified_solution_has_the_smallest_fitted_values():
    Z, D, Y, weights = draw_sample()
    F, weighted_z = project(Z[:, :1], D, weights), weights * Z[:, 0]
    # Minimise |D b| subject to the one moment condition z' D b = z' Y.
    direction = np.linalg.solve(D.T * weights @ D, weighted_z @ D)
    expected = direction * (weighted_z @ Y) / (weighted_z @ D @ direction)
    assert_allclose(solve_iv(Design.from_matrix(D, weights), F, Y), expected)


def test_fit_linear_iv_equals_2sls_with_an_intercept_and_a_covariate():
    Z, D, Y, weights = draw_sample()
    X, ones = np.c_[D, Z[:, 0]], np.ones(len(Y))
    F = project(np.c_[ones, Z], np.c_[ones, X], weights)
    expected = np.linalg.solve(F.T * weights @ F, F.T * weights @ Y)
    stage = LinearStage(one_stage_problem(Z, X, Y, weights).game)
    fit = fit_linear_iv(stage, stage.fitted)
    assert_allclose([fit.intercept, *fit.slopes], expected)
