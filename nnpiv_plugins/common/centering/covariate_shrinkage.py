"""Shrinkage of a linear centre's covariate slopes in high dimensions."""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import FittedFunction, Game, Linear
from nnpiv_plugins.common.bases.evidence import Group
from nnpiv_plugins.common.bases.regression import BayesianRidge
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import ColumnScreen

# At this many rows per covariate, least squares adds 10% of the noise variance to the error.
ROWS_PER_COVARIATE = 10
# The smallest number of slopes from which a common prior variance is estimated.
MIN_COVARIATES = 10


def is_high_dimensional(game: Game) -> bool:
    width = max(X.shape[1] for X in game.inputs.values())
    return width > max(len(game) / ROWS_PER_COVARIATE, MIN_COVARIATES)


def shrink_covariate_slopes(function: FittedFunction, stage: LinearStage) -> FittedFunction:
    """Replace the covariates' slopes by an empirical-Bayes ridge fit to the partial residual.

    The treatments' slopes were estimated with all controls, and do not change. The stage's inputs
    are scaled as the function's are, and its target is in the outcome's units.
    """
    covariates, controls, covariate_count = stage.exogenous, stage.controls, stage.controls.width
    if covariate_count < MIN_COVARIATES:
        return function
    slopes = function.center.slopes.copy()
    partial_residual = (
        stage.moment.target - function.predict_scaled(stage.X) + stage.X @ (slopes * covariates)
    )
    demeaned = stage.effects.demean(partial_residual)
    n_rows = len(demeaned) - stage.effects.rank
    regression = BayesianRidge(controls, demeaned[:, None], stage.clusters, n_rows)
    # All slopes share one prior variance, and the most predictive may each have a separate one.
    ranked = ColumnScreen(controls.to_dense(), stage.weights).rank_columns(demeaned[:, None])
    groups = [Group(np.arange(covariate_count))]
    groups += [
        Group(index, np.log(covariate_count)) for index in ranked[: 2 * MIN_COVARIATES, None]
    ]
    slopes[covariates] = stage.covariates.to_covariate_slopes(
        regression.solve(groups).weights[:, 0]
    )
    intercept = np.average(
        partial_residual - stage.X @ (slopes * covariates), weights=stage.weights
    )
    return replace(function, center=Linear(function.center.intercept + float(intercept), slopes))
