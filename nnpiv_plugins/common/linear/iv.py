"""The linear IV solve, given one first stage for each treatment."""

import numpy as np

from nnpiv_core.plugin import TINY, Array, Linear
from nnpiv_plugins.common.linalg import RANK_TOLERANCE
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage


def invert_iv_moments(treatments: Design, first_stages: Array, ridge: float = 0.0) -> Array:
    """`(D' F + ridge D' D)^+`, for treatments D and their first stages F.

    With `F = P D`, the ridge shrinks a slope by `R^2 / (R^2 + ridge)`.
    """
    whitener = treatments.whitener
    moments = whitener.T @ treatments.compute_cross_products(first_stages) @ whitener
    U, singular_values, Vt = np.linalg.svd(moments)
    inverse = (singular_values > RANK_TOLERANCE) / (singular_values + ridge + TINY)
    return np.asarray(whitener @ (Vt.T * inverse) @ U.T @ whitener.T)


def solve_iv(treatments: Design, first_stages: Array, target: Array, ridge: float = 0.0) -> Array:
    """`(F' D + ridge D' D)^+ F' y`. D and y must be residualized on the controls."""
    scores = (treatments.weights * target) @ first_stages
    return np.asarray(scores @ invert_iv_moments(treatments, first_stages, ridge))


def fit_linear_iv(
    stage: LinearStage, first_stages: Array, ridge: float = 0.0, offset: Array | float = 0.0
) -> Linear:
    """The treatments' IV slopes, with the least-squares intercept and covariates' slopes.

    The residualized `offset` is added to the target of the IV slopes alone.
    """
    slopes, target = np.zeros(stage.X.shape[1]), stage.moment.target
    slopes[~stage.exogenous] = solve_iv(
        stage.treatments, first_stages, stage.target + offset, ridge
    )
    slopes[stage.exogenous] = stage.covariates.regress(target - stage.X @ slopes)
    return Linear(float(np.average(target - stage.X @ slopes, weights=stage.weights)), slopes)
