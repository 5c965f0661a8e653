"""Fixed effects: weighted least squares on dummies, without building the dummies."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import permutations
from operator import add

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from nnpiv_core.plugin import TINY, Array, Game, is_nested_in, renumber_labels
from nnpiv_plugins.common.linalg import RANK_TOLERANCE


class FixedEffects:
    """One effect for each level of each column of `labels`. With `labels=None`, an intercept.

    Attributes:
        factors: Each column's labels, numbered consecutively from zero.
        level_offsets: The index of each factor's first level among all levels.
        level_weights: Each level's total weight.
    """

    def __init__(self, labels: Array | None, weights: Array) -> None:
        n, self.weights = len(weights), weights
        self.factors = (
            [np.zeros(n, int)] if labels is None else list(map(renumber_labels, labels.T))
        )
        self.level_offsets = np.cumsum([0, *(factor.max() + 1 for factor in self.factors)])
        self.level_weights = np.concatenate(
            [np.bincount(factor, weights) for factor in self.factors]
        )

    @cached_property
    def summation_matrix(self) -> sparse.csc_array:
        """`D' W`, for the dummies D: it maps columns to their weighted sums by level."""
        levels = np.column_stack([start + factor for start, factor in self._zip_offsets()]).ravel()
        factor_count = len(self.factors)
        pointers = np.arange(len(self.weights) + 1) * factor_count
        return sparse.csc_array((self.weights.repeat(factor_count), levels, pointers))

    def expand_to_rows(self, effects: Array, rows: slice = slice(None)) -> Array:
        """The sum of each row's effects."""
        return reduce(
            add,
            (effects[start:].take(factor[rows], axis=0) for start, factor in self._zip_offsets()),
        )

    def demean(self, columns: Array) -> Array:
        """The residuals on the effects, of a vector or of each column of a matrix."""
        if len(self.level_weights) == 1:
            return columns - self.weights @ columns / self.level_weights[0]
        return columns - self.expand_to_rows(self.fit(columns))

    def fit(self, columns: Array) -> Array:
        """Each level's effect on a vector, or on each column of a matrix."""
        matrix = columns.reshape(len(columns), -1)
        effects = self.solve(self.summation_matrix @ matrix, self.weights @ matrix**2)
        return effects.reshape(len(effects), *columns.shape[1:])

    def solve(self, sums: Array, squares: Array) -> Array:
        """The effects, from each column's weighted sums by level and its sum of squares.

        The factor with the most levels is eliminated exactly. Conjugate gradients solve for the
        others, and take one step on a balanced panel.
        """
        effects = sums / self.level_weights[:, None]
        if len(self.factors) == 1 or not sums.size:
            return effects
        is_main, cross_block, other_block = self._normal_equations
        norms = np.sqrt(squares) + TINY
        root_weights = np.sqrt(self.level_weights[~is_main])[:, None]
        right_side = (sums[~is_main] - cross_block.T @ effects[is_main]) / root_weights / norms

        def apply_schur_complement(flat: Array) -> Array:
            vector = flat.reshape(right_side.shape) / root_weights
            eliminated = cross_block.T @ (cross_block @ vector / self.level_weights[is_main, None])
            return ((other_block @ vector - eliminated) / root_weights).ravel()

        system = LinearOperator(
            (right_side.size, right_side.size), apply_schur_complement, dtype=float
        )
        solution, status = cg(system, right_side.ravel(), rtol=0, atol=RANK_TOLERANCE)
        if status:
            raise ValueError(
                f"The effects of the {len(self.factors)} columns of absorb did not converge in "
                f"{status} conjugate gradient iterations. Pass fewer columns as absorb."
            )
        effects[~is_main] = solution.reshape(right_side.shape) / root_weights * norms
        effects[is_main] -= cross_block @ effects[~is_main] / self.level_weights[is_main, None]
        return effects

    @cached_property
    def rank(self) -> int:
        """The rank of the dummies. It is exact for two factors, and an upper bound for more."""
        if len(self.factors) == 1:
            return len(self.level_weights)
        is_main, cross_block, _ = self._normal_equations
        factor_indices = np.repeat(np.arange(len(self.factors)), np.diff(self.level_offsets))[
            ~is_main
        ]
        return len(self.level_weights) - sum(
            _count_components(cross_block[:, factor_indices == index])
            for index in np.unique(factor_indices)
        )

    def count_non_nested_effects(self, clusterings: list[Array]) -> int:
        """The rank without effects nested in clusters, which use no degrees of freedom."""
        nested_counts = [
            int(factor.max())
            for factor in self.factors
            if any(is_nested_in(factor, clusters) for clusters in clusterings)
        ]
        return max(self.rank - sum(nested_counts), 1)

    @cached_property
    def without_singletons(self) -> tuple[Array | slice, FixedEffects]:
        """The rows that remain after iteratively dropping singletons, and their effects."""
        rows: Array | slice = slice(None)
        remaining = self
        while (is_singleton := remaining._get_singleton_mask()).any() and not is_singleton.all():
            rows = np.arange(len(self.weights))[rows][~is_singleton]
            remaining = FixedEffects(
                np.column_stack(remaining.factors)[~is_singleton], self.weights[rows]
            )
        return rows, remaining

    def _get_singleton_mask(self) -> Array:
        is_singleton = np.zeros(len(self.weights), dtype=bool)
        for factor in self.factors:
            if (is_singleton_level := np.bincount(factor) == 1).any():
                is_singleton |= is_singleton_level[factor]
        return is_singleton

    @cached_property
    def _normal_equations(self) -> tuple[Array, sparse.csr_array, sparse.csr_array]:
        """A mask of the largest factor's levels, and two blocks of `D' W D`.

        The blocks are that factor's levels by the other levels, and the other levels by themselves.
        """
        main_index, levels = (
            np.diff(self.level_offsets).argmax(),
            np.arange(len(self.level_weights)),
        )
        is_main = (self.level_offsets[main_index] <= levels) & (
            levels < self.level_offsets[main_index + 1]
        )
        # The other factors' levels, numbered consecutively across those factors.
        other_indices, other_count = np.cumsum(~is_main) - 1, int(np.sum(~is_main))
        other_factors = [
            other_indices[start:].take(factor)
            for start, factor in self._zip_offsets()
            if not is_main[start]
        ]

        def cross_tabulate(first: Array, second: Array, row_count: int) -> sparse.csr_array:
            return sparse.csr_array((self.weights, (first, second)), (row_count, other_count))

        main_factor, main_count = self.factors[main_index], len(is_main) - other_count
        main_tables = (cross_tabulate(main_factor, factor, main_count) for factor in other_factors)
        other_tables = (
            cross_tabulate(*pair, other_count) for pair in permutations(other_factors, 2)
        )
        diagonal = sparse.diags_array(self.level_weights[~is_main], format="csr")
        return is_main, reduce(add, main_tables), sum(other_tables, diagonal)

    def _zip_offsets(self) -> Iterator[tuple[int, Array]]:
        return zip(self.level_offsets, self.factors, strict=False)


def _count_components(cross_block: sparse.csr_array) -> int:
    """The number of connected components of the bipartite graph of two factors' levels."""
    first_levels = cross_block.indices[cross_block.indptr[:-1]].repeat(np.diff(cross_block.indptr))
    graph = sparse.coo_array(
        (cross_block.data, (first_levels, cross_block.indices)), (cross_block.shape[1],) * 2
    )
    return int(connected_components(graph, directed=False)[0])


def make_demeaner(game: Game, name: str) -> Callable[[Array], Array]:
    """A function that removes the absorbed effects of moment `name`, if any, from columns."""
    if (labels := game.moments[name].absorbed) is None:
        return lambda columns: columns
    effects = FixedEffects(labels, game.weights)

    def demean(columns: Array) -> Array:
        residuals = effects.demean(columns)
        is_nonzero = np.sum(residuals**2, axis=0) > RANK_TOLERANCE * np.sum(columns**2, axis=0)
        return residuals * is_nonzero

    return demean
