"""Mean partial derivatives, by finite differences between observed values."""

import numpy as np

from nnpiv_core.plugin import Array

# A difference spans this fraction of a column's distinct values on each side, and at least one.
STEP_FRACTION = 0.02
# The total over all columns. With this many, the quadrature error is below the estimation error.
QUANTILE_COUNT = 500


class FiniteDifferences:
    """Central differences in each of `columns`, at the rows of its evenly spaced quantiles.

    Attributes:
        points: The points at which to evaluate a function.
        rows: The index of the row that each point perturbs.
    """

    def __init__(self, X: Array, weights: Array, columns: Array) -> None:
        point_count = QUANTILE_COUNT // len(columns) + 10
        points, rows, self._row_weights, self._steps = [], [], [], []
        for column in columns:
            order, row_weights = np.argsort(X[:, column], kind="stable"), weights
            sorted_values = X[order, column]
            distinct = sorted_values[np.append(True, np.diff(sorted_values) > 0)]
            if len(order) > point_count:
                cumulative_weights = (np.arange(point_count) + 0.5) / point_count * weights.sum()
                order = order[np.searchsorted(np.cumsum(weights[order]), cumulative_weights)]
                row_weights = np.ones(len(X))
            offsets = max(int(STEP_FRACTION * len(distinct)), 1) * np.array([[-1], [1]])
            endpoints = distinct.take(
                np.searchsorted(distinct, X[order, column]) + offsets, mode="clip"
            )
            rows.append(np.tile(order, 2))
            points.append(X[rows[-1]])
            points[-1][:, column] = endpoints.ravel()
            self._row_weights.append(row_weights[order] / row_weights[order].sum())
            self._steps.append(endpoints[1] - endpoints[0])
        self.points, self.rows = np.vstack(points), np.concatenate(rows)

    def compute_mean_slopes(self, values: Array, power: int = 1) -> Array:
        """`E[(df / dx)^power]` by column, given f's `values` (scalars or rows) at `points`."""
        endpoints = values.reshape(len(self._steps), 2, -1, *values.shape[1:])
        multipliers = np.array(self._row_weights) / np.array(self._steps) ** power
        return np.einsum(
            "cr,cr...->c...", multipliers, (endpoints[:, 1] - endpoints[:, 0]) ** power
        )
