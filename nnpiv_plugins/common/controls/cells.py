"""Cells of discrete covariates, whose effects have no smoothness to exploit."""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from nnpiv_core.plugin import LARGE_SUBSAMPLE, Array, thin_rows
from nnpiv_plugins.common.labels import cross_labels, sum_by_label
from nnpiv_plugins.common.linalg import RANK_TOLERANCE, get_nonbinary_mask
from nnpiv_plugins.common.linear.effects import FixedEffects
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import MAX_MULTIPLICATIONS, SIGNIFICANCE_LEVEL

# Pairs are formed among this many factors, those with the most levels, and as many numeric columns.
MAX_FACTORS = 12


class Cells(NamedTuple):
    """Each row's label, and the indices of the inputs and absorbed effects that define it.

    Each label has an effect; or, if `slope_column` is set, a slope in that input.
    """

    labels: Array
    columns: tuple[int, ...] = ()
    effects: tuple[int, ...] = ()
    slope_column: int | None = None

    def cross(self, other: Cells) -> Cells:
        labels = cross_labels(self.labels, other.labels)
        return Cells(labels, self.columns + other.columns, self.effects + other.effects)


class CellSearch:
    """Tests integer codes, crossed factors, and slopes by level, on a bounded subsample.

    A candidate is skipped if all its parts are among the `restricted` columns and effects, unless
    it is a single factor.
    """

    def __init__(
        self, stage: LinearStage, restricted_columns: Array, restricted_effects: Array
    ) -> None:
        self.rows = thin_rows(len(stage.X), LARGE_SUBSAMPLE)
        factors = _list_factors(stage)
        numeric = np.flatnonzero(stage.exogenous & get_nonbinary_mask(stage.X[self.rows]))

        def is_restricted(parts: tuple[Cells, ...], slope_column: int | None) -> bool:
            columns, effects = [*part.columns for part in parts], [*part.effects for part in parts]
            if slope_column is not None:
                columns.append(slope_column)
            elif len(parts) == 1:
                return False
            return bool(restricted_columns[columns].all() and restricted_effects[effects].all())

        candidates = _iter_candidates(factors, numeric[:MAX_FACTORS].tolist(), len(stage.X))
        self.candidates = [
            (parts, slope_column, reduce(cross_labels, (part.labels[self.rows] for part in parts)))
            for parts, slope_column in candidates
            if not is_restricted(parts, slope_column)
        ]

    def find_cells(self, stage: LinearStage, targets: Array) -> Cells | None:
        """The candidate that predicts one of the `targets` most significantly, if any does."""
        if not self.candidates or not (residuals := stage.compute_nonzero_residuals(targets)).size:
            return None
        rows = self.rows
        residuals, weights = residuals[rows], stage.weights[rows]
        clusters = stage.clusters.select_rows(rows).primary_labels
        # Rows of one cluster are dependent, so the clusters' means are compared between clusters.
        parts: list[tuple[Array, Array | None]] = [(residuals, None)]
        if clusters is not None:
            within = FixedEffects(clusters[:, None], weights).demean(residuals)
            parts = [(within, None), (residuals - within, clusters)]
        totals, tests = weights @ residuals**2, []
        for factors, slope_column, labels in self.candidates:
            if not 1 < (dof := labels.max()) <= min(stage.residual_dof, len(labels)) / 2:
                continue
            x = np.ones(len(labels))
            if slope_column is not None:
                x = FixedEffects(labels[:, None], weights).demean(stage.X[rows, slope_column])
            norms = np.bincount(labels, weights * x**2)[:, None]
            shares = np.divide(1, norms, out=np.zeros_like(norms), where=norms > RANK_TOLERANCE)
            multipliers = (weights * x)[:, None]
            z = max(
                _compute_pair_statistic(multipliers * part, labels, units, shares, totals / len(x))
                for part, units in parts
            )
            statistic = max(dof + z * np.sqrt(2 * dof), 0)
            # Slopes by level also fit a smooth interaction, so they must meet Akaike's criterion.
            is_eligible = slope_column is None or statistic > 2 * dof
            tests.append((z, chdtrc(dof, statistic * is_eligible), factors, slope_column))
        level = SIGNIFICANCE_LEVEL / max(len(tests) * len(parts) * len(totals), 1)
        for _, p_value, factors, slope_column in sorted(tests, key=lambda test: -test[0]):
            if p_value < level:
                cells = reduce(Cells.cross, factors)._replace(slope_column=slope_column)
                if slope_column is None or not _is_step_by_level(stage, cells.labels, slope_column):
                    return cells
        return None


