"""Detection of near-duplicate columns, collinear treatments and outliers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.linear.column_roles import center_columns
from nnpiv_plugins.common.linear.controls import LinearControls
from nnpiv_plugins.common.linear.stage import LinearStage

# The largest residual of a near duplicate, in standard deviations of the treatment.
NEAR_DUPLICATE_TOLERANCE = 0.15
# At most this fraction of the rows are outliers.
MAX_OUTLIER_FRACTION = 0.05
# An outlier is this many times as far from the median as any other row.
OUTLIER_RATIO = 20.0


def find_near_duplicates(stage: LinearStage) -> Iterator[tuple[int, int]]:
    """The index pairs of treatments and instruments that are equal up to rounding and units."""
    treatments, instruments = np.flatnonzero(~stage.exogenous), np.flatnonzero(stage.excluded)
    X = center_columns(stage.X, stage.weights, ~stage.exogenous)
    Z = center_columns(stage.Z, stage.weights, stage.excluded)
    cross_products = X.compute_cross_products(Z)
    r_squared = cross_products**2 / (np.outer(X.squares, Z.squares) + TINY)
    for x_index, z_index in np.argwhere(r_squared > 1 - NEAR_DUPLICATE_TOLERANCE**2):
        x, z = stage.X[:, treatments[x_index]], stage.Z[:, instruments[z_index]]
        residuals = x - z * cross_products[x_index, z_index] / Z.squares[z_index]
        if np.ptp(residuals) / 2 < NEAR_DUPLICATE_TOLERANCE * x.std() and not len(
            find_outlier_rows(x)
        ):
            yield int(treatments[x_index]), int(instruments[z_index])


def find_collinear_treatments(stage: LinearStage) -> Array:
    """The indices of linearly independent treatments whose Gram matrix is numerically singular."""
    orthogonalized = LinearControls.from_design(demeaned := stage.treatments_within, stage.effects)
    if (
        orthogonalized.mixing is None
        or orthogonalized.design.whitener.shape[1] <= demeaned.whitener.shape[1]
    ):
        return np.empty(0, dtype=int)
    loadings = np.abs(orthogonalized.mixing) * np.sqrt(demeaned.sizes)[:, None]
    loadings = loadings[:, np.count_nonzero(loadings, axis=0) > 1]
    return np.flatnonzero(~stage.exogenous)[(loadings > 0.01 * loadings.max(axis=0)).any(axis=1)]


def find_outlier_rows(x: Array) -> Array:
    """The indices of outliers in x, if they account for most of its variance."""
    deviations, max_count = np.abs(x - np.median(x)), int(MAX_OUTLIER_FRACTION * len(x)) + 1
    largest = np.sort(np.partition(deviations, -max_count - 1)[-max_count - 1 :])
    jump_indices = np.flatnonzero((largest[1:] > OUTLIER_RATIO * largest[:-1]) & (largest[:-1] > 0))
    if not len(jump_indices):
        return jump_indices
    rows = np.flatnonzero(deviations > largest[jump_indices[0]])
    squares = (deviations / largest[-1]) ** 2
    return rows if 2 * squares[rows].sum() > squares.sum() else rows[:0]


def find_outlier_columns(X: Array) -> Iterator[tuple[int, Any]]:
    """The index of each column that has outliers, with their row indices."""
    sample = np.sort(X[:: len(X) // 500 + 1], axis=0)
    tail_count = int(2 * MAX_OUTLIER_FRACTION * len(sample))
    central_ranges = sample[-1 - tail_count] - sample[tail_count]
    # On a narrow matrix, a loop over the columns is faster.
    ranges = np.ptp(X, axis=0) if X.shape[1] > 16 else [np.ptp(x) for x in X.T]
    for index in np.flatnonzero(ranges > OUTLIER_RATIO / 2 * central_ranges):
        if len(rows := find_outlier_rows(X[:, index])):
            yield int(index), rows
