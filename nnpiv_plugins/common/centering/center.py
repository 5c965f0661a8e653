"""The centre: the function that the penalty shrinks towards, or that the bound is relative to."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nnpiv_core.plugin import (
    TINY,
    Array,
    Game,
    Linear,
    WeightedSum,
    check_choice,
    compute_mean_and_std,
)
from nnpiv_plugins.common.centering.controlled_instruments import fit_smooth_controls
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.folds import deal_folds
from nnpiv_plugins.common.linalg import count_effective_rows
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.iv import fit_linear_iv
from nnpiv_plugins.common.linear.jackknife import compute_jackknife_correction, fit_jackknife
from nnpiv_plugins.common.linear.linear_game import add_constant
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.reporting import ProposalWeight
from nnpiv_plugins.common.stages import iter_stages

CENTERS = ("auto", "linear", "mean", None)
Curves = Callable[[Game, bool, Array], tuple[WeightedSum, list[ProposalWeight]]]
"""Fits the nonlinear part of a one-stage game's centre, given whether it is the last stage, and a
mask of the columns that it may read. The proposals' weights follow."""

# In units of 1/n. It keeps the linear centre finite when an instrument acts only nonlinearly.
RIDGE = 0.5
# A bias of this many standard errors adds under 10% to the mean squared error.
MAX_RELATIVE_BIAS = 0.3
# Leave-one-out means within a category would reveal each row's own treatment to a tree.
N_FOLDS = 10


def make_center_terms(X: Array, kind: str | None) -> Array:
    """The basis of a centre of this `kind`."""
    if kind == "linear":
        return np.asfortranarray(add_constant(X))  # Spans are accessed by column.
    return np.ones((len(X), int(kind == "mean")))


class Center(NamedTuple):
    """A linear part, a nonlinear part, their sum on the game's rows, and the proposals' weights."""

    line: Linear
    curve: WeightedSum
    values: Array
    proposal_weights: list[ProposalWeight]


def fit_centers(
    game: Game,
    kind: str | None,
    curves: Mapping[str, Curves] = frozendict(),
    controls: Mapping[str, ControlSet] = frozendict(),
) -> dict[str, Center]:
    """Fit each unknown's centre to its moment in turn, under any restriction of `controls`."""
    centers: dict[str, Center] = {}
    for name, stage, is_last in iter_stages(game, lambda name: centers[name].values):
        X, terms = game.inputs[name], []
        column_mask, remaining = np.ones(X.shape[1], dtype=bool), stage
        if name in controls and (restriction := controls[name].restriction):
            terms.append(fit_smooth_controls(controls[name], stage.moments[name].target))
            remaining = stage.about({name: terms[0].predict(stage.inputs[name])})
            column_mask = ~restriction.columns
        proposal_weights: list[ProposalWeight] = []
        if name in curves:
            term, proposal_weights = curves[name](remaining, is_last, column_mask)
            terms.append(term)
        curve = WeightedSum.from_terms((1.0, term) for term in terms).merge_terms()
        values = curve.predict(X)
        line = _fit_linear_center(
            stage.about({name: values[game.moments[name].share > 0]}), name, kind
        )
        centers[name] = Center(line, curve, values + line.predict(X), proposal_weights)
    return centers


def compress_instruments(game: Game) -> Game:
    """Replace many instruments by the treatments' jackknife first stages.

    Linear IV on those columns is jackknife IV, and a critic cannot overfit the overidentifying
    instruments.
    """
    moments = dict(game.moments)
    for name, moment in game.moments.items():
        if moment.categories is None and moment.instruments.shape[1] <= 1:
            continue
        stage = LinearStage(game.stage(name))
        if not (
            stage.treatments.width
            and (moment.categories is not None or _has_many_instrument_bias(stage))
        ):
            continue
        first_stages = np.zeros((len(game), stage.treatments.width))
        units = stage.jackknife_units.primary_labels
        units = np.arange(len(stage.X)) if units is None else units
        folds = deal_folds(units, N_FOLDS, np.random.default_rng(0))
        fitted = fit_jackknife(
            stage, stage.treatments.to_dense(), Clusters(folds[:, None], len(folds))
        )
        first_stages[moment.share > 0] = fitted / (fitted.std(axis=0) + 1e-12)
        is_just_identified = stage.instruments.width <= stage.treatments.width
        retained = moment.instruments[:, ~stage.excluded | is_just_identified]
        moments[name] = replace(
            moment, instruments=np.hstack([retained, first_stages]), categories=None
        )
    return replace(game, moments=moments)


def _has_many_instrument_bias(stage: LinearStage) -> bool:
    """`(K - p) sqrt((1 - R^2) / (n R^2)) > MAX_RELATIVE_BIAS`: Nagar's bias in standard errors."""
    if stage.instruments.width <= stage.treatments.width:
        return False
    treatments = stage.treatments.to_dense()
    excess_dof = stage.projection.dof - stage.treatments.width
    correction = compute_jackknife_correction(stage, stage.projection, treatments, excess_dof)
    removed = stage.weights @ (correction * treatments)
    explained = stage.weights @ (stage.fitted * treatments)
    unexplained = 1 - explained / (stage.treatments.squares + TINY)
    return bool(np.any(excess_dof * removed * unexplained > MAX_RELATIVE_BIAS**2 * explained))


def _fit_linear_center(game: Game, name: str, kind: str | None) -> Linear:
    mean, std = compute_mean_and_std(game.moments[name].target, game.weights)
    if kind != "linear" or not std:
        return Linear(mean if kind else 0.0, np.zeros(game.inputs[name].shape[1]))
    stage, n = LinearStage(game), count_effective_rows(game.weights)
    # Near 1, unless the treatments are nearly as many as the rows.
    inflation = 1 + max(stage.treatments.width - 1, 0) ** 2 / n
    return fit_linear_iv(stage, stage.fitted, RIDGE * inflation / n)


def resolve_center(center: Any, may_be_constrained: bool) -> str | None:
    """Resolve `"auto"` to `"linear"`, or `"mean"` if a learner may be constrained."""
    check_choice("center", center, CENTERS)
    if center == "auto":
        return "mean" if may_be_constrained else "linear"
    return center
