"""The cross-fitted pilot estimate that the score corrects."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    Array,
    Block,
    Linear,
    Predictor,
    ResolvedOracle,
    Table,
    WeightedSum,
    draw_seed,
    get_varying_mask,
    thin_rows,
)
from nnpiv_plugins.common.bases.blocks import Expansion, make_design
from nnpiv_plugins.common.cross_fitting import CrossFitting
from nnpiv_plugins.common.linear.column_roles import center_columns
from nnpiv_plugins.common.linear.controls import LinearControls
from nnpiv_plugins.common.linear.effects import FixedEffects
from nnpiv_plugins.common.sample import Sample
from nnpiv_plugins.inference.data import InferenceData, Pilot
from nnpiv_plugins.inference.estimands import Estimand
from nnpiv_plugins.inference.functionals import get_unique_targets
from nnpiv_plugins.inference.targets import Target


def cross_fit_pilot(
    estimator: Any,
    data: InferenceData,
    estimands: Sequence[Estimand],
    basis: ResolvedOracle | None,
    cross_fitting: CrossFitting,
    rng: np.random.Generator,
) -> Pilot:
    """Out-of-fold predictions, after equalizing the folds' linear parts and fixed effects.

    The score is invariant to a linear part that all rows share. One that differed by fold, or the
    effect of a level missing from a training set, would inflate the residual variance. The
    univariate curves of the intervened columns are replaced by their median over the folds, for
    robustness to one outlying fold.
    """
    game, (targets, target_indices) = data.game, get_unique_targets(estimands)
    evaluate = partial(_evaluate_fold, data.sample, targets)
    [folds] = cross_fitting.fit_folds([estimator], data.sample, evaluate, rng)
    values = {name: np.empty((cross_fitting.n_repeats, len(game))) for name in game.inputs}
    plug_ins = np.empty((cross_fitting.n_repeats, len(game), len(targets)))
    for name, X in game.inputs.items():
        fitted = np.column_stack([fold.evaluation[0][name] for fold in folds])
        blocks = []
        if name == data.last_unknown and basis is not None:
            blocks = _make_univariate_blocks(data, estimands, basis, fitted, rng)
        effects = FixedEffects(game.moments[name].absorbed, game.weights)
        centered = center_columns(X, game.weights).absorb_effects(effects)
        linear_terms = LinearControls.from_design(centered, effects)
        design = make_design(blocks, X, game.weights)
        nonlinear_terms = design.absorb_effects(effects).partial_out(linear_terms.design)
        coefficients = nonlinear_terms.regress(fitted)
        coefficients -= np.median(coefficients, axis=1, keepdims=True)
        fitted -= design @ coefficients
        deviations = fitted - fitted.mean(axis=1, keepdims=True)
        slopes = linear_terms.regress(deviations)
        deviations -= X @ slopes
        intercepts = deviations - effects.demean(deviations)
        for index, (rows, (_, plug_in), _) in enumerate(folds):
            split, intercept = index // cross_fitting.n_folds, intercepts[rows, index]
            values[name][split, rows] = fitted[rows, index] - X[rows] @ slopes[:, index] - intercept
            if name == data.last_unknown:
                line = Linear(0.0, slopes[:, index])
                curve = Expansion.from_weights(0.0, blocks, coefficients[:, index])
                deviation = WeightedSum.from_terms([(1.0, line), (1.0, curve)])
                change, ones = _apply_targets(targets, deviation, data, rows)
                plug_ins[split, rows] = plug_in - change - ones * intercept[:, None]
    return Pilot(values, plug_ins[:, :, target_indices] * data.make_functional(estimands).windows)


def _apply_targets(
    targets: Sequence[Target], function: Predictor, data: InferenceData, rows: Array
) -> Array:
    """`m(function)` and `m(1)` for each target m, on `rows`. `function` takes encoded inputs."""

    def evaluate_both(table: Table) -> Array:
        return np.array([function.predict(data.encode_inputs(table)), np.ones(len(table))])

    X = data.table.take(rows)
    return np.stack([target(evaluate_both, X) for target in targets], axis=-1)


def _make_univariate_blocks(
    data: InferenceData,
    estimands: Sequence[Estimand],
    basis: ResolvedOracle,
    fitted: Array,
    rng: np.random.Generator,
) -> list[Block]:
    """A univariate basis for each intervened column."""
    rows = thin_rows(len(fitted), LARGE_SUBSAMPLE)
    X, weights = data.game.inputs[data.last_unknown][rows], data.game.weights[rows]
    screening_target, blocks = fitted[rows].mean(axis=1, keepdims=True), []
    for column in np.argwhere(data.get_intervened_mask(estimands) & get_varying_mask(X)):
        make_blocks = basis.oracle.bind_basis(X[:, column], weights, np.ones(1, bool))
        blocks += [block.reading(column) for block in make_blocks(screening_target, draw_seed(rng))]
    return blocks


def _evaluate_fold(
    sample: Sample, targets: Sequence[Target], fitted: Any, held_out: Array
) -> tuple[dict[str, Array], Array]:
    """Each unknown on all rows, and each m on the held-out ones."""
    X = sample.get_inputs(list(sample.problem.inputs)[-1]).take(held_out)
    plug_ins = [
        target(lambda table: fitted.predict(table.to_array_if_unnamed()), X) for target in targets
    ]
    return sample.predict_unknowns(fitted), np.column_stack(plug_ins)
