"""Cluster-robust variances."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from nnpiv_core.plugin import TINY, Array, Game, renumber_labels
from nnpiv_plugins.common.labels import cross_labels, sum_by_label
from nnpiv_plugins.common.linear.design import Design


class Clusters:
    """Zero-, one- or two-way clustering. With `labels=None`, each row is its own cluster."""

    def __init__(self, labels: Array | None, n_rows: int) -> None:
        self.clusterings = [] if labels is None else list(map(renumber_labels, labels.T))
        self.primary_labels = self.clusterings[0] if self.clusterings else None
        self.count = min(
            (int(clustering.max()) + 1 for clustering in self.clusterings), default=n_rows
        )

    @classmethod
    def from_game(cls, game: Game) -> Clusters:
        return cls(game.clusters, len(game))

    def select_rows(self, rows: Array | slice) -> Clusters:
        """The clusters of the rows at the indices `rows`. A slice selects all rows."""
        if isinstance(rows, slice):
            return self
        return Clusters(
            np.column_stack(self.clusterings)[rows] if self.clusterings else None, len(rows)
        )

    @property
    def correction(self) -> float:
        """`G / (G - 1)`, where G is the smallest cluster count of any clustering."""
        return self.count / max(self.count - 1, 1)

    def combine_variances(self, compute_one_way: Callable[[Array | None], Array]) -> Array:
        """`max(V_1 + V_2 - V_12, V_1, V_2)` (Cameron, Gelbach and Miller, 2011).

        `compute_one_way(labels)` returns the variances under one-way clustering by `labels`.
        """
        return reduce(np.maximum, self._list_variances(compute_one_way))

    def compute_sum_variance(self, scores: Array) -> Array:
        """`sum over clusters of (sum of centred scores)^2`, for a vector or for each column."""
        centred = scores - scores.mean(axis=0)
        return self.combine_variances(
            lambda labels: np.sum(_sum_by_cluster(centred, labels) ** 2, axis=0)
        )

    def compute_intraclass_correlations(self, columns: Design) -> Array:
        """`(R^2 - G / n) / (1 - G / n)` by column, for the R^2 of the first clustering."""
        if (
            self.primary_labels is None
            or (null_fraction := (self.primary_labels.max() + 1) / len(self.primary_labels)) == 1
        ):
            return np.zeros(columns.width)
        sums = columns.sum_by_label(self.primary_labels, columns.weights)
        cluster_weights = np.bincount(self.primary_labels, columns.weights)
        r_squared = (1 / cluster_weights) @ sums**2 / (columns.squares + TINY)
        return np.asarray((r_squared - null_fraction) / (1 - null_fraction)).clip(0, 1)

    def compute_covariances(self, scores: Array, row_mask: Array) -> list[Array]:
        """`G / (G - 1) sum_c s_c s_c'`, for the clusters' score sums s_c, as in fixest.

        The sums are centred over the clusters that have a row in `row_mask`. With two-way
        clustering the result is `[V_1 + V_2 - V_12, V_1, V_2]`.
        """

        def compute_one_way(labels: Array | None) -> Array:
            sums = _sum_by_cluster(scores, labels)
            is_included = _sum_by_cluster(1.0 * row_mask[:, None], labels) > 0
            sums = sums - is_included * (sums.sum(axis=0) / is_included.sum())
            return sums.T @ sums * self.correction

        return self._list_variances(compute_one_way)

    def _list_variances(self, compute_one_way: Callable[[Array | None], Array]) -> list[Array]:
        if len(self.clusterings) < 2:
            return [compute_one_way(self.primary_labels)]
        first, second = map(compute_one_way, self.clusterings)
        return [first + second - compute_one_way(self._intersection_labels), first, second]

    @cached_property
    def _intersection_labels(self) -> Array:
        return cross_labels(*self.clusterings)


def _sum_by_cluster(scores: Array, labels: Array | None) -> Array:
    return scores if labels is None else sum_by_label(scores, labels)
