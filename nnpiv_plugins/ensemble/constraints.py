"""Detection of a learner's monotone constraints, from its fits and not from its parameters."""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import (
    Array,
    Game,
    GameOracles,
    ResolvedOracle,
    ValidatedClassification,
    ValidatedRegression,
    make_generator,
)

# A learner with large leaves cannot split the smaller trial, so the larger one follows a failure.
TRIAL_ROW_COUNTS = 400, 4000
# The rows at which a trial fit's direction is checked, and the columns in one round's lines.
CHECKED_ROWS = CHECKED_COLUMNS = 50


def mark_free_learners(oracles: GameOracles, game: Game, role: str) -> GameOracles:
    """Set `is_free` on each learner that may be monotone, but is not. `game` has scaled columns."""
    learners = dict(oracles.learners)
    for name, slot in oracles.learners.items():
        trials = (_is_free(slot, game.inputs[name], role, count) for count in TRIAL_ROW_COUNTS)
        learners[name] = replace(slot, is_free=slot.may_be_monotone() and any(trials))
    return replace(oracles, learners=learners)


def _is_free(slot: ResolvedOracle, X: Array, role: str, row_count: int) -> bool:
    """Whether the fits to lines both rise and fall in each column. Then so may the centre.

    The trial rows combine the columns' values at random. Each round's lines are in the columns that
    are still undecided, since a small tree uses only a few.
    """
    rng = make_generator(0)
    X = np.column_stack([rng.choice(np.unique(x), row_count) for x in X.T])
    low, high, scores = X.min(axis=0), X.max(axis=0), X - X.mean(axis=0)
    undecided, scores = low < high, scores / (scores.std(axis=0) + 1e-100)
    validated = ValidatedRegression if role == "regression" else ValidatedClassification
    respond = validated(slot, X, np.ones(len(X)), rng)
    while len(columns := np.flatnonzero(undecided)[:CHECKED_COLUMNS]):
        points = np.tile(X[:CHECKED_ROWS], (2, len(columns), 1, 1))
        points[:, np.arange(len(columns)), :, columns] = np.column_stack([low, high])[
            columns, :, None
        ]
        line, changes = scores[:, columns].sum(axis=1), []
        for target in (line, -line):
            values = respond(target).predictor.predict(points.reshape(-1, X.shape[1]))
            changes.append(np.diff(values.reshape(points.shape[:3]), axis=0)[0])
        rises, falls = (np.any(sign * np.hstack(changes) > 1e-6, axis=1) for sign in (1, -1))
        if not (rises & falls).any():
            return False
        undecided[columns[rises & falls]] = False
    return True
