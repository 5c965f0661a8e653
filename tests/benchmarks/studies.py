"""Ordinary studies whose treatment has an effect of 1, and curves with skew or interactions."""

from functools import partial

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from nnpiv_core.simulate import OneStageSample
from tests.benchmarks.random_studies import Study


def make_study(V, D, X, Y, **labels):
    n = len(Y)
    return Study(
        V.reshape(n, -1), D, np.empty((n, 0)) if X is None else X.reshape(n, -1), Y, **labels
    )


def draw_normals(rng, count, *shape):
    return rng.normal(size=(count, *shape))


def draw_plain(rng, n=2000, scale=1.0):
    X = rng.normal(size=(n, 3))
    z, u, e = draw_normals(rng, 3, n)
    D = z + scale * X[:, 0] + u
    return make_study(z, D, X, D + X @ [3 * scale, 1, 0] + 0.7 * (u + e))


def draw_weak(rng, F, n=1000):
    z, u, e = draw_normals(rng, 3, n)
    D = (F / n) ** 0.5 * z + u
    return make_study(z, D, None, D + 0.9 * u + 0.44 * e)


def draw_many_instruments(rng, n=1000, k=50):
    V = rng.normal(size=(n, k))
    u, e = draw_normals(rng, 2, n)
    D = V @ np.full(k, (150 / (n * k)) ** 0.5) + u
    return make_study(V, D, None, D + 0.8 * u + 0.6 * e)


def draw_judges(rng, n=3000, k=100):
    judge = rng.integers(k, size=n)
    x, u, e = draw_normals(rng, 3, n)
    D = (0.4 * rng.normal(size=k)[judge] + 0.3 * x + u > 0).astype(float)
    return make_study(np.identity(k)[judge], D, x, D + x + 0.8 * u + 0.6 * e)


def draw_wide(rng, n=200, p=120):
    X = rng.normal(size=(n, p))
    z, u, e = draw_normals(rng, 3, n)
    D = z + X[:, 0] + u
    return make_study(z, D, X, D + X[:, 0] + u + e / 2)


def draw_conditionally_valid(rng, X, m):
    v, u, e = draw_normals(rng, 3, len(m))
    D = m + v + 0.7 * u
    return make_study(m + v, D, X, D + m + 0.7 * (u + e))


def draw_bernoulli_covariates(rng, n):
    """Six Bernoulli(0.5) columns, and two of their three-way interactions."""
    X = (rng.random((n, 6)) < 0.5).astype(float)
    a, b, c, d, e, _ = X.T
    return X, 2 * a * b * c + 1.5 * (1 - a) * d * e


def draw_cells(rng, n=4000):
    return draw_conditionally_valid(rng, *draw_bernoulli_covariates(rng, n))


def draw_eligibility(rng, n=4000):
    X = rng.normal(size=(n, 5))
    return draw_conditionally_valid(
        rng, X, 2.0 * (X[:, :3] * [1, 1, -1] > [0, -0.5, -0.5]).all(axis=1)
    )


def draw_score(rng, n=4000):
    X = rng.normal(size=(n, 6))
    return draw_conditionally_valid(rng, X, 1.5 * np.tanh(X @ [1, 1, 1, 1, 0, 0]) ** 2)


def draw_state_policy(rng, states=100, size=20):
    state = np.arange(states * size) // size
    z, x, shock = draw_normals(rng, 3, states)[:, state]
    u, e = draw_normals(rng, 2, len(state))
    D = z + shock + 0.3 * u
    return make_study(z, D, x, D + x + 2 * shock + 0.3 * e, groups=state)


def draw_panel(rng, units=1500, years=5):
    unit, year = np.divmod(np.arange(units * years), years)
    by_unit, by_year = rng.normal(size=units)[unit], rng.normal(size=years)[year]
    z, x, u, e = (walks.cumsum(axis=1).ravel() / 2 for walks in draw_normals(rng, 4, units, years))
    D = z + 2 * by_unit + by_year + u
    Y = D + x + 10 * by_unit + 2 * by_year + 0.7 * (u + e)
    return make_study(z + by_unit + by_year, D, x, Y, groups=unit, absorb=np.c_[unit, year])


