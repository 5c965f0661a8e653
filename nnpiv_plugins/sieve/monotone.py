"""Projection of a fitted function on the functions that are monotone in some columns.

Along each such column the function is tabulated, replaced by its isotonic regression under the
column's empirical distribution, and interpolated. The monotone functions are a convex set, so the
projection does not increase the distance to a monotone true function.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri

from nnpiv_core.plugin import (
    Array,
    Linear,
    Predictor,
    WeightedSum,
    get_varying_mask,
    iter_row_chunks,
    thin_rows,
)
from nnpiv_plugins.common.linear.stage import LinearStage

# Interacting columns are tabulated per row, with at most `MAX_JOINT_KNOTS` knots each. No grid has
# more than `MAX_GRID_SIZE` points.
MAX_JOINT_KNOTS, MAX_GRID_SIZE = 48, 600
# The number of rows on which the joint knots minimize the interpolation error.
KNOT_SELECTION_ROWS = 16


@dataclass(frozen=True)
class Axis:
    """A column's sign, knots, and total row weight per knot. It is part of the save format."""

    column: int
    sign: int
    knots: Array
    mass: Array

    @classmethod
    def from_knots(cls, stage: LinearStage, column: int, sign: int, knots: Array) -> Axis:
        nearest = np.searchsorted((knots[1:] + knots[:-1]) / 2, stage.X[:, column])
        return cls(column, sign, knots, np.bincount(nearest, stage.weights, len(knots)) + 1e-3)

    def project(self, values: Array, axis: int) -> Array:
        """The isotonic regression of each one-dimensional slice of `values` along `axis`."""
        transposed = np.moveaxis(values, axis, -1)
        slices = self.sign * transposed.reshape(-1, len(self.knots))
        for index in np.flatnonzero((np.diff(slices) < 0).any(axis=1)):
            slices[index] = isotonic_regression(slices[index], weights=self.mass).x
        return np.moveaxis(self.sign * slices.reshape(transposed.shape), -1, axis)


