"""Standardizing and centring a problem, and reversing both in the solution."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnpiv_core.plugin import (
    Array,
    FittedFunction,
    Game,
    GameEstimator,
    Predictor,
    Problem,
    Scaler,
    Schema,
    Values,
    WeightedSum,
    compute_mean_and_std,
    is_auto,
)
from nnpiv_plugins.common.centering.center import Curves, compress_instruments, fit_centers
from nnpiv_plugins.common.centering.controlled_instruments import control_instruments
from nnpiv_plugins.common.centering.covariate_shrinkage import (
    is_high_dimensional,
    shrink_covariate_slopes,
)
from nnpiv_plugins.common.centering.levels import restore_effects
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.fixed_critic import estimate_violation_probability
from nnpiv_plugins.common.linalg import compute_column_moments, compute_gram
from nnpiv_plugins.common.linear.effects import make_demeaner
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.reporting import ProposalWeight
from nnpiv_plugins.common.sample_checks import list_tabular_unknowns
from nnpiv_plugins.common.stages import iter_stages


@dataclass(frozen=True)
class Reduction:
    """The standardized problem that remains after subtracting the centres.

    Attributes:
        game: Its unknowns are the departures from the centres, divided by `units`.
        functions: The fitted functions, with zero departures.
        units: Each unknown's scale.
        residual_stds: The standard deviation of each centre's residual, divided by `units`.
        scaled: The game on scaled columns, in the outcome's units.
        is_high_dimensional: Whether the centres are linear in so many columns that they overfit.
        controls: Each unknown's controls, if they were selected.
        proposal_weights: The weights of the curves proposed for each centre.
    """

    game: Game
    functions: dict[str, FittedFunction]
    units: dict[str, float]
    residual_stds: dict[str, float]
    scaled: Game
    is_high_dimensional: bool
    controls: dict[str, ControlSet]
    proposal_weights: dict[str, list[ProposalWeight]]

    def shrink_departures(self) -> Reduction:
        """Scale the departures by the probability that the centres violate a moment condition.

        A game with no stopping rule would otherwise add noise to a centre that is already right.
        """
        probability = estimate_violation_probability(self.game)
        functions = {
            name: replace(function, unit=probability * function.unit)
            for name, function in self.functions.items()
        }
        return replace(self, functions=functions)

    def restore(
        self, departures: Mapping[str, Predictor], flexible: bool = True
    ) -> dict[str, FittedFunction]:
        """The fitted functions. Unless `flexible`, a coded category acts just as its dummies do."""
        functions = {
            name: replace(function, departure=departures[name])
            for name, function in self.functions.items()
        }
        game = self.scaled
        if not self.is_high_dimensional and all(
            moment.absorbed is None for moment in game.moments.values()
        ):
            return functions

        def evaluate(name: str) -> Array:
            return functions[name].predict_scaled(game.inputs[name], game.moments[name].absorbed)

        for name, stage_game, _ in iter_stages(game, evaluate):
            stage = LinearStage(stage_game)
            if self.is_high_dimensional:
                functions[name] = shrink_covariate_slopes(functions[name], stage)
            if stage.moment.absorbed is not None:
                functions[name] = restore_effects(functions[name], stage, flexible)
        return functions


def reduce(
    problem: Problem,
    center: str | None,
    *,
    standardize: bool,
    prune: bool,
    curves: Mapping[str, Curves] = frozendict(),
    selector: ControlSelector | None = None,
) -> Reduction:
    """Centre a problem.

    Args:
        problem: The validated data.
        center: `"linear"`, `"mean"` or None.
        standardize: Whether to scale the columns and the centre's residual to unit variance.
        prune: Whether to drop constant and duplicate columns, and to substitute first stages for
            many instruments. Users' own models expect all the columns.
        curves: By unknown, what fits the nonlinear terms to add to a linear centre.
        selector: Chooses nonlinear controls for a linear centre's slopes.
    """
    game, scalers = scale_columns(problem, standardize=standardize, prune=prune)
    has_images = len(list_tabular_unknowns(problem)) < len(problem.inputs)
    jackknifed = compress_instruments(game) if center == "linear" and not has_images else game
    controls: dict[str, ControlSet] = {}
    if selector is not None and center == "linear" and not has_images:
        jackknifed, controls = control_instruments(jackknifed, selector)
    centers = fit_centers(jackknifed, center, curves, controls)
    if prune and center == "linear":
        game = jackknifed
    values = {name: fit.values for name, fit in centers.items()}
    residual_stds = _compute_residual_stds(game, values)
    units = (
        _choose_units(game, residual_stds, center) if standardize else dict.fromkeys(scalers, 1.0)
    )
    functions = {
        # If the outcome is constant the centre is exact, so the departure is scaled by zero.
        name: FittedFunction(
            problem.inputs[name],
            scalers[name],
            centers[name].line,
            units[name] if residual_stds[name] or center is None else 0.0,
            WeightedSum(),
            curve=centers[name].curve,
        )
        for name in scalers
    }
    residual_stds = {name: std / units[name] for name, std in residual_stds.items()}
    needs_shrinkage = center == "linear" and not has_images and is_high_dimensional(game)
    reduced = _rescale_game(game.about(values), units)
    weights = {name: fit.proposal_weights for name, fit in centers.items()}
    return Reduction(
        reduced, functions, units, residual_stds, game, needs_shrinkage, controls, weights
    )


def scale_columns(
    problem: Problem, *, standardize: bool, prune: bool
) -> tuple[Game, dict[str, Scaler]]:
    """The game on scaled inputs and instruments, and each unknown's scaler."""
    game, scalers, moments = problem.game, {}, {}
    for name, moment in game.moments.items():
        X, Z = game.inputs[name], moment.instruments
        scalers[name] = fit_scaler(X, game.weights, problem.inputs[name], standardize, prune)
        moment_weights = game.weights * moment.share
        scaler = fit_scaler(Z, moment_weights, problem.instruments[name], standardize, prune)
        moments[name] = replace(moment, instruments=scaler.transform(Z))
    inputs = {name: scalers[name].transform(X) for name, X in game.inputs.items()}
    return replace(game, inputs=inputs, moments=moments), scalers


