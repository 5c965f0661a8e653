"""The ridge estimators and their centres, against closed forms."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from nnpiv_core import Ensemble2IVL2, EnsembleIVL2, simulate
from tests.plugins.ensemble.support import (
    LINEAR,
    compute_mu,
    compute_projection,
    expand_polynomial,
    solve_ridge_2sls,
)
from tests.support import IGNORE_WEAK_INSTRUMENTS


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("center", [None, "mean"])
def test_exact_oracles_give_ridge_2sls(degree, center):
    Z, T, Y = simulate.many("abs", n=300, d=2).data
    Y, oracle = 3 * Y + 2, make_pipeline(PolynomialFeatures(degree), LINEAR)
    intercept = 0 if center is None else Y.mean()
    theta = solve_ridge_2sls(
        expand_polynomial(Z, degree),
        expand_polynomial(T, degree),
        Y - intercept,
        compute_mu(300, 0.5),
    )
    fitted = EnsembleIVL2(oracle, oracle, alpha=0.5, center=center).fit(Z, T, Y)
    np.testing.assert_allclose(
        fitted.predict(T), intercept + expand_polynomial(T, degree) @ theta, rtol=0, atol=1e-8
    )


def compute_nested_closed_form_error(seed, n=300, d=4):
    """The largest distance from the closed form, with W, overlapping subsets and weights."""
    rng = np.random.default_rng(seed)
    A, B, C, D, Y = simulate.nested("sigmoid", n=n, seed=seed, d=d).data
    W, weights = rng.uniform(0.5, 2, (2, n))
    first, second = rng.random((2, n)) < 0.7
    g, h = (
        np.c_[expand_polynomial(A), np.zeros((n, d + 1))],
        np.c_[np.zeros((n, d + 1)), expand_polynomial(B)],
    )
    M1, M2 = (
        compute_projection(expand_polynomial(D), weights * first),
        compute_projection(expand_polynomial(C), weights * second),
    )
    r2, probabilities = h - W[:, None] * g, weights / weights.sum()
    hessian = (
        g.T @ M1 @ g
        + r2.T @ M2 @ r2
        + compute_mu(n) * ((g.T * probabilities) @ g + (h.T * probabilities) @ h)
    )
    theta = np.linalg.solve(hessian, g.T @ M1 @ Y)

    estimator = Ensemble2IVL2(LINEAR, LINEAR, LINEAR, center=None, random_state=seed)
    estimator.fit(A, B, C, D, Y, W, True, first, second, weights)
    return np.abs(np.array(estimator.predict(B, A)) - [h @ theta, g @ theta]).max()


@pytest.mark.parametrize("seed", range(5))
@IGNORE_WEAK_INSTRUMENTS
def test_exact_oracles_give_the_nested_closed_form(seed):
    assert compute_nested_closed_form_error(seed) < 1e-8


def test_linear_centre_is_2sls_up_to_a_ridge_of_order_one_over_n():
    Z, T, Y = simulate.many("abs", n=2000).data
    expected = expand_polynomial(T) @ solve_ridge_2sls(
        expand_polynomial(Z), expand_polynomial(T), Y, 0
    )
    np.testing.assert_allclose(
        EnsembleIVL2(alpha=1e12).fit(Z, T, Y).predict(T), expected, atol=2e-3
    )


def test_nested_mean_centres_are_sequential_and_use_their_subsets():
    A, B, C, D, Y = simulate.nested(n=200, d=1).data
    W, first = np.linspace(1, 3, 200), np.arange(200) % 2 == 0
    estimator = Ensemble2IVL2(alpha=1e12, center="mean").fit(A, B, C, D, Y + 5, W, True, first)
    h, g = estimator.predict(B, A)
    np.testing.assert_allclose(g, Y[first].mean() + 5)
    np.testing.assert_allclose(h, (Y[first].mean() + 5) * W[~first].mean())
