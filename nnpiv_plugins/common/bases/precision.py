"""Inverse-variance row weights. Weights that depend only on Z preserve the moment condition."""

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.bases.evidence import Group
from nnpiv_plugins.common.bases.regression import BayesianRidge, scale_to_unit_rms
from nnpiv_plugins.common.bases.scales import NormalScale
from nnpiv_plugins.common.linear.column_roles import center_columns
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import ColumnScreen

# The minimum factor by which the weights must reduce the variance of a mean to justify a refit.
MIN_VARIANCE_REDUCTION = 1.15
# An approximate variance model attains most of the efficiency gain, so it uses few columns.
MAX_VARIANCE_COLUMNS = 8


def estimate_precision_weights(stage: LinearStage, residual: Array) -> Array | None:
    """`exp(-2 f(Z))`, where f predicts `log |residual|`; or None if nearly homoskedastic.

    f is a penalised sum of quadratics in the normal scores of the most predictive columns.
    """
    Z, weights = stage.Z, stage.weights
    if not residual.any() or not Z.shape[1]:
        return None
    # The offset, a typical `|residual|`, bounds the weight of any row.
    log_magnitudes = np.log(
        np.abs(residual) + np.average(np.abs(residual) ** 0.5, weights=weights) ** 2
    )
    log_magnitudes -= np.average(log_magnitudes, weights=weights)
    if Z.shape[1] > MAX_VARIANCE_COLUMNS:
        Z = Z[
            :, ColumnScreen(Z, weights).rank_columns(log_magnitudes[:, None])[:MAX_VARIANCE_COLUMNS]
        ]
    scores, k = center_columns(NormalScale.from_columns(Z).transform(Z), weights), Z.shape[1]
    linear_terms = scale_to_unit_rms(scores.to_dense(), weights).clip(-3, 3)
    features = center_columns(np.hstack([linear_terms, linear_terms**2 / 2]), weights)
    groups = [Group(np.array([index, k + index]), np.log(k)) for index in range(k)]
    fit = BayesianRidge(features, log_magnitudes[:, None], stage.clusters, len(Z) - 1).fit(groups)
    precision = np.exp(-2 * (features @ fit.weights[:, 0]))
    precision /= np.average(precision, weights=weights)
    variance_reduction = np.average(1 / precision, weights=weights)
    return precision if variance_reduction > MIN_VARIANCE_REDUCTION else None
