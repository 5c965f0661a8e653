"""Random combinations of common study traits, each with a constant treatment effect."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

TRAITS = {
    "rows": (300, 1000, 2000, 5000),
    "structure": ("independent", "independent", "clusters", "panel", "unbalanced", "regions"),
    "instruments": (1, 1, 1, 3, 10, 40),
    "kind": ("normal", "normal", "binary", "skewed", "judges"),
    "level": ("row", "row", "cluster"),
    "treatment": ("continuous", "continuous", "binary", "censored", "skewed"),
    "covariates": (0, 2, 5, 20),
    "confounding": ("linear", "linear", "curve", "product", "cells", "threshold"),
    "noise": ("equal", "equal", "unequal", "heavy"),
    "weighted": (False, False, True),
    "strength": (0.3, 0.6, 1.0),
}


@dataclass(frozen=True)
class Study:
    """V holds the excluded instruments, or judges' labels. `truth` is D's slope."""

    V: np.ndarray
    D: np.ndarray
    X: np.ndarray
    Y: np.ndarray
    truth: float = 1.0
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    absorb: np.ndarray | None = None
    traits: dict | None = None

    def fit(self, estimator):
        return estimator.fit(**self.data)

    @property
    def data(self):
        """The keywords of `fit` or of `debias`."""
        Z = pd.DataFrame(self.V).add_prefix("v").join(pd.DataFrame(self.X).add_prefix("x"))
        labels = {"groups": self.groups, "absorb": self.absorb}
        return {"Z": Z, "T": self.T, "Y": self.Y, "sample_weight": self.weights, **labels}

    @property
    def T(self):  # noqa: N802
        return np.column_stack([self.D, self.X])

    def compute_mean_slope(self, fitted):
        """A central difference on every row, clipped to the treatment's range."""
        step = np.ptp(self.D) if len(np.unique(self.D)) == 2 else 0.1 * self.D.std()
        low, high = (np.clip(self.D + shift, self.D.min(), self.D.max()) for shift in (-step, step))
        difference = fitted.predict(np.c_[high, self.X]) - fitted.predict(np.c_[low, self.X])
        return np.average(difference / (high - low), weights=self.weights)


def draw_study(seed, **fixed_traits):
    rng = np.random.default_rng(seed)
    traits = {
        name: options[rng.integers(len(options))] for name, options in TRAITS.items()
    } | fixed_traits
    groups, absorb = _draw_structure(rng, traits["structure"], traits["rows"])
    n = traits["rows"] if groups is None else len(groups)

    def draw_shock(share):
        """Standard normal, with this share of its variance common to a cluster."""
        row_shock = rng.normal(size=n)
        if groups is None:
            return row_shock
        return (
            np.sqrt(1 - share) * row_shock
            + np.sqrt(share) * rng.normal(size=groups.max() + 1)[groups]
        )

    X, m = _draw_covariates(rng, draw_shock, n, traits["covariates"], traits["confounding"])
    effects = (
        0
        if absorb is None
        else sum(rng.normal(size=labels.max() + 1)[labels] for labels in absorb.T)
    )
    # A policy varies by cluster, or by cluster and period where the cluster's effect is absorbed.
    cells = np.arange(n)
    if traits["level"] == "cluster" and groups is not None:
        cells = groups if absorb is None else groups * (absorb[:, 1].max() + 1) + absorb[:, 1]
    V, first_stage = _draw_instruments(rng, traits, cells, 0.5 * (m + effects))

    u = draw_shock(0.4)
    latent = traits["strength"] * first_stage + 0.5 * (m + effects) + u
    latent = (latent - latent.mean()) / latent.std()
    D = {
        "continuous": latent,
        "binary": 1.0 * (latent > 0.3),
        "censored": np.maximum(latent, 0),
        "skewed": np.exp(0.8 * latent),
    }[traits["treatment"]]
    error = 0.7 * u + 0.7 * (
        rng.standard_t(3, n) if traits["noise"] == "heavy" else draw_shock(0.4)
    )
    if traits["noise"] == "unequal":
        error *= np.exp(0.5 * np.tanh(first_stage) + 0.4 * np.arcsinh(X[:, :1]).sum(axis=1))
    Y = D + m + 2 * effects + error

    d_unit, y_unit, *x_units = 10.0 ** rng.integers(-3, 5, 2 + X.shape[1])
    weights = rng.lognormal(0, 0.7, n) if traits["weighted"] else None
    X, Y = (X + rng.choice([0, 100], X.shape[1])) * x_units, (Y + 50) * y_unit
    return Study(V, D * d_unit, X, Y, y_unit / d_unit, weights, groups, absorb, traits)


def _draw_structure(rng, structure, n):
    """The clusters, and the absorbed labels."""
    if structure == "independent":
        return None, None
    if structure == "clusters":
        count = min(rng.choice([40, 100, 400]), n // 4)
        labels = rng.choice(count, n, p=rng.dirichlet(np.full(count, 3)))
        return np.unique(labels, return_inverse=True)[1], None
    if structure == "regions":
        region, year = rng.integers(40, size=n), rng.integers(6, size=n)
        return region, np.c_[region, year]
    unit, year = np.divmod(np.arange(n), rng.choice([3, 5, 10]))
    is_observed = rng.random(n) < (0.75 if structure == "unbalanced" else 1)
    return unit[is_observed], np.c_[unit, year][is_observed]


def _draw_covariates(rng, draw_shock, n, count, confounding):
    """X, and the function m of it that affects the instrument, the treatment and the outcome."""
    X = np.array([draw_shock(rng.choice([0, 0, 0.5, 1])) for _ in range(count)]).reshape(count, n).T
    if not count:
        return X, np.zeros(n)
    a, b, c = X[:, 0], X[:, 1], X[:, -1]
    m = {
        "linear": a - 0.5 * b,
        "curve": np.abs(a) + np.sin(1.5 * b),
        "product": a * np.tanh(b) + 0.5 * c,
        "cells": 2.0 * (a > 0) * (b > 0) * (c > -0.5),
        "threshold": 1.5 * ((a > 0.5) | (b < -0.7)),
    }[confounding]
    if confounding == "cells":
        indicators = 1.0 * (np.r_[0, 0, np.full(count, -0.5)][:count] < X)
        return indicators, m if count > 2 else 2.0 * (a > 0) * (b > 0)
    return np.where(rng.random(count) < 0.25 * (confounding != "linear"), np.exp(X), X), m


def _draw_instruments(rng, traits, cells, confounder):
    """V, which depends on `confounder`, and its standardized effect on the treatment."""
    n_cells = len(np.unique(cells))
    if traits["kind"] == "judges":
        count = max(min(2 * traits["instruments"] + 4, n_cells // 10), 2)
        judge = rng.integers(count, size=cells.max() + 1)[cells]
        leniency = rng.normal(size=count)
        return judge.astype(str)[:, None], ((leniency - leniency.mean()) / leniency.std())[judge]
    count = max(min(traits["instruments"], n_cells // 10), 1)
    noise = rng.normal(size=(cells.max() + 1, count))[cells]
    V = noise + (confounder[:, None] if n_cells == len(cells) else 0)
    V = {"normal": V, "binary": 1.0 * (V > 0), "skewed": np.exp(0.6 * V)}[traits["kind"]]
    first_stage = V.sum(axis=1)
    return V, (first_stage - first_stage.mean()) / (V - V.mean(axis=0)).std() / np.sqrt(count)
