"""Spline oracles: a block for each column's curve, and blocks for the pairs that interact."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnpiv_core.plugin import Array, Block, BoundBasis, check_count, get_varying_mask
from nnpiv_plugins.common.bases.oracles import BasisClassification, BasisRegression
from nnpiv_plugins.common.linalg import get_nonbinary_mask
from nnpiv_plugins.spline.interactions import InteractionScreen
from nnpiv_plugins.spline.marginals import Marginal, Products

# All columns together get at most this many features, and at most one for every five rows.
MAX_FEATURES = 600


@dataclass(repr=False, eq=False)
class Splines:
    """Penalised splines that are linear in the tails.

    Args:
        n_bends: The number of nonlinear features of a column. By default it grows as `n^0.2`.
        max_pairs: The most pairs of columns that may interact. With 0 the fit is additive.
    """

    needs_dummies: ClassVar[bool] = False

    n_bends: int | None = None
    max_pairs: int = 6

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        max_pairs = min(check_count("max_pairs", self.max_pairs, minimum=0), len(X) // 100)
        n_bends = self._choose_basis_size(len(X), int(get_nonbinary_mask(X).sum()))
        marginals = {
            int(j): Marginal.from_column(X[:, j], weights, n_bends)
            for j in np.flatnonzero(get_varying_mask(X))
        }
        additive = [
            Block("spline", (j,), marginal.nonlinear, marginal.nonlinear.size)
            for j, marginal in marginals.items()
            if marginal.nonlinear.size and column_mask[j]
        ]
        screen = (
            InteractionScreen(X, weights, marginals) if max_pairs and len(marginals) > 1 else None
        )

        def make_blocks(screening_targets: Array, seed: int) -> list[Block]:
            pairs = screen.find_pairs(screening_targets, column_mask)[:max_pairs] if screen else []
            return additive + [
                block
                for pair in pairs
                for block in _make_interaction_blocks(pair, marginals, n_bends)
            ]

        return make_blocks

    def _choose_basis_size(self, n_rows: int, n_columns: int) -> int:
        if self.n_bends is not None:
            return check_count("n_bends", self.n_bends)
        budget = min(MAX_FEATURES, n_rows // 5) // max(n_columns, 1)
        return int(np.clip(min(3 * n_rows**0.2, budget), 1, 30))


class SplineRegression(Splines, BasisRegression):
    """See `Splines` for the parameters."""


class SplineClassification(Splines, BasisClassification):
    """The sign of the same fit."""


def _make_interaction_blocks(
    pair: tuple[int, int], marginals: dict[int, Marginal], n_features: int
) -> list[Block]:
    """Line by line, line by curve, curve by line and curve by curve, each with its own penalty."""
    factors = [
        [(marginal.line, np.ones(1)), (marginal.nonlinear, marginal.stds)]
        for marginal in (marginals[j] for j in pair)
    ]
    blocks = []
    for first, first_stds in factors[0]:
        for second, second_stds in factors[1]:
            stds = np.outer(first_stds, second_stds)
            order = np.argsort(-stds.round(9), axis=None, kind="stable")[:n_features]
            if len(order):
                pairs = np.array(np.unravel_index(order, stds.shape))
                first_used, second_used = (slice(last + 1) for last in pairs.max(axis=1))
                products = Products(first.select(first_used), second.select(second_used), pairs)
                blocks.append(Block("spline", pair, products, len(order)))
    return blocks
