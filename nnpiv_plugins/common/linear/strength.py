"""The first-stage F statistic."""

import numpy as np

from nnpiv_core.plugin import MIN_ROWS, TINY, WEAK_F_THRESHOLD, Array, Game
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.column_roles import center_columns
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage


def compute_instrument_strength(stage: LinearStage) -> Array:
    """`max(F(Z), F(Z, Z^2))` for each treatment, where F is `compute_effective_f`.

    An instrument may act only nonlinearly, so the squares are tried if any statistic is below
    `WEAK_F_THRESHOLD`.
    """
    if stage.exogenous.all():
        return np.empty(0)
    statistics = compute_effective_f(stage, stage.instruments)
    if (statistics < WEAK_F_THRESHOLD).any():
        squares = center_columns(stage.Z, stage.weights, stage.excluded).to_dense() ** 2
        expanded = stage.instruments.concatenate(
            stage.partial_out(Design.from_matrix(squares, stage.weights))
        )
        statistics = np.maximum(statistics, compute_effective_f(stage, expanded))
    return statistics


def has_strong_instruments(stage: LinearStage) -> bool:
    """Whether there are treatments, and the linear instruments are strong for each."""
    return bool(
        stage.treatments.width
        and compute_effective_f(stage, stage.instruments).min() > WEAK_F_THRESHOLD
    )


def compute_effective_f(stage: LinearStage, instruments: Design) -> Array:
    """`|P d|^2 / (sum over clusters of v_c' P_cc v_c) * K / (K - p + 1)`, where `v = d - P d`.

    This is Montiel Olea and Pflueger's effective F, which is the robust Wald statistic when K is 1.
    With p treatments, d is one's 2SLS residual on the others (Sanderson and Windmeijer, 2016).
    """
    projection = stage.make_projection(instruments)
    basis = stage.treatments.whitener
    weights = stage.weights
    n, rank, clusters = len(weights), round(projection.dof), stage.jackknife_units
    conditional_dof = rank - basis.shape[1] + 1
    if conditional_dof < 1 or stage.residual_dof - rank < min(MIN_ROWS, n // 2):
        return np.zeros(len(basis))
    treatments = stage.treatments @ basis  # Orthonormal, so that collinear columns count once.
    fitted = projection.fit(treatments)
    explained = (fitted.T * weights) @ fitted
    combinations = np.linalg.solve(explained + 1e-14 * np.eye(len(explained)), basis.T)
    combinations[:, stage.treatments.get_collinear_mask()] = 0
    residuals = (treatments - fitted) @ combinations
    noise = clusters.combine_variances(
        lambda labels: weights @ (residuals * projection.compute_own_fit(residuals, labels))
    )
    noise *= compute_small_sample_factor(stage, clusters, rank)
    signal = np.sum(combinations * (explained @ combinations), axis=0)
    return signal / np.maximum(noise, 1e-12 * signal / n + TINY) * rank / conditional_dof


def compute_min_r_squared(game: Game) -> float:
    """`min |P d|^2 / |d|^2`, over the treatments d whose instruments are strong."""
    minimum = 1.0
    for name in game.inputs:
        stage = LinearStage(game.stage(name))
        if stage.treatments.width:
            treatments = stage.treatments.to_dense()
            explained = stage.weights @ (stage.fitted * treatments)
            is_strong = compute_effective_f(stage, stage.instruments) > WEAK_F_THRESHOLD
            minimum = np.min(
                explained[is_strong] / stage.treatments.sizes[is_strong], initial=minimum
            )
    return float(minimum)


def compute_small_sample_factor(stage: LinearStage, clusters: Clusters, slope_count: int) -> float:
    """`G / (G - 1) * (n - 1) / (n - k)`: fixest's factor on a robust variance.

    k leaves out the effects nested in clusters. G, n and k exclude singleton rows.
    """
    rows, effects = stage.effects.without_singletons
    clusters, n = clusters.select_rows(rows), len(effects.weights)
    effect_count = effects.count_non_nested_effects(clusters.clusterings)
    k = stage.controls.whitener.shape[1] + effect_count + slope_count
    return clusters.correction * max(n - 1, 1) / max(n - k, 1)
