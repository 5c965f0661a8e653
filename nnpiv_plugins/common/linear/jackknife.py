"""Jackknife first stages, which leave out each row's cluster (Angrist, Imbens and Krueger)."""

import numpy as np
from scipy.special import log_ndtr

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.smoothers import CategorySmoother, Smoother
from nnpiv_plugins.common.linear.stage import LinearStage


def compute_jackknife_correction(
    stage: LinearStage,
    smoother: Smoother | CategorySmoother,
    columns: Array,
    excess_dof: float,
    units: Clusters | None = None,
) -> Array:
    """`(excess_dof / K) blockdiag(S) D / (1 - L / n)`, for K instruments and L controls.

    The median bias of 2SLS grows with the overidentifying instruments, so only their fraction of
    a unit's contribution to its own fit is removed. The controls shrink that by `1 - L / n`.
    """
    if excess_dof < 1e-6:
        return np.zeros_like(columns)
    units = units or stage.jackknife_units
    control_count = stage.count_controls(
        units.clusterings[:1] if isinstance(smoother, Smoother) else []
    )
    shrinkage = max(len(columns) - control_count, 1) / len(columns)
    own_fit = smoother.compute_own_fit(columns, units.primary_labels)
    return own_fit * (excess_dof / smoother.dof / shrinkage)


def fit_jackknife(stage: LinearStage, treatments: Array, units: Clusters | None = None) -> Array:
    """`P D`, less the correction for the `K - p` overidentifying instruments of p treatments.

    Where the remaining signal `D' P D` is within its standard error, the correction is reduced so
    that the signal equals its posterior mean, given that it is positive.
    """
    projection = stage.projection
    fitted, excess_dof = projection.fit(treatments), projection.dof - treatments.shape[1]
    if excess_dof < 1e-6:
        return fitted
    correction = compute_jackknife_correction(stage, projection, treatments, excess_dof, units)
    signal, removed = (stage.weights @ (part * treatments) for part in (fitted, correction))
    std_error = np.abs(removed) * np.sqrt(2 / excess_dof) + TINY
    z = np.clip((signal - removed) / std_error, -30, 30)
    restored = std_error * np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
    return fitted - correction * (1 - restored / np.maximum(removed, restored + TINY))
