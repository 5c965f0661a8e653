"""The nonlinear terms of the default centre."""

import numpy as np
import pytest

from nnpiv_core import (
    NPIV,
    DataWarning,
    EnsembleIV,
    EnsembleIVL2,
    make_estimator,
    make_oracle,
    simulate,
)
from tests.benchmarks import studies
from tests.plugins.common.centering.support import BOOSTING_BACKENDS, CENTRED_ESTIMATORS


@pytest.mark.parametrize("backend", BOOSTING_BACKENDS)
@pytest.mark.parametrize("estimator_class", [EnsembleIV, EnsembleIVL2])
def test_auto_centre_has_lower_mse_than_linear_and_mean_centres(estimator_class, backend):
    sample = studies.draw_lognormal()
    default_mse, *other_mses = (
        sample.mse(
            estimator_class(backend=backend, center=center, random_state=0).fit(*sample.data)
        )
        for center in ("auto", "linear", "mean")
    )
    assert default_mse < min(*other_mses, 0.01)


@pytest.mark.parametrize("name", CENTRED_ESTIMATORS)
def test_nonlinear_confounding_is_excluded_from_the_fit(name):
    z, u, e = np.random.default_rng(0).normal(size=(3, 4000))
    t = z + u
    Y, grid = t + 2 * (u**2 - 1) + e, np.linspace(-2, 2, 9)
    fitted = make_estimator(name, random_state=0).fit(z, t, Y).predict(grid)
    confounded = np.polyval(np.polyfit(t, Y, 2), grid)
    assert np.mean((fitted - grid) ** 2) < 0.1 * np.mean((confounded - grid) ** 2)


@pytest.mark.parametrize("name", ["ensemble2_iv", "ensemble2_iv_l2"])
def test_nonlinear_centre_of_g_reduces_the_nested_mse(name):
    samples = [simulate.nested("exp", seed=seed, d=3) for seed in range(3)]
    nonlinear_mse, linear_mse = (
        np.mean(
            [
                sample.mse(make_estimator(name, random_state=0, **params).fit(*sample.data))
                for sample in samples
            ]
        )
        for params in ({}, {"center": "linear"})
    )
    assert nonlinear_mse < 0.7 * linear_mse


@pytest.mark.parametrize("name", ["ensemble2_iv", "ensemble2_iv_l2"])
def test_penalty_on_h_does_not_bias_g(name):
    """h is a cubic, and would be linear if g were a cube root."""
    c, d, u, e = np.random.default_rng(0).normal(size=(4, 3000))
    B = c + 0.3 * u
    A = B**3 / 3 + d + u
    g = make_estimator(name, random_state=0).fit(A, B, c, d, A + u + e).predict(B, A)[1]
    assert np.mean((g - A) ** 2) < 0.02 * A.var()


@pytest.mark.parametrize("backend", BOOSTING_BACKENDS)
def test_monotone_constraint_in_params_is_preserved(backend):
    z, u = np.random.default_rng(0).normal(size=(2, 1000))
    t, grid = z + 0.5 * u, np.linspace(-3, 3, 61)
    Y, params = np.abs(t) + 0.5 * (t + u), {"monotone_constraints": (1,)}
    regression, classifier = (
        make_oracle(backend, role, params=params) for role in ("regression", "classification")
    )
    fits = (
        regression.bind(t[:, None], None)(Y, 0).predictor,
        EnsembleIV(learner=classifier).fit(z, t, Y),
    )
    assert all(np.diff(fit.predict(grid[:, None])).min() > -1e-6 for fit in fits)


@pytest.mark.parametrize("outlier", [999, 1e4])
@pytest.mark.parametrize("seed", range(3))
def test_fit_is_robust_to_one_instrument_outlier(seed, outlier):
    z, u = np.random.default_rng(seed).normal(size=(2, 1000))
    t, z[0] = z + 0.5 * u, outlier
    with pytest.warns(DataWarning):
        fitted = EnsembleIVL2(random_state=0).fit(z, t, np.abs(t) + 0.5 * u)
    assert np.mean((fitted.predict(t) - np.abs(t)) ** 2) < 0.1


@pytest.mark.parametrize("params", [{"CV": True, "alpha_scales": [1e9]}, {"delta_scale": 1e6}])
def test_large_penalty_makes_the_centre_linear(params):
    sample = simulate.single("abs", n=600)
    fitted, linear_fit = (
        estimator.fit(*sample.data).predict(sample.T)
        for estimator in (EnsembleIVL2(**params), NPIV([]))
    )
    np.testing.assert_allclose(fitted, linear_fit, atol=0.01)
