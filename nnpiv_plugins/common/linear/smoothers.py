"""Linear smoothers, and the contribution of each row's cluster to its own fitted value."""

from dataclasses import dataclass

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.labels import cross_labels, sum_by_label
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects


@dataclass(frozen=True)
class Smoother:
    """The fit `Q Q' W d` of a column d. It is a projection if the `basis` Q is orthonormal."""

    basis: Design

    @property
    def dof(self) -> float:
        return float(self.basis.squares.sum())

    def fit(self, columns: Array) -> Array:
        return self.basis @ self.basis.compute_cross_products(columns)

    def compute_own_fit(self, columns: Array, labels: Array | None) -> Array:
        """`blockdiag(Q Q' W) d`, with a block for each label, or each row if `labels` is None."""
        weighted = self.basis.weights[:, None] * columns
        own_fit = np.empty_like(weighted)
        if labels is None:
            for rows, chunk in self.basis:
                own_fit[rows] = np.einsum("ik,ik->i", chunk, chunk)[:, None] * weighted[rows]
            return own_fit
        for index, column in enumerate(weighted.T):
            sums = self.basis.sum_by_label(labels, column)
            for rows, chunk in self.basis:
                own_fit[rows, index] = np.einsum("ik,ik->i", chunk, sums.take(labels[rows], 0))
        return own_fit


@dataclass(frozen=True)
class CategorySmoother:
    """The projection on dense and categorical instruments together, with no dummies built.

    Attributes:
        dense: The projection on the dense instruments alone.
        effects: The absorbed effects, followed by the categorical instruments.
        dense_terms: The controls and the dense instruments, demeaned by those effects.
        categories: The categorical instruments' labels.
        dof: The rank of the projection.
    """

    dense: Smoother
    effects: FixedEffects
    dense_terms: Design
    categories: list[Array]
    dof: float

    def fit(self, columns: Array) -> Array:
        demeaned = self.effects.demean(columns)
        return columns - demeaned + self.dense_terms.project(demeaned)

    def compute_own_fit(self, columns: Array, labels: Array | None) -> Array:
        """Each unit's contribution to its level means, scaled so that leverages sum to `dof`."""
        weights, own_fit = self.effects.weights, np.zeros_like(columns)
        for levels in self.categories:
            cells = np.arange(len(levels)) if labels is None else cross_labels(levels, labels)
            sums = sum_by_label(weights[:, None] * columns, cells)[cells]
            own_fit += sums / np.bincount(levels, weights)[levels, None]
        n_levels = sum(levels.max() + 1 for levels in self.categories)
        leverage_scale = (self.dof - self.dense.dof) / n_levels
        return self.dense.compute_own_fit(columns, labels) + leverage_scale * own_fit