def _is_step_by_level(stage: LinearStage, labels: Array, column: int) -> bool:
    """Whether the instruments change at most once a level along `column`, as a policy does.

    The labels and the column then determine them, and a slope by level would mimic the step.
    """
    order = np.lexsort([stage.X[:, column], labels])
    instruments = stage.Z[:, stage.excluded][order]
    is_change = np.diff(instruments, axis=0).any(axis=1) & (np.diff(labels[order]) == 0)
    return bool(instruments.size and is_change.sum() <= labels.max() + 1)


def _compute_pair_statistic(
    scores: Array, labels: Array, units: Array | None, shares: Array, variances: Array
) -> float:
    """The largest z statistic of `sum over cells of share * (sum over pairs of units of s_i s_j)`.

    That is the sum of squares between cells, less its robust null expectation. Its null
    distribution is close to a chi-squared one. `variances` gives the size of rounding errors.
    """
    if units is not None:
        _, first_rows, units = np.unique(
            cross_labels(labels, units), return_index=True, return_inverse=True
        )
        scores, labels = sum_by_label(scores, units), labels[first_rows]
    squared = scores * scores
    sums, squares, fourth_powers = (
        sum_by_label(power, labels) for power in (scores, squared, squared * squared)
    )
    statistics = np.sum(shares * (sums**2 - squares), axis=0)
    null_variances = 2 * np.sum(shares**2 * (squares**2 - fourth_powers), axis=0)
    return float(np.max(statistics / np.sqrt(null_variances.clip(RANK_TOLERANCE * variances**2))))


def _list_factors(stage: LinearStage) -> list[Cells]:
    """The absorbed effects, one-hot groups and integer codes, in decreasing order of levels."""
    factors = [
        Cells(stage.effects.factors[index], effects=(index,))
        for index in range(stage.absorbed_count)
    ]
    for index in np.flatnonzero(stage.exogenous).tolist():
        if (labels := decode_integers(stage.X[:, index])) is None:
            continue
        last = factors[-1] if factors else None
        if last and _extends_one_hot_group(last, labels):
            labels = last.labels + labels * (last.labels.max() + 1)
            factors[-1] = Cells(labels, (*last.columns, index))
        else:
            factors.append(Cells(labels, (index,)))
    return sorted(factors, key=lambda factor: -factor.labels.max())[:MAX_FACTORS]


def _iter_candidates(
    factors: list[Cells], numeric_columns: list[int], row_count: int
) -> Iterator[tuple[tuple[Cells, ...], int | None]]:
    """The factors to cross, and the column of their slopes, if any.

    A one-hot group or an absorbed effect is a control already, so it is not tried alone. Slopes are
    dense columns, so the cost of their Gram matrix limits their levels.
    """
    yield from (((factor,), None) for factor in factors if len(factor.columns) == 1)
    yield from ((pair, None) for pair in combinations(factors, 2))
    if len(covariates := tuple(factor for factor in factors if factor.columns)) > 2:
        yield covariates, None
    for factor, column in product(factors, numeric_columns):
        is_affordable = row_count * factor.labels.max() ** 2 < 10 * MAX_MULTIPLICATIONS
        if is_affordable and column not in factor.columns:
            yield (factor,), column


def decode_integers(x: Array) -> Array | None:
    """Consecutive labels, if the values repeat and are multiples of one step, in any units."""
    values = np.unique(sample := x[thin_rows(len(x), LARGE_SUBSAMPLE)])
    if not 1 < len(values) <= len(sample) / 2:
        return None
    steps = (values - values[0]) / np.diff(values).min()
    if np.abs(steps - steps.round()).max() > 0.01:
        return None
    return np.unique(x, return_inverse=True)[1]


def _extends_one_hot_group(group: Cells, labels: Array) -> bool:
    """Whether `labels` is a dummy that is zero wherever one of the group's dummies is not."""
    is_one_hot = group.labels.max() == len(group.columns)
    return bool(is_one_hot and labels.max() == 1 and not group.labels[labels == 1].any())
