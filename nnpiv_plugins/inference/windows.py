"""The rows that a target averages over: `theta = E_n[w m(g)]`, for weights w with mean one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpiv_core.plugin import (
    MAX_DISCRETE_VALUES,
    MIN_ROWS,
    Array,
    Game,
    Table,
    check_positive,
    format_unknown_name,
)
from nnpiv_plugins.common.bases.scales import NormalScale
from nnpiv_plugins.common.folds import get_independent_units
from nnpiv_plugins.common.linalg import count_effective_rows
from nnpiv_plugins.common.weights import MAX_INTEGER_LEVELS
from nnpiv_plugins.inference.targets import Conditional

DECILES = np.arange(1, 10) / 10
# Silverman's rule of thumb. It undersmooths a local quadratic, so the bias is negligible.
SILVERMAN_FACTOR = 1.06
# Where rows are sparse, the kernel widens to contain this many within two bandwidths.
MIN_NEIGHBOURS = 60


@dataclass(frozen=True, eq=False)
class Window:
    """One set of weights w.

    Attributes:
        weights: w on every row.
        dof: Its effective number of rows or clusters, minus one.
        condition: The values of the column that it conditions on, if any.
        offsets: Each row's distance from the point, in bandwidths; or None, for a level.
    """

    weights: Array
    dof: float
    condition: Array | None = None
    offsets: Array | None = None

    def select_rows(
        self, rows: Array, sample_weights: Array, condition: Array | None
    ) -> Window | None:
        """Restrict it to a population's `rows`, which have `sample_weights` and `condition`."""
        if condition is None:
            return None
        weights, offsets = self.weights[rows], None if self.offsets is None else self.offsets[rows]
        return Window(weights / np.mean(sample_weights * weights), self.dof, condition, offsets)

    def detrend_scores(self, scores: Array) -> Array:
        """Weighted scores less their local quadratic, which the weights cancel in any sample."""
        if self.offsets is None:
            return scores
        trends = self.weights[:, None] * self.offsets[:, None] ** [1, 2]
        return scores - trends @ np.linalg.lstsq(trends, scores)[0]


@dataclass(frozen=True)
class WindowFactory:
    """Makes windows on X, a table of the game's inputs, within the mask `population`."""

    X: Table
    game: Game
    population: Array

    def make_population_window(self) -> Window | None:
        return None if self.population.all() else self._make_window("population = 1", 1.0)

    def make_conditional_windows(self, target: Conditional) -> Iterator[tuple[Any, Window]]:
        """Each level or point of the column `target.by`, with its window."""
        column_index = self.X.get_column_index(target.by)
        values, name = self.X.values[:, column_index], self.X.get_column_name(column_index)
        observed, labels = np.unique(values[self.population]), self.X.levels.get(column_index)
        points = None if target.at is None else np.ravel(np.array(target.at, dtype=object)).tolist()
        if labels is None and len(observed) > MAX_DISCRETE_VALUES:
            if not self._has_integer_levels(values[self.population], points, target.bandwidth):
                yield from self._make_kernel_windows(name, values, points, target.bandwidth)
                return
            for code in map(float, observed if points is None else points):
                try:
                    yield code, self._make_window(f"{name} = {code:g}", values == code, values)
                except ValueError:  # The level has too little data for an interval of its own.
                    yield from self._make_kernel_windows(name, values, [code], None)
            return
        codes = {code if labels is None else labels[int(code)]: code for code in observed.tolist()}
        for level in codes if points is None else points:
            if level not in codes:
                raise ValueError(format_unknown_name(f"level of column {name!r}:", level, codes))
            yield level, self._make_window(f"{name} = {level}", values == codes[level], values)

    @staticmethod
    def _has_integer_levels(values: Array, points: list[Any] | None, bandwidth: Any) -> bool:
        """Whether each of a few integers, which may be codes in no order, is a level.

        Given `points` are smoothed, unless the default kernel is narrower than one integer.
        """
        if bandwidth is not None or (values % 1).any() or len(set(values)) > MAX_INTEGER_LEVELS:
            return False
        is_narrow = SILVERMAN_FACTOR * len(values) ** -0.2 * values.std() < 1
        return points is None or bool(is_narrow and np.isin(points, values).all())

    def _make_kernel_windows(
        self, name: Any, values: Array, points: list[Any] | None, bandwidth: float | None
    ) -> Iterator[tuple[float, Window]]:
        """Local quadratic regression weights, for a Gaussian kernel on the normal scores."""
        observed = values[self.population]
        scale = NormalScale.from_columns(observed[:, None])
        scores, observed_scores = scale.transform(values), scale.transform(observed)
        bandwidth = SILVERMAN_FACTOR * len(observed) ** -0.2 if bandwidth is None else bandwidth
        spacing = np.median(np.diff(np.unique(observed_scores)))
        min_width = max(check_positive("bandwidth", bandwidth) * observed_scores.std(), spacing)
        deciles = np.unique(np.quantile(observed, DECILES, method="nearest"))
        for point in deciles.tolist() if points is None else map(float, points):
            [center] = scale.transform(np.array([point]))
            if not observed_scores.min() - min_width <= center <= observed_scores.max() + min_width:
                raise ValueError(
                    f"at contains {point:g}, but column {name!r} ranges from {observed.min():g} to "
                    f"{observed.max():g}."
                )
            distances = np.abs(observed_scores - center)
            radius = np.quantile(distances, min(MIN_NEIGHBOURS / len(observed), 1))
            offsets = (scores - center) / max(min_width, radius / 2)
            kernel, powers = np.exp(-(offsets**2) / 2), np.vander(offsets, 3, increasing=True)
            moments = (powers.T * (kernel * self.game.weights * self.population)) @ powers
            weights = kernel * (powers @ np.linalg.pinv(moments)[0])
            yield point, self._make_window(f"{name} = {point:g}", weights, values, offsets)

    def _make_window(
        self, name: str, weights: Any, condition: Array | None = None, offsets: Array | None = None
    ) -> Window:
        weights = weights * self.population
        row_count = np.count_nonzero(weights)
        unit_weights = np.bincount(get_independent_units(self.game), self.game.weights * weights)
        effective_size = count_effective_rows(unit_weights) if row_count else 0.0
        if row_count < MIN_ROWS or (offsets is None and effective_size <= 2):
            raise ValueError(
                f"Too little data has {name}: {row_count} rows, with an effective sample size of "
                f"{effective_size:.1f}. An interval needs {MIN_ROWS} rows in three clusters. Merge "
                "that level with another, or list the others in at."
            )
        dof = max(effective_size - 1, 1)
        return Window(weights / np.mean(self.game.weights * weights), dof, condition, offsets)
