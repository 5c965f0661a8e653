"""A design matrix that is cached if it is small, and otherwise computed in chunks of rows."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import starmap

import numpy as np
from scipy.sparse import csc_array

from nnpiv_core.plugin import CHUNK_CELLS, Array
from nnpiv_plugins.common.labels import make_indicator_matrix
from nnpiv_plugins.common.linalg import (
    CHOLESKY_WIDTH,
    RANK_TOLERANCE,
    compute_gram,
    compute_whitener,
)
from nnpiv_plugins.common.linear.effects import FixedEffects

CHUNK_ROWS = 2048
# 64 MB. A larger matrix is recomputed at each use.
MAX_CACHED_CELLS = 1 << 23
# `materialize` may use this multiple of `MAX_CACHED_CELLS`.
MATERIALIZE_FACTOR = 8


class Design:
    """A design matrix with row weights. Inner products are weighted sums, not means.

    Args:
        columns: Returns the matrix on a slice of the rows.
        width: The number of columns.
        weights: The row weights.
        sizes: The columns' sums of squares before residualization. A residual that is negligible
            relative to these is rounding error.
    """

    def __init__(
        self,
        columns: Callable[[slice], Array],
        width: int,
        weights: Array,
        sizes: Array | None = None,
    ) -> None:
        self.columns, self.width, self.weights, self._sizes = columns, width, weights, sizes
        self._matrix: Array | None = None
        self._is_stored = False
        self._chunk_size = CHUNK_ROWS * (4 if width < 3 else 1)
        self._compute_block_gram: Callable[[], Array] | None = None
        if len(weights) * width <= MAX_CACHED_CELLS:
            self._store(self.to_dense())

    @classmethod
    def from_matrix(cls, matrix: Array, weights: Array) -> Design:
        return cls(matrix.__getitem__, matrix.shape[1], weights)

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return self._iter_chunks(self._chunk_size)

    def _iter_chunks(self, chunk_size: int) -> Iterator[tuple[slice, Array]]:
        slices = (
            slice(start, start + chunk_size) for start in range(0, len(self.weights), chunk_size)
        )
        return ((rows, self.columns(rows)) for rows in slices)

    def __matmul__(self, coefficients: Array) -> Array:
        if self._matrix is not None:
            return self._matrix @ coefficients
        return np.concatenate([chunk @ coefficients for _, chunk in self])

    def to_dense(self) -> Array:
        """The whole matrix, which must not be written to."""
        if self._matrix is not None or len(self.weights) <= 4 * self._chunk_size:
            return self.columns(slice(None))
        return self._write_into(np.empty((len(self.weights), self.width)))

    @cached_property
    def gram(self) -> Array:
        if self._compute_block_gram is not None:
            return self._compute_block_gram()
        return compute_gram(self.columns, self.weights, self.width) * len(self.weights)

    @cached_property
    def squares(self) -> Array:
        """Each column's sum of squares."""
        if "gram" in vars(self):
            return np.diag(self.gram)
        return self._sums_and_squares[1]

    @cached_property
    def _sums_and_squares(self) -> Array:
        chunk_sums = (
            [self.weights[rows] @ chunk, self.weights[rows] @ chunk**2] for rows, chunk in self
        )
        return np.asarray(sum(map(np.array, chunk_sums)))

    @property
    def sizes(self) -> Array:
        return self.squares if self._sizes is None else self._sizes

    @cached_property
    def whitener(self) -> Array:
        """L such that `X L` is orthonormal. Its column count is the rank of X."""
        return compute_whitener(self.gram, self.sizes)

    def compute_cross_products(self, other: Design | Array) -> Array:
        """`X' W other`, for the row weights W."""
        if isinstance(other, Design):
            get_other_chunk, chunk_size, width = (
                other.columns,
                min(self._chunk_size, other._chunk_size),
                other.width,
            )
        else:
            get_other_chunk, chunk_size, width = other.__getitem__, self._chunk_size, other[0].size

        def multiply_chunk(rows: slice, chunk: Array) -> Array:
            if self.width < width:
                return (chunk.T * self.weights[rows]) @ get_other_chunk(rows)
            return chunk.T @ (get_other_chunk(rows).T * self.weights[rows]).T

        products = starmap(multiply_chunk, self._iter_chunks(chunk_size))
        return np.asarray(sum(products))

    def regress(self, other: Design | Array) -> Array:
        """`(X' W X)^+ X' W other`: the weighted least-squares coefficients."""
        return self.whitener @ (self.whitener.T @ self.compute_cross_products(other))

    def project(self, columns: Array) -> Array:
        """`X (X' W X)^+ X' W columns`, for a vector or a matrix."""
        return self @ self.regress(columns)

    def residualize(self, columns: Array) -> Array:
        return columns - self.project(columns)

    def sum_by_label(self, labels: Array, multipliers: Array) -> Array:
        """The sums, by label, of the rows times their `multipliers`."""
        return self.left_multiply(make_indicator_matrix(labels, multipliers))

    def left_multiply(self, combinations: csc_array) -> Array:
        """`combinations @ self`, for a sparse matrix."""
        if self._matrix is not None:
            return combinations @ self._matrix
        sums = np.zeros((combinations.shape[0], self.width))
        for rows, chunk in self._iter_chunks(4 * self._chunk_size):
            block = combinations[:, rows]
            used_rows, block.indices = np.unique(block.indices, return_inverse=True)
            shape = len(used_rows), len(chunk)
            sums[used_rows] += csc_array((block.data, block.indices, block.indptr), shape) @ chunk
        return sums

    def right_multiply(self, coefficients: Array) -> Design:
        """`self @ coefficients`, as a design."""
        width = coefficients.shape[1]
        return Design(lambda rows: self.columns(rows) @ coefficients, width, self.weights)

    def orthonormalize(self) -> Design:
        """An orthonormal basis of the columns' span."""
        return self.right_multiply(self.whitener)

    def materialize(self, transform: Callable[[Design], Design] | None = None) -> Design:
        """This design, or `transform` of it, stored in memory unless it is very large.

        Just under that limit it is stored as float32. The result of `transform` overwrites its
        argument, so `transform` must keep the width, work row by row, and not store that argument.
        """
        cell_count = len(self.weights) * self.width
        if self._is_stored or cell_count > 2 * MATERIALIZE_FACTOR * MAX_CACHED_CELLS:
            return self if transform is None else transform(self).materialize()
        dtype = float if cell_count <= MATERIALIZE_FACTOR * MAX_CACHED_CELLS else np.float32
        design, matrix = self, np.empty((len(self.weights), self.width), dtype)
        if transform is not None:
            design = transform(copy.copy(self)._store(self._write_into(matrix)))
        return design._store(design._write_into(matrix))

    def _write_into(self, matrix: Array) -> Array:
        for rows, chunk in self:
            matrix[rows] = chunk
        return matrix

    def _store(self, matrix: Array) -> Design:
        self._is_stored, self.columns = True, lambda rows: matrix[rows].astype(float, copy=False)
        if matrix.dtype == float:
            self._matrix = matrix
            self._chunk_size = max(CHUNK_CELLS // max(self.width, 4), CHUNK_ROWS)
        return self

    def reweight(self, factors: Array) -> Design:
        return Design(self.columns, self.width, self.weights * factors)

    def take(self, indices: Array) -> Design:
        """The columns at `indices`."""
        return Design(
            lambda rows: self.columns(rows).take(indices, axis=1),
            len(indices),
            self.weights,
            None if self._sizes is None else self._sizes[indices],
        )

    def concatenate(self, other: Design) -> Design:
        if not (self.width and other.width):
            return self if self.width else other
        combined = Design(
            lambda rows: np.hstack([self.columns(rows), other.columns(rows)]),
            self.width + other.width,
            self.weights,
            np.append(self.sizes, other.sizes),
        )
        if "gram" in vars(self) and self.width > CHOLESKY_WIDTH:
            combined._compute_block_gram = lambda: np.block(
                [[self.gram, cross := self.compute_cross_products(other)], [cross.T, other.gram]]
            )
        return combined

    def absorb_effects(self, effects: FixedEffects) -> Design:
        """The columns' residuals on the fixed effects."""
        if not self.width:
            return self
        if len(effects.level_weights) == 1:
            means = self._sums_and_squares[0] / effects.level_weights
            return self._subtract(lambda rows: means)
        fitted = effects.solve(self.left_multiply(effects.summation_matrix), self.squares)
        return self._subtract(partial(effects.expand_to_rows, fitted))

    def partial_out(self, controls: Design) -> Design:
        """The columns' least-squares residuals on `controls`."""
        if not (self.width and controls.width):
            return self
        coefficients = controls.regress(self)
        return self._subtract(lambda rows: np.dot(controls.columns(rows), coefficients))

    def get_collinear_mask(self) -> Array:
        """A mask of the columns whose residual is rounding error."""
        return self.squares <= RANK_TOLERANCE * self.sizes

    def _subtract(self, fitted: Callable[[slice], Array]) -> Design:
        return Design(
            lambda rows: self.columns(rows) - fitted(rows), self.width, self.weights, self.sizes
        )
