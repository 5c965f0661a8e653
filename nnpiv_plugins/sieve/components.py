"""An additive component of a fitted function: linear slopes plus nonlinear terms."""

from dataclasses import dataclass

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.bases.blocks import Expansion
from nnpiv_plugins.common.bases.terms import Terms


@dataclass(frozen=True)
class Component:
    """`X @ slopes + curves(X)`.

    Attributes:
        slopes: One coefficient per input column.
        curves: The nonlinear terms.
        values: `curves` on the training rows, out of fold for learned terms.
        term_dof: The degrees of freedom of each term, by its kind and its columns.
    """

    slopes: Array
    curves: Expansion
    values: Array
    term_dof: list[tuple[tuple[str, tuple[int, ...]], float]]

    @classmethod
    def from_weights(
        cls, X: Array, columns: Array, terms: Terms, weights: Array, dof: Array
    ) -> Component:
        """`weights` and `dof` have an entry for each of `columns`, then for each feature."""
        k, slopes = len(columns), np.zeros(X.shape[1])
        slopes[columns] = weights[:k]
        keys = [
            ("linear", tuple(columns.tolist())),
            *((block.kind, block.columns) for block in terms.blocks),
        ]
        term_dof = [dof[:k].sum(), *terms.sum_by_block(dof[k:])]
        curves = Expansion.from_weights(0.0, terms.blocks, weights[k:])
        active = np.flatnonzero(weights[k:])
        values = terms.select_features(X, active) @ weights[k + active]
        return cls(slopes, curves, values, list(zip(keys, term_dof, strict=True)))

    def predict_training_rows(self, X: Array) -> Array:
        """The component on the training rows, whose inputs are X."""
        return X @ self.slopes + self.values
