"""Designs with a known target, for coverage. Each returns `debias`'s keywords and the truth."""

import numpy as np

from nnpiv_core import AverageDerivative, Contrast, Mean, simulate


def draw_curved(seed, n=2000):
    """A curved g with a covariate and unequal variances. T has variance 1.7."""
    rng = np.random.default_rng(seed)
    z, x, u, e = rng.normal(size=(4, n))
    t = z + np.sqrt(0.34) * x + 0.6 * u
    Y = np.sin(t) + 0.25 * t**2 + 0.5 * x + _compute_noise_std(z, x) * (0.8 * u + 0.6 * e)
    data = {"Z": np.c_[z, x], "T": np.c_[t, x], "Y": Y}
    return {"target": AverageDerivative(0), **data}, np.exp(-1.7 / 2)


def compute_curved_efficient_length(n=2000):
    """The length of an efficient 95% interval for `curved`.

    By Stein's identity q = z, and it is the only solution. So the efficient score is
    `g'(T) + z * error`.
    """
    z, x, u, e = np.random.default_rng(0).normal(size=(4, 2_000_000))
    t = z + np.sqrt(0.34) * x + 0.6 * u
    score = np.cos(t) + 0.5 * t + z * _compute_noise_std(z, x) * (0.8 * u + 0.6 * e)
    return 2 * 1.96 * score.std() / np.sqrt(n)


def _compute_noise_std(z, x):
    return np.sqrt(0.5 + 0.25 * z**2 + 0.5 * x**2)


def draw_binary(seed, n=2000):
    """An offer that is likelier at high x, voluntary take-up, and an effect that varies with x."""
    rng = np.random.default_rng(seed)
    x, w, u, e = rng.normal(size=(4, n))
    offer = rng.random(n) < 0.5 + 0.25 * np.tanh(x)
    is_treated = 2.2 * offer - 1.1 + 0.2 * w + u > 0
    Y = is_treated * (1 + 0.5 * x) + np.cos(x) + 0.3 * w + u + 0.5 * e
    data = {"Z": np.c_[offer, x, w], "T": np.c_[is_treated, x, w], "Y": Y}
    return {"target": Contrast(0, 0, 1), **data}, 1


def draw_clustered(seed, n=2000, size=10):
    """Half of the variance of the instrument and of the confounder is shared within a cluster."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n) // size
    z, u = (rng.normal(size=(2, n)) + rng.normal(size=(2, n // size))[:, groups]) / np.sqrt(2)
    t = z + 0.7 * u
    Y = t + 0.3 * t**2 + u + 0.5 * rng.normal(size=n)
    return {"target": AverageDerivative(0), "Z": z, "T": t, "Y": Y, "groups": groups}, 1


def draw_mediation(seed, n=2000, seen_through="linear"):
    return {"target": Mean(), **simulate.mediation(n, seed, seen_through)}, 4.05


def draw_unaffected_mediator(seed, n=899):
    """Linear mediation with nine covariates, in which the treatment has no effect on M."""
    rng = np.random.default_rng(seed)
    X, treated = rng.normal(size=(n, 9)), rng.random(n) < 2 / 3
    X[:, 4:] = X[:, 4:] > 0.3
    M = 0.4 * X[:, 0] + 0.2 * X[:, 5] + rng.normal(size=n)
    Y = 0.3 * treated - 0.4 * M + X @ np.linspace(0.5, -0.3, 9) + rng.normal(size=n)
    A = np.c_[M, X]
    return {
        "A": A,
        "B": X,
        "C": X,
        "D": A,
        "Y": Y,
        "subsetted": True,
        "subset_ind1": treated,
    }, treated
