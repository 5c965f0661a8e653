"""Small-sample corrections to a variance and its degrees of freedom."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.linear.balance import Balance
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.linear.strength import compute_small_sample_factor
from nnpiv_plugins.inference.estimands import Estimand


def compute_inflation(stage: LinearStage) -> float:
    """`sqrt((n - 1) / (n - k))` for k fitted terms. `Clusters` applies `G / (G - 1)` itself."""
    slope_count = stage.treatments.whitener.shape[1]
    correction = compute_small_sample_factor(stage, stage.clusters, slope_count)
    return float(np.sqrt(correction / stage.clusters.correction))


def _count_cluster_level_terms(balance: Balance, labels: Array) -> float:
    """`sum |P F_c|^2 / sum s_c |F_c|^2`, for a first stage F_c on cluster c, of weight share s_c.

    P projects on the effects and controls, so the numerator is the variance that they remove from
    the clusters' scores. The denominator is what one cluster-level term removes. Among several
    factors only the largest counts, which gives a lower bound. First stages are averaged.
    """
    stage, total = balance.stage, 0.0
    rows, effects = stage.effects.without_singletons
    shares = np.bincount(labels[rows], effects.weights, labels.max() + 1) / effects.weights.sum()
    for first_stage in balance.first_stages.T:
        weighted = stage.weights * first_stage
        effect_squares = max(
            csr_array((weighted, (labels, factor))).power(2).sum(axis=0)
            @ (1 / np.bincount(factor, stage.weights))
            for factor in stage.effects.factors
        )
        control_sums = stage.controls.sum_by_label(labels, weighted) @ stage.controls.whitener
        term_squares = shares[labels] @ (weighted * first_stage) + TINY
        total += (effect_squares + np.sum(control_sums**2)) / term_squares
    return total / max(balance.first_stages.shape[1], 1)


def compute_dof_and_shrinkage(balance: Balance) -> tuple[float, float]:
    """`G - 1 - c` and `(G - 1) / (G - 1 - c)`, for G clusters and `c + 1` cluster-level terms.

    The shrinkage excludes the part that `compute_inflation` corrects.
    """
    stage = balance.stage
    if (labels := stage.clusters.primary_labels) is None:
        return max(stage.residual_dof - stage.treatments.whitener.shape[1], 1), 1.0
    clusters = stage.clusters.select_rows(stage.effects.without_singletons[0])
    total_dof = max(int(clusters.clusterings[0].max()), 1)
    used_dof = _count_cluster_level_terms(balance, labels)
    if round(used_dof) >= total_dof:
        raise ValueError(
            f"groups has {total_dof + 1} clusters, and the intercept, covariates and absorbed "
            f"effects use {round(used_dof)} of their {total_dof} degrees of freedom, so no "
            "variance can be estimated. Use more clusters, or fewer covariates or columns of "
            "absorb."
        )
    residual_dof = total_dof - max(used_dof - 1, 0)
    shrinkage = total_dof / residual_dof / compute_inflation(stage) ** 2
    return min(residual_dof, max(clusters.count - 1, 1)), max(shrinkage, 1.0)


def compute_event_sizes(stage: LinearStage, q: Array, residual: Array) -> Array:
    """`sum |q| e^3 / sum |q| e^2` for each column of q: the size of the events in the residual e.

    The rows of a cluster on which q has one sign count as one, with their total residual. If the
    outcome is constant where q has the sign of its largest entry, as in an arm with no events, e is
    each row's deviation from that constant, with equal weights.
    """
    outcome, labels, sizes = stage.moment.target, stage.clusters.primary_labels, []
    for column in q.T:
        weights, errors = stage.weights * np.abs(column), residual
        index = weights.argmax()
        is_event = (outcome != outcome[index]) & (column * column[index] > 0)
        if weights @ is_event < weights[index] / 2:
            weights, errors = stage.weights, outcome - outcome[index]
        if labels is not None:
            cells = 2 * labels + (column > 0)
            sums, totals, squares = (np.bincount(cells, weights * x) for x in (errors, 1, weights))
            weights = squares / (totals + TINY)
            errors = sums / (weights + TINY)
        variances = weights * errors**2
        sizes.append(variances @ errors / (variances.sum() + TINY))
    return np.array(sizes)


def cap_dof_by_window(dof: float | Array, estimands: Sequence[Estimand]) -> Array:
    """For each estimand, the smaller of `dof` and its window's degrees of freedom."""
    windows = [estimand.window for estimand in estimands]
    return np.minimum(dof, [window.dof if window else np.inf for window in windows])
