"""Simulated data with a known truth.

The designs follow Dikkala, Lewis, Mackey and Syrgkanis (2020), Hartford, Lewis, Leyton-Brown and
Taddy (2017), and Meza and Singh. Except in `mediation`, Y is standardized, so that a mean squared
error is a share of Y's variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from nnpiv_core.plugin import Array, check_choice

Curve = Callable[[Array], Array]

CURVES: dict[str, Curve] = {
    "linear": np.positive,
    "abs": np.abs,
    "sin": np.sin,
    "exp": np.exp,
    "step": lambda x: np.where(x < 0, 1.0, 2.5),
    "sigmoid": lambda x: 2 * expit(2 * x),
    "pwlinear": lambda x: x - np.clip(x, -1, 1),
}
TEST_ROWS = 2000


@dataclass(frozen=True)
class OneStageSample:
    """Data with `E[g(T) - Y | Z] = 0`, and the true g at test points."""

    Z: Array
    T: Array
    Y: Array
    T_test: Array
    g_test: Array

    @classmethod
    def drawn(cls, draw: Callable[[int], tuple[Array, ...]], n: int) -> OneStageSample:
        """Build a sample from `draw(n_rows)`, which returns Z, T, g(T) and the error."""
        (Z, T, g, error), (_, T_test, g_test, _) = draw(n), draw(TEST_ROWS)
        return cls(Z, T, *_standardize_outcome(g + error, T_test, g_test))

    @property
    def data(self) -> tuple[Array, ...]:
        """The arguments of `fit`."""
        return self.Z, self.T, self.Y

    def mse(self, estimator: Any) -> float:
        """A fitted estimator's mean squared distance from the true g."""
        return float(np.mean((estimator.predict(self.T_test) - self.g_test) ** 2))


@dataclass(frozen=True)
class NestedSample:
    """Data with `E[g(A) - Y | D] = 0` and `E[h(B) - g(A) | C] = 0`, and the true h on a grid."""

    A: Array
    B: Array
    C: Array
    D: Array
    Y: Array
    B_test: Array
    h_test: Array

    @property
    def data(self) -> tuple[Array, ...]:
        """The arguments of `fit`."""
        return self.A, self.B, self.C, self.D, self.Y

    def mse(self, estimator: Any) -> float:
        """A fitted estimator's mean squared distance from the true h."""
        return float(np.mean((estimator.predict(self.B_test) - self.h_test) ** 2))


def single(
    curve: str | Curve = "abs", n: int = 2000, seed: int = 0, strength: float = 0.6
) -> OneStageSample:
    """One treatment and one instrument, whose share in the treatment is `strength`."""
    rng, g = np.random.default_rng(seed), _resolve_curve(curve)

    def draw(n_rows: int) -> tuple[Array, ...]:
        Z, confounder, treatment_noise, outcome_noise = rng.normal(size=(4, n_rows, 1))
        T = 2 * strength * Z + 2 * (1 - strength) * confounder + 0.1 * treatment_noise
        return Z, T, g(T[:, 0]), (2 * confounder + 0.1 * outcome_noise)[:, 0]

    return OneStageSample.drawn(draw, n)


def many(
    curve: str | Curve = "abs", n: int = 2000, seed: int = 0, d: int = 5, strength: float = 0.6
) -> OneStageSample:
    """`d` treatments, each with its instrument. Only the first affects the outcome."""
    rng, g = np.random.default_rng(seed), _resolve_curve(curve)

    def draw(n_rows: int) -> tuple[Array, ...]:
        Z = 2 * rng.normal(size=(n_rows, d))
        confounder, treatment_noise, outcome_noise = rng.normal(size=(3, n_rows, 1))
        T = strength * Z + (2 * (1 - strength) * confounder + 0.1 * treatment_noise)
        return Z, T, g(T[:, 0]), (2 * confounder + 0.1 * outcome_noise)[:, 0]

    return OneStageSample.drawn(draw, n)


