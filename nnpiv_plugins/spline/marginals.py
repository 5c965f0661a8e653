"""The spline features of one column, and their products. Both classes are in the save format."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from nnpiv_core.plugin import Array, compute_mean_and_std
from nnpiv_plugins.common.bases.scales import NormalScale

# Knots at evenly spaced normal quantiles, and more at even steps, features fill gaps in the tails.
QUANTILE_KNOTS = 40
EVEN_KNOTS = 16


@dataclass(frozen=True)
class Curves:
    """Functions of one column, tabulated on a grid and linear beyond it."""

    grid: Array
    values: Array

    @property
    def size(self) -> int:
        return self.values.shape[1]

    def select(self, features: slice) -> Curves:
        return Curves(self.grid, np.ascontiguousarray(self.values[:, features]))

    def transform(self, X: Array) -> Array:
        x = X[:, 0]
        slopes = (self.values[1:] - self.values[:-1]) / (self.grid[1:] - self.grid[:-1])[:, None]
        if len(slopes) == 1:
            return (x[:, None] - self.grid[0]) * slopes + self.values[0]
        cell = np.searchsorted(self.grid[1:-1], x)
        curves = slopes.take(cell, axis=0)
        curves *= (x - self.grid[cell])[:, None]
        curves += self.values.take(cell, axis=0)
        return curves


@dataclass(frozen=True)
class Products:
    """Products of one curve of the first column and one of the second."""

    first: Curves
    second: Curves
    pairs: Array

    def transform(self, X: Array) -> Array:
        left, right = self.first.transform(X[:, :1]), self.second.transform(X[:, 1:])
        return left.take(self.pairs[0], axis=1) * right.take(self.pairs[1], axis=1)


@dataclass(frozen=True)
class Marginal:
    """A column's standardized line, and its uncorrelated nonlinear features, the smoothest first.

    `stds` holds the latter's standard deviations, which the roughness prior sets.
    """

    line: Curves
    nonlinear: Curves
    stds: Array

    @classmethod
    def from_column(cls, x: Array, weights: Array, n_bends: int) -> Marginal:
        """The prior is `b s + the integral of a Brownian motion in s`, for x's normal scores s.

        So a skewed column's curve is smooth on a log scale, and linear beyond the extremes.
        """
        mean, std = compute_mean_and_std(x, weights)
        line = Curves(np.array([mean, mean + std]), np.array([[0.0], [1.0]]))
        grid, scores = _place_knots(sorted_values := np.sort(x))
        if len(grid) < 3:
            return cls(line, Curves(grid, np.empty((len(grid), 0))), np.empty(0))

        mass = _compute_mass_matrix(grid, x, weights)
        steps = (scores[2:] - scores[:-2]) / 2
        # An outlier must not take all the variance.
        steps = np.minimum(steps, 4 * np.median(steps))
        # Hinges point away from the median, so the motion starts there.
        outward = np.where(grid[1:-1] < np.median(sorted_values), -1, 1)
        offsets = scores[:, None] - scores[1:-1]
        hinges = np.maximum(outward * offsets, 0) * np.sqrt(steps)
        # b is about as large as the slope that the motion has gained at a typical row.
        prior_root = np.column_stack([hinges, scores * np.sqrt(steps.sum() / 6)])
        linear = np.column_stack([np.ones(len(grid)), (grid - mean) / std])
        prior_root -= linear @ (linear.T @ mass @ prior_root)
        variances, axes = np.linalg.eigh(prior_root.T @ mass @ prior_root)
        retained = np.flatnonzero(variances > 1e-10 * variances[-1])[::-1][:n_bends]
        values = prior_root @ axes[:, retained] / np.sqrt(variances[-1])
        # An eigenvector's sign is arbitrary, and rounding must not flip it.
        values *= np.where(values[-1] < 0, -1.0, 1.0)
        return cls(line, Curves(grid, values), np.sqrt(variances[retained] / variances[-1]))


def _place_knots(sorted_values: Array) -> tuple[Array, Array]:
    """Knots from the least value to the greatest, and their normal scores.

    With few values each is a knot, which spans every function of them.
    """
    is_distinct = np.diff(sorted_values) > 1e-13 * np.abs(sorted_values[1:])
    distinct = sorted_values[np.append(True, is_distinct)]
    if len(distinct) < 3:
        return distinct, distinct
    scale = NormalScale.from_columns(sorted_values[:, None])
    scores = scale.transform(distinct)
    if len(distinct) <= QUANTILE_KNOTS:
        return distinct, scores
    extreme = ndtri(1 - 1 / len(distinct))
    ranks = ndtr(np.linspace(-extreme, extreme, QUANTILE_KNOTS)) * (len(distinct) - 1)
    even = np.searchsorted(scores, np.linspace(scores[0], scores[-1], EVEN_KNOTS)[1:-1])
    knots = np.unique([0, len(distinct) - 1, *np.round(ranks).astype(int), *even])
    return distinct[knots], scores[knots]


def _compute_mass_matrix(grid: Array, x: Array, weights: Array) -> Array:
    """M such that `a' M b` is the mean product of the curves with values a and b on the grid."""
    cell, size = np.searchsorted(grid[1:-1], x), len(grid)
    fraction = (x - grid[cell]) / np.diff(grid)[cell]
    probabilities = weights / weights.sum()
    diagonal = np.bincount(cell, probabilities * (1 - fraction) ** 2, size)
    diagonal += np.bincount(cell + 1, probabilities * fraction**2, size)
    off_diagonal = np.bincount(cell, probabilities * fraction * (1 - fraction), size - 1)
    return np.diag(diagonal) + np.diag(off_diagonal, 1) + np.diag(off_diagonal, -1)