@dataclass(frozen=True)
class Monotone:
    """The isotonic projection of `function` along `axes`. It is part of the save format.

    Projection and interpolation preserve order, so each axis stays monotone when the next is
    projected. Extrapolation is linear. If `anchor` is given, it supplies all other columns.
    """

    function: Predictor
    axes: tuple[Axis, ...]
    anchor: Array | None = None

    def predict(self, X: Array) -> Array:
        if self.anchor is not None:
            return self._interpolate(self._anchored, X)
        chunk_size = max(next(iter_row_chunks(1, X.shape[1])).stop // len(self._grid), 1)
        chunks = (X[start : start + chunk_size] for start in range(0, len(X), chunk_size))
        return np.concatenate([self._interpolate(self._tabulate(chunk), chunk) for chunk in chunks])

    @cached_property
    def _grid(self) -> Array:
        return np.array(list(product(*(axis.knots for axis in self.axes))))

    @cached_property
    def _anchored(self) -> Array:
        return self._tabulate(np.asarray(self.anchor)[None])

    def _tabulate(self, X: Array) -> Array:
        """The projected values, by row and then by each axis's knots."""
        points = np.repeat(X, len(self._grid), axis=0)
        points[:, [axis.column for axis in self.axes]] = np.tile(self._grid, (len(X), 1))
        table = self.function.predict(points).reshape(-1, *(len(axis.knots) for axis in self.axes))
        for dimension, axis in enumerate(self.axes, start=1):
            table = axis.project(table, dimension)
        return table

    def _interpolate(self, table: Array, X: Array) -> Array:
        rows, extrapolation = np.arange(len(X)) % len(table), np.zeros(len(X))
        cells = []
        for dimension, axis in enumerate(self.axes, start=1):
            x, spacings = X[:, axis.column], np.diff(axis.knots)
            clipped, cell = x.clip(*axis.knots[[0, -1]]), np.searchsorted(axis.knots[1:-1], x)
            cells.append((cell, (clipped - axis.knots[cell]) / spacings[cell]))
            # Extrapolate with the minimum slope over the knots of the other axes.
            increments = np.abs(np.diff(np.moveaxis(table, dimension, -1)))
            increments = increments.reshape(len(table), -1, len(spacings)).min(axis=1)
            extrapolation += axis.sign * increments[rows, cell] / spacings[cell] * (x - clipped)

        def interpolate_corners(*corner: Array) -> Array:
            if len(corner) == len(cells):
                return table[rows, *corner]
            cell, fraction = cells[len(corner)]
            low, high = interpolate_corners(*corner, cell), interpolate_corners(*corner, cell + 1)
            return low + fraction * (high - low)

        return interpolate_corners() + extrapolation


@dataclass(frozen=True)
class Held:
    """`function` with `columns` fixed at `values`. It is part of the save format."""

    function: Predictor
    columns: Array
    values: Array

    def predict(self, X: Array) -> Array:
        X = X.copy()
        X[:, self.columns] = self.values
        return self.function.predict(X)


def project_monotone(function: Predictor, stage: LinearStage, signs: dict[int, int]) -> Predictor:
    """Project `function`, then refit the intercept and the unconstrained covariates' slopes.

    The result is monotone by construction. The additivity test decides only which columns are
    tabulated jointly.
    """
    X, anchor = stage.X, np.median(stage.X, axis=0)
    signs = {column: sign for column, sign in signs.items() if get_varying_mask(X)[column]}
    additive = np.array(
        [column for column in signs if _is_additive(function, X, column, anchor)], dtype=int
    )
    parts: list[Predictor] = [Held(function, additive, anchor[additive])]
    if joint := [column for column in signs if column not in additive]:
        knot_count = min(MAX_JOINT_KNOTS, round(MAX_GRID_SIZE ** (1 / len(joint))))
        axes = (
            Axis.from_knots(
                stage, column, signs[column], _select_knots(function, X, column, knot_count)
            )
            for column in joint
        )
        parts = [Monotone(parts[0], tuple(axes))]
    for column in additive.tolist():
        axis = Axis.from_knots(stage, column, signs[column], _make_fine_knots(X[:, column]))
        parts.append(Monotone(function, (axis,), anchor))

    projected = WeightedSum.from_terms((1.0, part) for part in parts)
    change = function.predict(X) - projected.predict(X)
    constrained_stage = stage.treat_as_endogenous(np.isin(np.arange(X.shape[1]), list(signs)))
    slopes = np.zeros(X.shape[1])
    slopes[constrained_stage.exogenous] = constrained_stage.covariates.regress(change)
    intercept = np.average(change - X @ slopes, weights=stage.weights)
    return WeightedSum.from_terms([(1.0, projected), (1.0, Linear(float(intercept), slopes))])


def _make_fine_knots(x: Array) -> Array:
    """The distinct values of x if few; otherwise its quantiles at equally spaced normal scores."""
    if len(values := np.unique(x)) <= MAX_JOINT_KNOTS:
        return values
    extreme = ndtri(1 - 1 / len(values))
    return np.unique(
        np.quantile(values, [0, *ndtr(np.linspace(-extreme, extreme, MAX_GRID_SIZE)), 1])
    )


def _select_knots(function: Predictor, X: Array, column: int, knot_count: int) -> Array:
    """Greedily add the knot with the largest interpolation error (Douglas and Peucker)."""
    candidates, rows = _make_fine_knots(X[:, column]), X[:: len(X) // KNOT_SELECTION_ROWS + 1]
    points = np.repeat(rows, len(candidates), axis=0)
    points[:, column] = np.tile(candidates, len(rows))
    curves = function.predict(points).reshape(len(rows), -1)
    selected = np.unique(
        np.linspace(0, len(candidates) - 1, max(knot_count // 3, 2)).round().astype(int)
    )
    while len(selected) < min(knot_count, len(candidates)):
        interpolants = np.array(
            [np.interp(candidates, candidates[selected], curve[selected]) for curve in curves]
        )
        errors = np.sum((interpolants - curves) ** 2, axis=0)
        errors[selected] = -1
        selected = np.union1d(selected, errors.argmax())
    return candidates[selected]


def _is_additive(function: Predictor, X: Array, column: int, anchor: Array) -> bool:
    """Whether `f(x) - f(anchor_j, x_-j) - f(x_j, anchor_-j)` is constant, for j = `column`."""
    rows = X[thin_rows(len(X))]
    other_columns = np.delete(np.arange(X.shape[1]), column)
    parts = (Held(function, fixed, anchor[fixed]) for fixed in (np.array([column]), other_columns))
    values = function.predict(rows)
    return bool(np.ptp(values - sum(part.predict(rows) for part in parts)) <= 1e-9 * np.ptp(values))
