"""Operations on float matrices and on vectors of integer labels."""

from collections.abc import Iterator

import numpy as np

from nnpiv_core.protocols import Array

# Two megabytes of float64, which fit in the CPU cache.
CHUNK_CELLS = 1 << 18
# Added to a non-negative divisor, so that 0 / 0 is 0.
TINY = 1e-300
# A summary, such as a quantile or a mean slope, reads a small subsample of the rows. A search or a
# test reads a large one.
SMALL_SUBSAMPLE, LARGE_SUBSAMPLE = 2000, 50_000
# A column with at most this many distinct values is discrete.
MAX_DISCRETE_VALUES = 12


def thin_rows(row_count: int, limit: int = SMALL_SUBSAMPLE) -> Array | slice:
    """An index of at most `limit` rows. A fixed stride could select one period of a panel."""
    if row_count <= limit:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(row_count, limit, replace=False))


def iter_row_chunks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Slices of rows that each hold about `CHUNK_CELLS` cells."""
    step = max(CHUNK_CELLS // max(n_columns, 16), 1024)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def compute_mean_and_std(values: Array, weights: Array | None) -> tuple[float, float]:
    """The weighted mean and standard deviation, which is zero if it is only rounding error."""
    mean = float(np.average(values, weights=weights))
    std = float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))
    return mean, std if std > 1e-14 * abs(mean) else 0.0


def get_varying_mask(X: Array) -> Array:
    """A mask of the non-constant columns. A subsample decides most of them."""
    varying = (X[0] != X[:: len(X) // 64 + 1]).any(axis=0)
    if not varying.all():
        varying[~varying] = (X[0, ~varying] != X[:, ~varying]).any(axis=0)
    return varying


def renumber_labels(labels: Array) -> Array:
    """Map non-negative integers to consecutive integers from zero, preserving order."""
    present = np.bincount(labels := np.ascontiguousarray(labels)) > 0
    return labels if present.all() else (np.cumsum(present) - 1)[labels]


def is_nested_in(inner: Array, outer: Array) -> bool:
    """Whether the rows that share an inner label always share the outer one."""
    if len(inner) > 10_000 and not is_nested_in(inner[:1000], outer[:1000]):
        return False
    if np.array_equal(inner, outer):
        return True
    outer_by_inner = np.empty(inner.max() + 1, dtype=outer.dtype)
    outer_by_inner[inner] = outer
    return bool((outer_by_inner[inner] == outer).all())
