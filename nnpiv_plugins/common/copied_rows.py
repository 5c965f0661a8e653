"""Copies of a row, as in a bootstrap sample, where every row counts as an observation."""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import (
    MAX_CHANCE_FRACTION,
    MIN_ROWS,
    TINY,
    Array,
    DataWarning,
    Game,
    Problem,
    merge_duplicate_rows,
    warn_caller,
)


def report_copied_rows(problem: Problem) -> tuple[str, ...]:
    """Warn if rows are copies of others, and return the message as a note for the summary."""
    if (originals := _find_originals(problem)) is None:
        return ()
    copy_count = len(originals) - len(np.unique(originals))
    message = (
        f"{copy_count:,} of the {len(problem.game):,} rows are copies of other rows. Each counts "
        "as an independent observation, so standard errors and p-values may be too small. Give "
        "each row and its copies one label in groups, or drop the copies."
    )
    warn_caller(message, DataWarning)
    return (message,)


def cluster_copied_rows(problem: Problem) -> Game:
    """The game with each row and its copies as one cluster, so that they share a fold."""
    originals = _find_originals(problem)
    return problem.game if originals is None else replace(problem.game, clusters=originals[:, None])


def _find_originals(problem: Problem) -> Array | None:
    """The index of the row that each row copies, or else its own. None if there are no copies.

    These are the rows that `fit` merges. It merges only within a cluster, where dependence is
    allowed. Fewer than `MIN_ROWS` may be ties of rounded values.
    """
    game = problem.game
    if game.clusters is not None:
        return None
    is_copy = ~merge_duplicate_rows(problem).rows[problem.rows]
    if is_copy.sum() < MIN_ROWS:
        return None
    instruments = [moment.instruments for moment in game.moments.values()]
    matrix = np.column_stack([game.moments["g"].target, *game.inputs.values(), *instruments])
    columns = {column.tobytes(): column for column in matrix.T}.values()
    hashes = np.array([_hash_values(column, seed) for seed, column in enumerate(columns)])
    _, first_rows, inverse, _ = np.unique_all(hashes.sum(axis=0))
    chance_limit = MAX_CHANCE_FRACTION * min(is_copy.sum(), len(first_rows))
    if _estimate_chance_ties(hashes[:, first_rows]) > chance_limit:
        return None
    return np.where(is_copy, first_rows[inverse], np.arange(len(game)))


def _hash_values(column: Array, seed: int) -> Array:
    """A random 64-bit integer for each distinct value."""
    values, inverse = np.unique_inverse(column)
    return np.random.default_rng(seed).integers(2**64, size=len(values), dtype=np.uint64)[inverse]


def _estimate_chance_ties(hashes: Array) -> float:
    """`max over columns of m q / (1 - q)`: how many pairs of equal rows are expected by chance.

    m pairs of distinct rows differ in that column only, and any two rows agree in it with
    probability q. Every column is tried, because the others may determine the outcome.
    """
    row_hashes, expected = hashes.sum(axis=0), 0.0
    for column in hashes:
        sizes = np.unique_counts(row_hashes - column).counts
        q = np.sum((np.unique_counts(column).counts / len(column)) ** 2)
        expected = max(expected, sizes @ (sizes - 1) / 2 * q / (1 - q + TINY))
    return expected
