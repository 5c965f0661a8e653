"""Instruments that the covariates determine, as in a discontinuity or a difference in differences.

Flexible controls would erase such an instrument. The study is identified by a restriction instead:
the outcome depends on the determining covariates only through smooth terms that cannot reproduce
the instrument.
"""

import numpy as np
from sklearn.neighbors import NearestNeighbors

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    SMALL_SUBSAMPLE,
    TINY,
    Array,
    make_generator,
    thin_rows,
)
from nnpiv_plugins.common.controls.control_set import ControlSet, Restriction
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.iv import solve_iv
from nnpiv_plugins.common.linear.linear_game import add_constant
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.linear.strength import has_strong_instruments
from nnpiv_plugins.common.screening import compute_z_statistic, get_critical_value

# An instrument is determined if flexible controls leave it less than this share of its variance.
DETERMINED_SHARE = 0.1
# A share of an instrument's variance under this is approximation error.
NEGLIGIBLE_SHARE = DETERMINED_SHARE**2
# A row beside a boundary rarely has this many neighbours all on the other side.
NEIGHBOR_COUNT = 8
# A residual that is more correlated with its nearest neighbour's is largely approximation error.
MAX_NOISE_CORRELATION = 0.25


def get_erased_mask(baseline: LinearStage, stage: LinearStage, instruments: Array) -> Array:
    """Which `instruments` keep under `DETERMINED_SHARE` of their variance in `baseline`."""
    floors = DETERMINED_SHARE * baseline.sum_squared_residuals(instruments)
    return np.asarray(stage.sum_squared_residuals(instruments) < floors)


def find_restriction(flexible: ControlSet) -> Restriction | None:
    """What determines the instruments that the `flexible` controls erase, if any."""
    linear, instruments = flexible.linear, flexible.linear.leading_instruments
    if flexible.stage is linear:
        return None
    is_determined = get_erased_mask(linear, flexible.stage, instruments)
    _, columns, effects = Restriction.make_empty(linear)
    remaining = is_determined.copy()
    for cells in flexible.cells if remaining.any() else ():
        stage = ControlSet(linear, linear).add_cells(cells).stage
        if (is_erased := remaining & get_erased_mask(linear, stage, instruments)).any():
            columns[list(cells.columns)] = effects[list(cells.effects)] = True
            if cells.slope_column is not None:
                columns[cells.slope_column] = True
            remaining &= ~is_erased
    if remaining.any():
        residuals = linear.residualize(instruments[:, remaining])
        importances = _compute_importances(flexible, residuals)
        for residual, column_importances in zip(residuals.T, importances.T, strict=True):
            columns[_find_determining_columns(linear.X, residual, column_importances)] = True
    return Restriction(is_determined, columns, effects) if columns.any() or effects.any() else None


def has_own_variation(flexible: ControlSet, restriction: Restriction) -> bool:
    """Whether the instruments are strong given the `flexible` controls, through their own noise.

    The noise is each row's distance from the range of its nearest neighbours in the determining
    columns, which excludes the error in approximating a boundary. The error in approximating a
    curve shows as a correlation between neighbours' residuals.
    """
    stage = flexible.stage
    if restriction.effects.any() or not has_strong_instruments(stage):
        return False
    is_narrow = restriction.columns.sum() <= MAX_MODELED_COLUMNS  # Otherwise the search is slow.
    rows = thin_rows(len(stage.X), LARGE_SUBSAMPLE if is_narrow else SMALL_SUBSAMPLE)
    instruments = stage.leading_instruments[:, restriction.instruments]
    values, residuals = instruments[rows], stage.residualize(instruments)[rows]
    neighbors = _find_neighbors(stage.X[rows][:, restriction.columns], NEIGHBOR_COUNT)
    noise = values - values.clip(values[neighbors].min(axis=1), values[neighbors].max(axis=1))
    shared = np.sum(residuals * residuals.take(neighbors[:, 0], axis=0), axis=0)
    noise *= shared < MAX_NOISE_CORRELATION * np.sum(residuals**2, axis=0)
    treatments = stage.weights[rows, None] * stage.outcomes[rows, :-1]
    scores = (noise[:, :, None] * treatments[:, None]).reshape(len(noise), -1)
    z = compute_z_statistic(scores, Clusters(None, len(scores)))
    return bool(np.any(z**2 > get_critical_value(len(z))))


def _find_neighbors(X: Array, count: int) -> Array:
    """The indices of each row's nearest other rows, on a standard scale. Ties break at random."""
    points = X / (X.std(axis=0) + TINY) + 1e-6 * make_generator(0).random(X.shape)
    return np.asarray(NearestNeighbors(n_neighbors=count).fit(points).kneighbors()[1])


def is_restriction_rejected(restricted: ControlSet, flexible: ControlSet) -> bool:
    """Hausman's test: whether the instruments' own variation predicts the restricted residual.

    The critical value is Schwarz's, `log n`. An exact function has no such variation.
    """
    stage = restricted.stage
    slopes = solve_iv(stage.treatments, stage.fitted, stage.target)
    residual = flexible.stage.residualize(stage.target - stage.treatments @ slopes)
    own_variation = flexible.stage.compute_nonzero_residuals(stage.leading_instruments)
    z = compute_z_statistic(own_variation * (stage.weights * residual)[:, None], stage.clusters)
    return bool(np.any(z**2 > np.log(len(residual))))


def _find_determining_columns(X: Array, instrument: Array, importances: Array) -> Array:
    """The fewest of the most important columns in which nearest neighbours share the instrument.

    Half the mean squared difference between neighbours estimates the variance that the columns
    leave. If no set suffices, the result is every important column.
    """
    rows = thin_rows(len(X))
    X, instrument = X[rows], instrument[rows]
    count = int(np.sum(importances > NEGLIGIBLE_SHARE * instrument.var()))
    ranked = np.argsort(-importances, kind="stable")[:count]
    for columns in (ranked[:size] for size in range(1, min(count, MAX_MODELED_COLUMNS + 1))):
        neighbors = _find_neighbors(X[:, columns], 1)[:, 0]
        if (
            np.mean((instrument - instrument[neighbors]) ** 2) / 2
            < DETERMINED_SHARE * instrument.var()
        ):
            return columns
    return ranked


def _compute_importances(controls: ControlSet, instruments: Array) -> Array:
    """By input column, the variance of the nonlinear change in each fit when it is permuted."""
    stage, coefficients = controls.stage, controls.regress(instruments)
    X = stage.X[thin_rows(len(stage.X))]
    fitted, order = (
        controls.transform(X) @ coefficients,
        make_generator(0).permutation(len(X)),
    )
    importances = np.zeros((X.shape[1], instruments.shape[1]))
    for column in np.flatnonzero(stage.exogenous):
        permuted = X.copy()
        permuted[:, column] = X[order, column]
        changes = controls.transform(permuted) @ coefficients - fitted
        line = add_constant(permuted[:, column] - X[:, column])
        importances[column] = np.var(changes - line @ np.linalg.lstsq(line, changes)[0], axis=0)
    return importances
