"""Bayesian ridge regression with clustered, heteroskedastic errors."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import vstack

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.bases.evidence import Group, Posterior, compute_posterior, tune_variances
from nnpiv_plugins.common.labels import make_indicator_matrix
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.screening import get_critical_value


class BayesianRidge:
    """`(G'WG + diag(1 / tau))^-1 G'Wy`, with the prior variances tau from `tune_variances`.

    Args:
        features: G, with all unpenalised regressors partialled out.
        targets: y, one target per column.
        clusters: The rows' clusters.
        residual_dof: The degrees of freedom for estimating the noise variance.
    """

    def __init__(
        self, features: Design, targets: Array, clusters: Clusters, residual_dof: float
    ) -> None:
        self.features, self.targets = features.materialize(), targets
        self.clusters, self.residual_dof = clusters, residual_dof
        gram, is_independent = features.gram, ~features.get_collinear_mask()
        cross = features.compute_cross_products(targets) * is_independent[:, None]
        target_gram = (targets.T * features.weights) @ targets
        gram = gram * np.outer(is_independent, is_independent)
        self.moments = np.block([[gram, cross], [cross.T, target_gram]])

    def estimate_design_effects(self, groups: Sequence[Group], residuals: Array) -> None:
        set_design_effects(groups, self.features, residuals, self.clusters, self.features.squares)

    def compute_residuals(self, fit: Posterior) -> Array:
        return self.targets - self.features @ fit.weights

    def solve(self, groups: Sequence[Group], fixed_variances: Array | None = None) -> Posterior:
        fixed_variances = (
            np.zeros(self.features.width) if fixed_variances is None else fixed_variances
        )
        return compute_posterior(
            self.moments, tune_variances(self.moments, groups, fixed_variances, self.residual_dof)
        )

    def fit(self, groups: Sequence[Group]) -> Posterior:
        """Solve with design effects estimated from the targets, which is conservative."""
        self.estimate_design_effects(groups, self.targets)
        return self.solve(groups)


def set_design_effects(
    groups: Sequence[Group],
    features: Design,
    residuals: Array,
    clusters: Clusters,
    classical_variances: Array,
) -> None:
    """Set each group's `design_effect` to `max(V_robust / V_classical, 1)` of its scores."""
    if not groups:
        return
    robust_variances = compute_score_variances(
        features, scale_to_unit_rms(residuals, features.weights), clusters
    )
    for group in groups:
        ratios = robust_variances[group.indices].sum(axis=0) / (
            classical_variances[group.indices].sum() + TINY
        )
        group.design_effect = max(float(ratios.max()), 1.0)


def compute_score_variances(features: Design, residuals: Array, clusters: Clusters) -> Array:
    """`sum over clusters of (sum of w x e)^2`, by feature x and by column e of `residuals`."""
    weighted = features.weights[:, None] * residuals

    def compute_one_way_variances(labels: Array | None) -> Array:
        if labels is None:
            return np.asarray(sum((chunk**2).T @ weighted[rows] ** 2 for rows, chunk in features))
        stacked = vstack(
            [make_indicator_matrix(labels, column) for column in weighted.T], format="csc"
        )
        sums = np.split(features.left_multiply(stacked), weighted.shape[1])
        return np.column_stack(
            [len(cluster_sums) * cluster_sums.var(axis=0, ddof=1) for cluster_sums in sums]
        )

    return clusters.combine_variances(compute_one_way_variances)


def find_insignificant_slopes(slopes: Array, variances: Array, test_count: int = 1) -> Array:
    """The indices of the insignificant slopes, if there are at least 3, as James-Stein requires."""
    indices = np.flatnonzero(slopes**2 < get_critical_value(test_count) * variances)
    return indices if len(indices) >= 3 else indices[:0]


def scale_to_unit_rms(columns: Array, weights: Array) -> Array:
    """Divide each column by its weighted root mean square."""
    return columns / (np.sqrt(weights @ columns**2 / len(weights)) + TINY)
