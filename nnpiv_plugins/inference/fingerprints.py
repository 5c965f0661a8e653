"""Recognizing that two results come from the same rows in the same order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnpiv_core.plugin import Array, get_varying_mask, iter_row_chunks

# A Gram matrix of hashes with this many bits is exact in float64, up to 500 million rows.
HASH_BITS = 12
ColumnKey = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """`H'H` and `H'h`, for the hashes H of a sample's cells and the hashes h of its row indices.

    Attributes:
        layout: A hash of the row mask and the cluster labels.
        gram: `H'H`, which is invariant to the row order. Its diagonal identifies a column's values.
        order_hashes: `H'h`, which identifies their order.
    """

    layout: str
    gram: Array
    order_hashes: Array

    @classmethod
    def from_matrices(cls, layout: str, matrices: Sequence[Array]) -> Fingerprint:
        """The fingerprint of the non-constant columns of `matrices`."""
        matrices = [np.arange(len(matrices[0]), dtype=float)[:, None], *matrices]
        is_varying = np.concatenate([get_varying_mask(matrix) for matrix in matrices])
        gram = np.zeros((len(is_varying),) * 2)
        for rows in iter_row_chunks(len(matrices[0]), len(gram)):
            hashes = _hash_cells(np.hstack([matrix[rows] for matrix in matrices]))
            gram += hashes.T @ hashes
        gram = gram[is_varying][:, is_varying]
        return cls(layout, gram[1:, 1:], gram[0, 1:])

    def has_same_rows(self, other: Fingerprint) -> bool:
        """Whether a third of the columns are equal, and no other is a reordered copy.

        A sort leaves its keys in place. A column that it moves keeps its values and its cross
        products with those keys, unlike another column that has the same counts by chance.
        """
        left, right = self._index_columns(), other._index_columns()
        shared = list(left.keys() & right.keys())
        if self.layout != other.layout or 3 * len(shared) < max(min(len(left), len(right)), 1):
            return False
        return self._hash_unshared_columns(shared).isdisjoint(other._hash_unshared_columns(shared))

    def _index_columns(self) -> dict[ColumnKey, int]:
        keys = zip(np.diag(self.gram), self.order_hashes, strict=True)
        return {key: index for index, key in enumerate(keys)}

    def _hash_unshared_columns(self, shared: list[ColumnKey]) -> set[tuple[float, ...]]:
        """Each other column's products with itself and with the `shared` columns."""
        indices = self._index_columns()
        shared_indices = [indices.pop(key) for key in shared]
        return {tuple(self.gram[index, [index, *shared_indices]]) for index in indices.values()}


def _hash_cells(values: Array) -> Array:
    """The top `HASH_BITS` bits of an xorshift-multiply hash of each float, as floats."""
    bits = (values + 0.0).view(np.uint64)  # The sum turns -0.0 into 0.0.
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):  # From MurmurHash3.
        bits ^= bits >> 33
        bits *= multiplier
    return (bits >> 64 - HASH_BITS).astype(float)