def draw_region_year(rng, regions=30, years=8, firms=8):
    cell = np.arange(regions * years * firms) // firms
    region, year = np.divmod(cell, years)
    by_region, by_year = rng.normal(size=regions)[region], rng.normal(size=years)[year]
    z, shock = draw_normals(rng, 2, regions * years)[:, cell]
    D = z + 2 * by_region + by_year + shock
    Y = D + 2 * (by_region + by_year) + shock + rng.normal(size=len(D))
    return make_study(
        z + by_region + by_year, D, None, Y, groups=region, absorb=np.c_[region, year]
    )


CONSTANT = {
    "plain": draw_plain,
    "small": partial(draw_plain, n=150),
    "dominant_covariate": partial(draw_plain, scale=300),
    **{f"weak_{F}": partial(draw_weak, F=F) for F in (2, 6, 12)},
    "many_instruments": draw_many_instruments,
    "judges": draw_judges,
    "wide": draw_wide,
    "cells": draw_cells,
    "eligibility": draw_eligibility,
    "score": draw_score,
    "state_policy": draw_state_policy,
    "panel": draw_panel,
    "region_year": draw_region_year,
}


def draw_skewed(rng, n=2000):
    """`E[1 / (1 + D)]` is a half, since log D is symmetric."""
    z, u, e = draw_normals(rng, 3, n)
    D = np.exp(0.8 * z + 0.6 * u)
    return make_study(z, D, None, np.log1p(D) + 0.5 * u + 0.3 * e, truth=0.5)


def draw_stores(rng, n=5000, k=50):
    """A larger store has a larger effect and more noise."""
    store = np.arange(n) % k
    z, u, e = draw_normals(rng, 3, n)
    size = 0.25 + 1.5 * store / (k - 1)
    return make_study(z, z + u, np.identity(k)[store], size * (z + 2 * u + e))


def draw_compliers(rng, n=4000):
    """Compliance rises with the gain from treatment and with x. The truth is the LATE."""
    x, u, e = draw_normals(rng, 3, n)
    z = (rng.random(n) < expit(x)).astype(float)
    first_stage_effects = np.array([0.8, 2.5])
    D = (u + z * first_stage_effects[(x > 0).astype(int)] > 1.5).astype(float)
    shares = norm.cdf(1.5) - norm.cdf(1.5 - first_stage_effects)
    from_u = np.sum(norm.pdf(1.5 - first_stage_effects) - norm.pdf(1.5))
    from_x = shares @ [-1, 1] * (2 / np.pi) ** 0.5
    return make_study(
        z, D, x, D * (1 + u + x) + x + u + e, truth=1 + (from_u + from_x) / shares.sum()
    )


def draw_noisy_band(shape, rng, n=2000):
    z, u, a, b = draw_normals(rng, 4, n)
    D = 1.2 * z + 0.8 * u + 0.1 * a
    return z, D, 2 * u + 0.1 * b, shape, np.linspace(-2.3, 2.3, 19)


def draw_steep_band(rng, n=2000):
    z, u, v = draw_normals(rng, 3, n)
    return z, z + (u + v) / 2, u, lambda D: -np.tanh(2 * D), np.linspace(-1.5, 1.5, 19)


def draw_log_band(rng, n=2000):
    z, u, e = draw_normals(rng, 3, n)
    return z, np.exp(0.8 * z + 0.6 * u), 0.5 * u + 0.3 * e, np.log, np.geomspace(0.2, 5, 19)


