"""Each treatment's mean slope under a fit, beside its slope under 2SLS and OLS."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnpiv_core.plugin import Array, FittedFunction, Game, Linear, Problem
from nnpiv_plugins.common.linear.differences import FiniteDifferences
from nnpiv_plugins.common.linear.iv import fit_linear_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.stages import iter_stages

MAX_TREATMENTS = 10


class Slopes(NamedTuple):
    """A treatment's effect per unit. A linear method's slope is NaN if it is not identified."""

    mean: float
    tsls: float
    ols: float


def compare_slopes(
    problem: Problem, stages: dict[str, LinearStage], functions: dict[str, FittedFunction]
) -> dict[str, dict[Any, Slopes]]:
    """The `Slopes` of each treatment, by argument and column."""
    slopes = {}
    for name, lines in fit_tsls_and_ols(problem.game, stages).items():
        stage, schema = stages[name], problem.inputs[name]
        treatments, labels = np.flatnonzero(~stage.exogenous), schema.get_feature_names()
        columns = treatments[:MAX_TREATMENTS]
        means = _compute_mean_slopes(functions[name], stage, columns)
        tsls, ols = (line.slopes.copy() for line in lines)
        collinear = treatments[stage.treatments.get_collinear_mask()]
        tsls[collinear] = ols[collinear] = np.nan
        slopes[schema.argument] = {
            labels[index]: Slopes(float(mean), float(tsls[index]), float(ols[index]))
            for index, mean in zip(columns, means, strict=True)
        }
    return slopes


def fit_tsls_and_ols(game: Game, stages: dict[str, LinearStage]) -> dict[str, list[Linear]]:
    """Each unknown's 2SLS and OLS lines. With too few instruments, 2SLS is NaN."""
    tsls = _fit_lines(game, stages, lambda stage: stage.fitted)
    ols = _fit_lines(game, stages, lambda stage: stage.treatments.to_dense())
    for name, line in tsls.items():
        if round(stages[name].projection.dof) < stages[name].treatments.whitener.shape[1]:
            tsls[name] = Linear(np.nan, np.full_like(line.slopes, np.nan))
    return {name: [tsls[name], ols[name]] for name in tsls}


def _fit_lines(
    game: Game, stages: dict[str, LinearStage], get_first_stages: Callable[[LinearStage], Array]
) -> dict[str, Linear]:
    """A linear h is fitted to the same method's linear g."""
    lines: dict[str, Linear] = {}
    stages = dict(stages)

    def evaluate(name: str) -> Array:
        return _add_level_effects(game, name, stages[name], lines[name].predict(game.inputs[name]))

    for name, stage_game, _ in iter_stages(game, evaluate):
        if name not in stages:
            break
        if lines:
            stages[name] = stages[name].with_target(stage_game.moments[name].target)
        lines[name] = fit_linear_iv(stages[name], get_first_stages(stages[name]))
    return lines


def _add_level_effects(game: Game, name: str, stage: LinearStage, values: Array) -> Array:
    """A line's values on all the rows, plus the effects of its coded categories."""
    moment, effects = game.moments[name], stage.effects
    if moment.absorbed is None:
        return values
    fitted = effects.fit(stage.moment.target - values[moment.share > 0])
    for codes, start in zip(moment.absorbed.T, effects.level_offsets, strict=False):
        observed = np.unique(codes[moment.share > 0])
        level_indices = np.searchsorted(observed, codes).clip(max=len(observed) - 1)
        values = values + fitted[start + level_indices]
    return values


def _compute_mean_slopes(function: FittedFunction, stage: LinearStage, columns: Array) -> Array:
    if not len(columns):
        return np.empty(0)
    differences = FiniteDifferences(stage.X, stage.weights, columns)
    codes = None if stage.moment.absorbed is None else stage.moment.absorbed[differences.rows]
    values = function.predict_scaled(function.scaler.transform(differences.points), codes)
    return differences.compute_mean_slopes(values)
