"""The neural estimators against known truths."""

import numpy as np
import pytest

from nnpiv_core import AGMM, AGMM2L2, make_estimator, simulate
from tests.benchmarks.neural import compute_parity_error
from tests.plugins.neural.support import NESTED, ONE_STAGE
from tests.support import IGNORE_WEAK_INSTRUMENTS


def test_nested_update_matches_the_nnpiv_package():
    assert compute_parity_error() < 2e-3


@pytest.mark.parametrize("name", ONE_STAGE)
def test_defaults_recover_a_curve_that_regression_and_linear_iv_miss(name):
    sample = simulate.single("abs", seed=200)  # Regression's MSE is 0.27, linear IV's 0.16.
    assert sample.mse(make_estimator(name, random_state=0).fit(*sample.data)) < 0.04


def test_defaults_recover_an_interaction():
    sample = simulate.demand(seed=200)  # An additive fit's MSE is 0.065.
    assert sample.mse(AGMM(random_state=0).fit(*sample.data)) < 0.05


def test_nested_defaults_recover_both_curves():
    sample = simulate.nested("exp", seed=200)  # Linear IV's MSE is 0.06.
    model = AGMM2L2(random_state=0).fit(*sample.data)
    assert sample.mse(model) < 0.025
    g, truth = model.predict(sample.B, sample.A)[1], sample.A[:, 0] ** 3
    assert np.corrcoef(g, truth)[0, 1] > np.corrcoef(sample.A[:, 0], truth)[0, 1] + 0.1


def test_w_and_subsets_identify_h_without_a_centre():
    rng, n = np.random.default_rng(0), 1500
    X, in_first_subset = rng.normal(size=n), np.arange(n) < n // 3
    Y = np.where(in_first_subset, 1 + X + 0.2 * rng.normal(size=n), np.nan)
    W = np.where(in_first_subset, np.nan, 2.0)
    model = AGMM2L2(center=None, learner_norm_reg=0, random_state=0)
    model.fit(X, X, X, X, Y, W, True, in_first_subset)
    grid = np.linspace(-1, 1, 5)
    np.testing.assert_allclose(model.predict(grid, grid), [2 + 2 * grid, 1 + grid], atol=0.15)


@pytest.mark.parametrize("name", ONE_STAGE)
def test_sample_weights_give_the_weighted_slope(name):
    rng, n = np.random.default_rng(0), 600
    X, is_upweighted = rng.normal(size=n), np.arange(n) % 2 == 0
    model = make_estimator(name, center="mean", n_epochs=30, random_state=0)
    model.fit(X, X, np.where(is_upweighted, X, -X), sample_weight=np.where(is_upweighted, 9, 1))
    assert np.diff(model.predict([-1, 1]))[0] / 2 == pytest.approx(0.8, abs=0.15)


@pytest.mark.parametrize("name", ONE_STAGE)
def test_a_binary_instrument_gives_the_wald_estimate(name):
    rng = np.random.default_rng(0)
    Z, confounder = rng.random(400) < 0.5, rng.normal(size=400)
    T = 2.0 * Z + confounder > 1
    Y = T + confounder
    model = make_estimator(name, n_epochs=20, random_state=0).fit(Z, T, Y)
    wald = np.cov(Z, Y)[0, 1] / np.cov(Z, T)[0, 1]
    assert np.diff(model.predict([0, 1]))[0] == pytest.approx(wald, abs=0.1)


def test_nested_bands_have_the_documented_order():
    model = AGMM2L2(n_epochs=3, random_state=0).fit(*NESTED.data)
    epochs = np.array([model.predict(NESTED.B, NESTED.A, model=epoch) for epoch in range(3)])
    (h_low, g_low), (h_high, g_high) = np.quantile(epochs, [0.05, 0.95], axis=0)
    expected = [*epochs.mean(axis=0), h_low, h_high, g_low, g_high]
    actual = model.predict(NESTED.B, NESTED.A, burn_in=0, alpha=0.1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    h_only = model.predict(NESTED.B, burn_in=0, alpha=0.1)
    np.testing.assert_array_equal(h_only, [actual[0], actual[2], actual[3]])


@IGNORE_WEAK_INSTRUMENTS
def test_minibatch_with_empty_subset_stays_finite():
    sample = simulate.nested(n=200, d=2)
    model = AGMM2L2(n_epochs=2, bs=8, random_state=0)
    model.fit(*sample.data, subsetted=True, subset_ind1=np.arange(200) < 10)
    assert np.isfinite(model.predict(sample.B, sample.A)).all()
