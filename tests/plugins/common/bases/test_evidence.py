"""`tune_variances` and `compute_posterior`, compared with dense reference formulas."""

import numpy as np
import pytest
from scipy.stats import halfcauchy

from nnpiv_plugins.common.bases.evidence import (
    PRIOR_MEDIAN_STD,
    Group,
    compute_posterior,
    tune_variances,
)


def draw_regression(seed, coefficient_stds, n=120, noise_std=1.0):
    rng = np.random.default_rng(seed)
    G = rng.normal(size=(n, len(coefficient_stds))) + 0.3 * rng.normal(size=(n, 1))
    y = G @ (rng.normal(size=len(coefficient_stds)) * coefficient_stds) + noise_std * rng.normal(
        size=n
    )
    return G, y, np.c_[G, y].T @ np.c_[G, y]


def make_three_groups():
    return [Group(indices, exclusion_log_odds=1.0) for indices in np.arange(12).reshape(3, 4)]


@pytest.mark.parametrize("seed", range(5))
def test_weights_equal_the_posterior_mean_and_exclude_null_features(seed):
    G, y, moments = draw_regression(seed, np.repeat([2.0, 0.5, 0.0], 4))
    fit = compute_posterior(
        moments, tune_variances(moments, make_three_groups(), np.zeros(12), len(y))
    )
    smoother = (
        fit.prior_variances[:, None]
        * G.T
        @ np.linalg.inv(G * fit.prior_variances @ G.T + np.eye(len(y)))
    )
    np.testing.assert_allclose(fit.weights[:, 0], smoother @ y, atol=1e-8)
    np.testing.assert_allclose(fit.dof, np.diag(smoother @ G), atol=1e-8)
    assert fit.dof[8:].sum() < 1 < 3.9 < fit.dof[:4].sum()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("coefficient_std", [0.1, 0.2, 1.0])
def test_group_dof_equals_its_posterior_mean(coefficient_std, seed):
    G, y, moments = draw_regression(seed, np.full(4, coefficient_std))
    n = len(y)

    def compute_log_likelihood_and_dof(tau):
        covariance = tau * G @ G.T + np.eye(n)
        precision = np.linalg.inv(covariance)
        log_likelihood = -(np.linalg.slogdet(covariance)[1] + n * np.log(y @ precision @ y)) / 2
        return log_likelihood, n - np.trace(precision)

    scale = PRIOR_MEDIAN_STD * np.sqrt(n / np.diag(moments)[:4].max())
    prior_stds = halfcauchy(scale=scale).ppf((np.arange(100) + 0.5) / 100)
    log_likelihoods, dof = np.array(
        [compute_log_likelihood_and_dof(prior_std**2) for prior_std in prior_stds]
    ).T
    odds = np.exp(log_likelihoods - compute_log_likelihood_and_dof(0)[0]) / 100
    fit = compute_posterior(
        moments,
        tune_variances(moments, [Group(np.arange(4), exclusion_log_odds=1.0)], np.zeros(4), n),
    )
    assert fit.dof.sum() == pytest.approx(odds @ dof / (odds.sum() + np.e), abs=0.12)


@pytest.mark.parametrize("seed", range(5))
def test_noiseless_target_is_reproduced(seed):
    G, y, moments = draw_regression(seed, np.repeat([2.0, 1e-3, 0.0], 4), noise_std=0)
    fit = compute_posterior(
        moments, tune_variances(moments, make_three_groups(), np.zeros(12), len(y))
    )
    np.testing.assert_allclose(G @ fit.weights[:, 0], y, atol=1e-5)


def test_design_effect_reduces_the_dof():
    _, y, moments = draw_regression(0, np.full(4, 0.4))
    independent, clustered = (
        compute_posterior(
            moments,
            tune_variances(moments, [Group(np.arange(4), 0, design_effect)], np.zeros(4), len(y)),
        )
        for design_effect in (1, 50)
    )
    assert clustered.dof.sum() < independent.dof.sum() / 2