def draw_wave_band(rng, n=2000):
    """After Chen, Christensen and Kankanala."""
    z, v, e = draw_normals(rng, 3, n)
    D, error = norm.cdf(v + z * (rng.random(n) < 0.5)), 0.75 * v + 0.4375**0.5 * e
    return norm.cdf(z), D, error, lambda D: np.sin(4 * D) * np.log(D), np.linspace(0.05, 0.95, 19)


# Each gives the instrument, the treatment, the error, the curve and the doses.
BANDS = {
    "linear": partial(draw_noisy_band, np.positive),
    "abs": partial(draw_noisy_band, np.abs),
    "sin": partial(draw_noisy_band, np.sin),
    "steep": draw_steep_band,
    "log": draw_log_band,
    "wave": draw_wave_band,
}


def as_simulator(draw):
    """Turn `draw(rng, n) -> Z, T, g(T), error` into a simulator."""

    def simulate(n=2000, seed=0):
        return OneStageSample.drawn(partial(draw, np.random.default_rng(7000 + seed)), n)

    return simulate


@as_simulator
def draw_lognormal(rng, n):
    z, u, e = draw_normals(rng, 3, n)
    log_price = 0.8 * z + 0.6 * u
    return z[:, None], np.exp(log_price)[:, None], log_price, 0.5 * u + 0.3 * e


@as_simulator
def draw_subgroups(rng, n):
    X, m = draw_bernoulli_covariates(rng, n)
    v, u, e = draw_normals(rng, 3, n)
    D = m + v + 0.7 * u
    return np.c_[m + v, X], np.c_[D, X], m + np.sin(D) + D * X[:, :2].prod(axis=1), 0.7 * (u + e)


@as_simulator
def draw_index(rng, n):
    X = rng.normal(size=(n, 5))
    z, u, e = draw_normals(rng, 3, n)
    total = X.sum(axis=1) / 5**0.5
    D = z + total / 2 + 0.7 * u
    return np.c_[z, X], np.c_[D, X], np.abs(total) + 2 * np.sin(D + total), u + e / 2


@as_simulator
def draw_friedman(rng, n):
    X = rng.random((n, 8))
    z, u, e = draw_normals(rng, 3, n)
    a, b, c, d = X.T[:4]
    D = z + a + 0.7 * u
    g = np.tanh(D) * (1 + 2 * np.sin(np.pi * a * b)) + (2 * c - 1) ** 2 + d
    return np.c_[z, X], np.c_[D, X], g, 0.7 * u + 0.4 * e


CURVES = {
    "lognormal": draw_lognormal,
    "subgroups": draw_subgroups,
    "index": draw_index,
    "friedman": draw_friedman,
}


def compute_proximal_error(estimator, n, seed):
    """The squared error of a dose-response curve on Xu, Kanagawa and Gretton's demand design."""

    def draw_market(rng, n):
        season = rng.uniform(0, 10, n)
        noise, off_peak = draw_normals(rng, 4, n), season - 5
        demand = 2 * (off_peak**4 / 600 + np.exp(-4 * off_peak**2) + season / 10 - 2)
        costs = 2 * np.array([np.sin(np.pi * season / 5), np.cos(np.pi * season / 5)]) + noise[:2]
        price = 35 + (3 + costs[0]) * demand + costs[1] + noise[2]
        return demand, costs.T, price, 45 + 7 * demand + noise[3]

    def compute_sales(price, views, demand):
        return price * np.exp((views - price) / 10).clip(max=5) - 5 * demand

    rng = np.random.default_rng(seed)
    demand, costs, price, views = draw_market(rng, n)
    Y = compute_sales(price, views, demand) + rng.normal(size=n)
    estimator.fit(np.c_[price, costs], np.c_[price, views], Y)
    all_demand, _, _, all_views = draw_market(np.random.default_rng(0), 200_000)
    errors = [
        estimator.predict(np.c_[np.full(n, dose), views]).mean()
        - compute_sales(dose, all_views, all_demand).mean()
        for dose in np.linspace(10, 30, 10)
    ]
    return np.mean(np.square(errors))
