"""Designs unlike the published ones, to check that the defaults generalise.

Defaults were tuned on `DEVELOPMENT`. `HELD_OUT` must never be used for tuning.
"""

import numpy as np
from scipy.special import expit

from nnpiv_core.simulate import OneStageSample


def as_simulator(default_rows):
    """Turn `draw(rng, n) -> Z, T, g(T), error` into a simulator."""

    def decorate(draw):
        def simulate(n=default_rows, seed=0):
            rng = np.random.default_rng(seed)
            return OneStageSample.drawn(lambda size: draw(rng, size), n)

        return simulate

    return decorate


@as_simulator(2000)
def draw_binary(rng, n):
    """A randomised offer, voluntary take-up, and an effect that varies with a covariate."""
    X, u = rng.normal(size=(n, 3)), rng.normal(size=n)
    offer = rng.random(n) < 0.5
    treated = 2 * offer - 1 + 0.3 * X[:, 0] + u > 0
    g = treated * (1 + 0.7 * X[:, 0]) + np.cos(1.5 * X[:, 1]) + 0.3 * X[:, 2]
    return np.c_[offer, X], np.c_[treated, X], g, u + 0.5 * rng.normal(size=n)


@as_simulator(2000)
def draw_interaction(rng, n):
    """Two endogenous treatments that multiply."""
    Z, u = rng.normal(size=(n, 2)), rng.normal(size=n)
    T = Z + 0.5 * u[:, None] + 0.3 * rng.normal(size=(n, 2))
    return Z, T, T[:, 0] * np.tanh(T[:, 1]) + 0.5 * T[:, 1], 1.2 * u + 0.5 * rng.normal(size=n)


@as_simulator(2000)
def draw_skewed(rng, n):
    """A log-normal treatment, instrument and covariate, with diminishing returns."""
    z, x, u, e = rng.normal(size=(4, n))
    T = np.c_[np.exp(0.7 * z + 0.2 * x + 0.4 * u), np.exp(x)]
    return np.exp(np.c_[z, x]), T, np.log(T[:, 0]) + 0.5 * np.sqrt(T[:, 1]), u + 0.5 * e


@as_simulator(2000)
def draw_folded(rng, n):
    """An instrument with no linear effect, and confounding that is not linear."""
    z, u, e = rng.normal(size=(3, n))
    t = 1.5 * np.abs(z) + 0.5 * u
    return z[:, None], t[:, None], 2 * np.sqrt(1 + t**2), 0.5 * u + 0.5 * (u**2 - 1) + 0.5 * e


@as_simulator(5000)
def draw_unequal(rng, n):
    """A binary treatment whose effect, take-up and skewed noise all grow with income."""
    income, age, u = rng.lognormal(0, 0.6, n), rng.uniform(-1, 1, n), rng.normal(size=n)
    offer = rng.random(n) < expit(np.log(income))
    treated = offer & (u + 0.3 * income > 0)
    g = treated * (0.5 + 0.8 * income) + income**1.5 * (1 + 0.5 * age)
    noise = income**1.3 * np.exp(0.7 * age) * (u + rng.lognormal(0, 1, n) - np.exp(0.5))
    return np.c_[offer, income, age], np.c_[treated, income, age], g, noise


@as_simulator(2000)
def draw_heavy_tails(rng, n):
    """Student's t in the instrument and in the errors."""
    z, u, e = rng.standard_t(5, n), rng.standard_t(4, n), rng.standard_t(3, n)
    t = z + 0.5 * u
    return z[:, None], t[:, None], 2 * np.tanh(t), u + 0.5 * e


@as_simulator(2000)
def draw_many_weak(rng, n):
    """Thirty instruments that together explain a fifth of the treatment."""
    Z, u, e = rng.normal(size=(n, 30)), rng.normal(size=n), rng.normal(size=n)
    t = 0.5 * Z.sum(axis=1) / np.sqrt(30) + 0.8 * u + 0.6 * rng.normal(size=n)
    return Z, t[:, None], t + 0.15 * t**2, u + 0.5 * e


@as_simulator(300)
def draw_small(rng, n):
    """An Engel curve on bounded data, from a few hundred rows."""
    z, x, u, e = rng.normal(size=(4, n))
    t = expit(1.3 * z + 0.8 * u)
    return np.c_[expit(z), x], np.c_[t, x], 6 * (t - 0.3) ** 2 + 0.4 * x, 0.6 * u + 0.4 * e


@as_simulator(50_000)
def draw_large(rng, n):
    """A sinusoidal curve that a covariate shifts, with unequal variances."""
    Z, X = rng.uniform(-2, 2, (n, 2)), rng.uniform(-1, 1, (n, 3))
    u, e = rng.normal(size=(2, n))
    t = Z[:, 0] + 0.5 * np.sin(2 * Z[:, 1]) + 0.5 * X[:, 0] + 0.5 * u
    g = np.sin(1.5 * t + X[:, 1]) + 0.3 * t + X[:, 2] ** 2
    return np.c_[Z, X], np.c_[t, X], g, u + (0.5 + np.abs(X[:, 0])) * e


DEVELOPMENT = {
    "binary": draw_binary,
    "interaction": draw_interaction,
    "skewed": draw_skewed,
    "folded": draw_folded,
    "unequal": draw_unequal,
}
HELD_OUT = {
    "heavy_tails": draw_heavy_tails,
    "many_weak": draw_many_weak,
    "small": draw_small,
    "large": draw_large,
}