def fit_scaler(X: Array, weights: Array, schema: Schema, standardize: bool, prune: bool) -> Scaler:
    width = X.shape[1]
    if not standardize:
        return Scaler(np.arange(width), np.zeros(width), np.ones(width))
    means, stds = compute_column_moments(X, weights)
    if schema.image_shape:  # A common scale preserves the pixels' relative values.
        std = float(np.sqrt(np.mean(stds**2) + means.var()))
        return Scaler(np.arange(width), np.full(width, means.mean()), np.full(width, std or 1.0))
    is_varying = stds > 1e-13 * np.abs(means)
    scales = np.where(is_varying, stds, np.maximum(np.abs(means), 1.0))
    columns = (
        _drop_duplicate_columns(X, weights, np.flatnonzero(is_varying), means, scales)
        if prune
        else np.arange(width)
    )
    columns = columns if len(columns) else np.arange(min(width, 1))
    offsets = np.where(is_varying, means, X[weights.argmax()])
    return Scaler(columns, offsets[columns], scales[columns])


def _drop_duplicate_columns(
    X: Array, weights: Array, columns: Array, means: Array, scales: Array
) -> Array:
    """`columns` without affine copies of earlier ones. A subsample selects the candidates."""
    sample = (X[:: len(X) // 64 + 1, columns] - means[columns]) / scales[columns]
    squares = np.sum(sample**2, axis=0)
    is_similar = squares + squares[:, None] - 2 * np.abs(sample.T @ sample) < 1e-6
    candidates = columns[is_similar.sum(axis=0) > 1]
    correlations = compute_gram(
        lambda rows: (X[rows, candidates] - means[candidates]) / scales[candidates],
        weights,
        len(candidates),
    )
    is_duplicate = np.triu(np.abs(correlations) > 1 - 1e-12, 1).any(axis=0)
    return np.setdiff1d(columns, candidates[is_duplicate])


def _compute_residual_stds(game: Game, centers: Values) -> dict[str, float]:
    """Each centre's residual standard deviation. That of h is at least `rms(W)` times g's."""
    residual_stds: dict[str, float] = {}
    for name, moment in game.moments.items():
        weights = game.weights * moment.share
        target = make_demeaner(game, name)(moment.residual(centers))
        residual_std = compute_mean_and_std(target, weights)[1]
        inherited = [
            std * np.sqrt(np.mean(weights * moment.coefficients[earlier] ** 2))
            for earlier, std in residual_stds.items()
        ]
        residual_stds[name] = float(max([residual_std, *inherited]))
    return residual_stds


def _choose_units(
    game: Game, residual_stds: dict[str, float], center: str | None
) -> dict[str, float]:
    """`residual_stds`, so that the moments have equal scale. With no centre, g's is `rms(Y)`."""
    first_name, moment = next(iter(game.moments.items()))
    target_rms = float(np.sqrt(game.mean(moment.share * moment.target**2)))
    unit = (target_rms if center is None else residual_stds[first_name]) or target_rms or 1.0
    return {
        name: unit * (std / (residual_stds[first_name] or unit) or 1.0)
        for name, std in residual_stds.items()
    }


def _rescale_game(game: Game, units: dict[str, float]) -> Game:
    moments = {
        name: replace(
            moment,
            target=moment.target / units[name],
            coefficients={
                unknown: coefficient * (units[unknown] / units[name])
                for unknown, coefficient in moment.coefficients.items()
            },
        )
        for name, moment in game.moments.items()
    }
    return replace(game, moments=moments)


def make_center_selector(estimator: Any, rng: np.random.Generator) -> ControlSelector | None:
    """The selector of the default centre's controls. It leaves the state of `rng` unchanged."""
    if not is_auto(estimator.center) or estimator._is_linear():
        return None
    candidates = GameEstimator._get_candidates(estimator)
    return ControlSelector(candidates, copy.deepcopy(rng), is_pilot=estimator._is_pilot)
