"""Weighted second moments, computed in chunks of rows."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from nnpiv_core.plugin import Array, iter_row_chunks

# A Gram matrix loses half the digits, so a fraction of variance below this is rounding error.
RANK_TOLERANCE = 1e-11
# Above this many columns, a Cholesky factorization is tried before an eigendecomposition.
CHOLESKY_WIDTH = 150


def compute_gram(columns: Callable[[slice], Array], weights: Array, width: int = 0) -> Array:
    """`E_n[weights x x']`, where `columns(rows)` gives x, about `width` wide, on some rows."""
    root_weights = np.sqrt(weights)[:, None] if (weights != 1).any() else None

    def compute_chunk_gram(rows: slice) -> Array:
        scaled = columns(rows) if root_weights is None else columns(rows) * root_weights[rows]
        return scaled.T @ scaled

    chunks = iter_row_chunks(len(weights), width)
    return np.asarray(sum(map(compute_chunk_gram, chunks))) / len(weights)


def compute_stacked_gram(blocks: list[Array], weights: Array) -> Array:
    """`compute_gram` of vectors and matrices, stacked as columns."""
    width = sum(block[0].size for block in blocks)
    return compute_gram(
        lambda rows: np.column_stack([block[rows] for block in blocks]), weights, width
    )


def compute_whitener(
    second_moments: Array, sizes: Array | None = None, tolerance: float = RANK_TOLERANCE
) -> Array:
    """L with `L' S L = I` and the same column space as S, the `second_moments`.

    Directions with negligible variance relative to `sizes` (by default S's diagonal) are dropped.
    """
    sizes = np.diag(second_moments) if sizes is None else sizes
    scale = np.divide(1, np.sqrt(sizes), out=np.zeros(len(sizes)), where=sizes > 0)
    scaled = second_moments * scale * scale[:, None]
    if len(scaled) > CHOLESKY_WIDTH and not (factor := dpotrf(scaled, clean=True))[1]:
        inverse = dtrtri(factor[0])[0]
        # The trace of the inverse bounds the smallest eigenvalue, which proves full rank.
        if np.sum(inverse**2) * max(RANK_TOLERANCE * len(scaled), tolerance) < 1:
            return np.asarray(scale[:, None] * inverse)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    is_retained = eigenvalues > max(RANK_TOLERANCE * eigenvalues.max(initial=0), tolerance)
    return scale[:, None] * eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])


def compute_column_moments(X: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's weighted mean and standard deviation."""
    means, sums_of_squares = weights @ X / weights.sum(), np.zeros(X.shape[1])
    for rows in iter_row_chunks(*X.shape):
        sums_of_squares += weights[rows] @ (X[rows] - means) ** 2
    return means, np.sqrt(sums_of_squares / weights.sum())


def count_effective_rows(weights: Array) -> float:
    """`(sum w)^2 / sum w^2`: Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def get_nonbinary_mask(X: Array) -> Array:
    """A mask of the columns with more than two distinct values."""
    return np.asarray(((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0))
