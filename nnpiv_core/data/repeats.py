"""Merging duplicate rows, as in a bootstrap sample, which are not independent observations."""

from dataclasses import replace

import numpy as np

from nnpiv_core.arrays import renumber_labels
from nnpiv_core.data.problem import Problem
from nnpiv_core.game import Game
from nnpiv_core.protocols import Array

# Rows are never merged if no column has more distinct values than this.
MAX_UNMERGED_VALUES = 20
# Equal rows are duplicates if at most this fraction of them is expected by chance.
MAX_CHANCE_FRACTION = 0.1
# An outcome is a point mass if its rows' mean multiplicity exceeds the lowest by this factor.
POINT_MASS_RATIO = 1.5


def merge_duplicate_rows(problem: Problem) -> Problem:
    """The problem with each set of duplicates as one row, which has their total weight.

    Rows that agree on all other columns share an outcome with odds `q / (1 - q)`, where q is the
    probability that any two rows do. So each such pair with different outcomes predicts that many
    equal pairs. In discrete data this explains the equal rows, and they are not merged.
    """
    game = problem.game
    outcome = game.moments["g"].target
    outcomes = np.unique(outcome, return_inverse=True)[1]
    if outcomes.max() + 1 == len(game):
        return problem
    columns = _list_non_outcome_columns(game)
    cells = _label_identical_rows(columns)
    _, first_rows, inverse, _ = np.unique_all(cells * len(game) + outcomes)
    if len(first_rows) == len(game):
        return problem
    cell_sizes = np.bincount(cells[first_rows])
    q = np.sum((np.bincount(outcomes) / len(game)) ** 2)
    expected = np.sum(cell_sizes * (cell_sizes - 1) / 2) * q / max(1 - q, 1e-12)
    if expected > MAX_CHANCE_FRACTION * min(len(game) - len(first_rows), len(first_rows)) or all(
        len(np.unique(column[first_rows])) <= MAX_UNMERGED_VALUES for column in (outcome, *columns)
    ):
        return problem
    is_point_mass = _get_point_mass_mask(outcomes, first_rows)
    representatives = np.where(is_point_mass, np.arange(len(game)), first_rows[inverse])
    weights = np.bincount(representatives, game.weights, len(game))
    return replace(problem, game=replace(game, weights=weights)).sample(weights > 0)


def _get_point_mass_mask(outcomes: Array, distinct: Array) -> Array:
    """A mask of the rows at a frequent outcome, such as zero, that repeat far more than other rows.

    Resampling is independent of a row's values, so these rows are a point mass of the distribution.
    """
    frequent = np.bincount(outcomes) > len(outcomes) / MAX_UNMERGED_VALUES
    groups = renumber_labels(np.where(frequent[outcomes], 1 + outcomes, 0))
    multiplicities = np.bincount(groups) / np.bincount(groups[distinct])
    return (multiplicities > POINT_MASS_RATIO * multiplicities.min())[groups]


def _list_non_outcome_columns(game: Game) -> list[Array]:
    arrays = [*game.inputs.values(), game.clusters]
    for moment in game.moments.values():
        arrays += [moment.instruments, moment.share, moment.absorbed, moment.categories]
        arrays += moment.coefficients.values()
    return [x for array in arrays if array is not None for x in array.reshape(len(game), -1).T]


def _label_identical_rows(columns: list[Array]) -> Array:
    """A label that rows share if they agree on every column. Only ties are compared further."""
    cells = np.zeros(len(columns[0]), dtype=int)
    tied = np.arange(len(cells))
    for column in columns:
        values = np.unique(column[tied], return_inverse=True)[1]
        _, first_rows, inverse, counts = np.unique_all(cells[tied] * len(cells) + values)
        cells[tied] = tied[first_rows][inverse]
        tied = tied[counts[inverse] > 1]
    return cells