def demand(n: int = 2000, seed: int = 0, noise: float = 100.0) -> OneStageSample:
    """Airline demand. Z is (fuel cost, season, customer type) and T is (price, season, type)."""
    rng = np.random.default_rng(seed)

    def draw(n_rows: int) -> tuple[Array, ...]:
        season = rng.uniform(0, 10, n_rows)
        customer = rng.integers(1, 8, n_rows)
        cost, shock, independent = rng.normal(size=(3, n_rows))
        peak = np.exp(-4 * (season - 5) ** 2)
        sensitivity = 2 * ((season - 5) ** 4 / 600 + peak + season / 10 - 2)
        price = 25 + (cost + 3) * sensitivity + shock
        sales = 100 + (10 + price) * customer * sensitivity - 2 * price
        Z, T = (np.column_stack([first, season, customer]) for first in (cost, price))
        return Z, T, sales, noise * (0.9 * shock + np.sqrt(0.19) * independent)

    return OneStageSample.drawn(draw, n)


def nested(
    curve: str | Curve = "sigmoid", n: int = 2000, seed: int = 0, d: int = 10
) -> NestedSample:
    """`g(A) = A_1^3` and `h(B) = curve(B_1)`, with `d` columns in each of A, B, C and D.

    The test grid runs B_1 from its 5th to its 95th percentile, with the rest at their medians.
    """
    rng, h = np.random.default_rng(seed), _resolve_curve(curve)
    C = rng.normal(size=(n, d))
    D = np.sqrt(0.5) * rng.normal(size=(n, d))
    confounder, B_noise, A_noise, Y_noise = rng.normal(size=(4, n, 1))
    B = C + (confounder + 0.1 * B_noise)
    A = np.cbrt(D + (h(B[:, :1]) + confounder + np.abs(C[:, :1]).clip(max=1) * A_noise))
    Y = A[:, :1] ** 3 + confounder + np.abs(D[:, :1]).clip(max=1) * Y_noise
    first_column = np.linspace(np.percentile(B[:, 0], 5), np.percentile(B[:, 0], 95), 1000)
    grid = np.column_stack(
        [first_column, np.tile(np.median(B[:, 1:], axis=0), (len(first_column), 1))]
    )
    return NestedSample(A, B, C, D, *_standardize_outcome(Y[:, 0], grid, h(first_column)))


def mediation(n: int = 2000, seed: int = 0, seen_through: str | Curve = "linear") -> dict[str, Any]:
    """Proximal mediation, as keywords for a nested `fit` or for `debias_nested`.

    The mean of h is `E[Y(1, M(0))] = 4.05`. The direct effect is 2 and the indirect effect -0.3.
    `subset_ind1` is the treatment. The other columns are observed through `seen_through`.
    """
    rng, transform = np.random.default_rng(seed), _resolve_curve(seen_through)
    covariance = [[0.25, 0, 0.05], [0, 0.25, 0.05], [0.05, 0.05, 1]]
    X1, X2, U = rng.multivariate_normal([0.25, 0.25, 0], covariance, n).T
    total, noise = X1 + X2, rng.normal(size=(4, n))
    treated = rng.random(n) < expit(-0.5 * total - 0.4 * U)
    M = -0.3 * treated - 0.5 * total + 0.4 * U + noise[0]
    Z = 0.2 - 0.52 * treated + 0.2 * total - U + noise[1]
    V = 0.3 + 0.2 * total - 0.6 * U + noise[2]
    Y = 2 + 2 * treated + M + 2 * V - total - U + 2 * noise[3]
    blocks = {"A": (M, X1, X2, V), "B": (X1, X2, V), "C": (X1, X2, Z), "D": (M, X1, X2, Z)}
    data = {name: transform(np.column_stack(columns)) for name, columns in blocks.items()}
    return {**data, "Y": Y, "subsetted": True, "subset_ind1": treated}


def _resolve_curve(curve: str | Curve) -> Curve:
    if callable(curve):
        return curve
    check_choice("curve", curve, CURVES)
    return CURVES[curve]


def _standardize_outcome(Y: Array, points: Array, truth: Array) -> tuple[Array, Array, Array]:
    return (Y - Y.mean()) / Y.std(), points, (truth - Y.mean()) / Y.std()
