"""Carrying the selected controls into a game, through its instruments.

For a function m of the covariates X, the instruments `(V - m(X), X)` give the same moment
conditions as `(V, X)`. With V's fit on the controls as m, linear IV on them uses those controls.
"""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import Array, Game, Predictor, WeightedSum
from nnpiv_plugins.common.bases.blocks import Expansion, make_design
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.linear.iv import fit_linear_iv, solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.stages import iter_stages


def control_instruments(
    game: Game, selector: ControlSelector
) -> tuple[Game, dict[str, ControlSet]]:
    """The game without the instruments' fits on the nonlinear controls, and those controls."""
    controls: dict[str, ControlSet] = {}
    moments = dict(game.moments)

    def evaluate(name: str) -> Array:
        stage = controls[name].stage
        return fit_linear_iv(stage, stage.fitted).predict(game.inputs[name])

    for name, stage_game, _ in iter_stages(game, evaluate):
        linear = LinearStage(stage_game)
        if linear.exogenous.all():  # A regression has no instrument to confound.
            controls[name] = ControlSet(linear, linear)
            continue
        found = controls[name] = selector.select_controls(linear)
        if found.is_confounded or found.restriction:
            Z, moment = moments[name].instruments.copy(), moments[name]
            fitted = linear.instruments.to_dense() - found.stage.instruments.to_dense()
            Z[np.ix_(moment.share > 0, linear.excluded)] -= fitted
            moments[name] = replace(moment, instruments=Z)
    return replace(game, moments=moments), controls


def fit_smooth_controls(controls: ControlSet, target: Array) -> Predictor:
    """The IV fit's terms in the covariates that determine an instrument."""
    if not controls.smooth_blocks:
        return WeightedSum()
    linear, stage = controls.linear, controls.stage
    slopes = solve_iv(stage.treatments, stage.fitted, stage.residualize(target))
    terms = linear.partial_out(make_design(controls.smooth_blocks, linear.X, linear.weights))
    weights = terms.regress(target - linear.X[:, ~linear.exogenous] @ slopes)
    return Expansion.from_weights(0.0, controls.smooth_blocks, weights)
