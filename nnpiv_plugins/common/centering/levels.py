"""Restoring absorbed effects: the mean of those in `absorb`, and each level of a coded category."""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import TINY, Array, FittedFunction, Game, LevelEffects
from nnpiv_plugins.common.labels import cross_labels
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.effects import FixedEffects
from nnpiv_plugins.common.linear.iv import fit_linear_iv
from nnpiv_plugins.common.linear.jackknife import fit_jackknife
from nnpiv_plugins.common.linear.stage import LinearStage


def restore_effects(function: FittedFunction, stage: LinearStage, flexible: bool) -> FittedFunction:
    """Add the outcome's mean and the coded categories' effects to `function`.

    If `flexible`, the effects are shrunk, and a category may also change the treatments' slopes.
    The stage's inputs are scaled as the function's are, and its target is in the outcome's units.
    """
    X, weights, absorbed = stage.X, stage.weights, stage.moment.absorbed
    residual = stage.moment.target - function.predict_scaled(X)
    level_counts = [len(function.schema.levels[index]) for index in function.schema.coded]
    columns = np.flatnonzero(~stage.exogenous)[: MAX_MODELED_COLUMNS * flexible]
    levels = []
    for codes, level_count in zip(absorbed.T, level_counts, strict=False):
        slopes = _estimate_level_slopes(stage, codes, level_count, residual, len(columns))
        levels.append(LevelEffects(np.zeros(level_count), columns, slopes))
        residual = residual - levels[-1].predict(codes, X)

    effects = stage.effects
    fitted = effects.fit(residual) if levels else residual
    noise_variance = (
        weights @ effects.demean(residual) ** 2 / max(len(X) - effects.rank, 1) if levels else 0
    )
    for index, (codes, level_count) in enumerate(zip(absorbed.T, level_counts, strict=False)):
        row_effects = fitted[effects.level_offsets[index] + effects.factors[index]]
        level_weights = np.bincount(codes, weights, level_count)
        deviations = row_effects - np.average(row_effects, weights=weights)
        sums = np.bincount(codes, weights * deviations, level_count)
        variances = flexible * noise_variance * np.bincount(codes, weights**2, level_count)
        intercepts = _shrink_estimates(sums, level_weights, variances)
        levels[index] = replace(levels[index], intercepts=intercepts)
        residual = residual - intercepts[codes]
    intercept = function.center.intercept + float(np.average(residual, weights=weights))
    center = replace(function.center, intercept=intercept)
    return replace(function, center=center, levels=tuple(levels))


def remove_level_slopes(game: Game, n_categories: int) -> Game:
    """Subtract level-specific slopes of the first `n_categories` absorbed columns from the target.

    They would otherwise be mistaken for nonlinearity. True nonlinearity also gives each level a
    slope, which is smooth in the level's mean treatment, so that component is not subtracted. Nor
    is their linear IV fit: a level's slope is estimated from its rows' errors, which are correlated
    with the treatment. The game must be standardized and have one stage.
    """
    if not n_categories:
        return game
    stage, offset = LinearStage(game), np.zeros(len(game))
    columns = np.flatnonzero(~stage.exogenous)[:MAX_MODELED_COLUMNS]
    first_stages = fit_jackknife(stage, stage.treatments.to_dense())
    linear_fit = fit_linear_iv(stage, first_stages)
    for codes in stage.moment.absorbed.T[:n_categories]:
        residual = stage.moment.target - linear_fit.predict(stage.X) - offset
        slopes = _estimate_level_slopes(stage, codes, codes.max() + 1, residual, len(columns))
        for x, row_slopes in zip(stage.X[:, columns].T, slopes[codes].T, strict=True):
            means = x - FixedEffects(codes[:, None], stage.weights).demean(x)
            powers = np.vander(means, 4)
            weighted = powers.T * stage.weights
            # Each coefficient has the prior variance of one level's slope.
            ridge = len(x) / len(np.unique(codes)) * np.eye(4)
            smooth = powers @ np.linalg.solve(weighted @ powers + ridge, weighted @ row_slopes)
            offset += x * (row_slopes - smooth)
    offset -= fit_linear_iv(stage.with_target(offset), first_stages).predict(stage.X)
    return game.about(dict.fromkeys(game.inputs, offset))


def _estimate_level_slopes(
    stage: LinearStage, codes: Array, level_count: int, residual: Array, treatment_count: int
) -> Array:
    """Each level's deviation from the common slope, for the first `treatment_count` treatments.

    A treatment's instrument is its first stage, residualized on the other first stages. The
    instrument's strength may differ between levels, so it is estimated by level too.
    """
    weights, clusters, treatments = (
        stage.weights,
        stage.clusters.primary_labels,
        stage.treatments.to_dense(),
    )
    first_stages = fit_jackknife(stage, treatments)
    duals = np.linalg.pinv((first_stages.T * weights) @ first_stages, hermitian=True)
    cells = np.arange(len(codes)) if clusters is None else cross_labels(codes, clusters)
    level_weights = np.bincount(codes, weights)

    def estimate_by_level(
        instrument: Array, errors: Array, information: Array, squares: Array
    ) -> Array:
        scores = weights * instrument * errors
        # The errors are demeaned by level, which removes this much of the cells' score variance.
        removed = np.bincount(cells, weights * instrument / np.sqrt(level_weights[codes])) ** 2
        noise_variance = np.sum(np.bincount(cells, scores) ** 2) / (
            squares.sum() - removed.sum() + TINY
        )
        sums = np.bincount(codes, scores, level_count)
        return _shrink_estimates(sums, information, noise_variance * squares)

    slopes, residual = np.zeros((level_count, treatment_count)), stage.residualize(residual)
    for index, dual in enumerate(duals.T[:treatment_count]):
        instrument = first_stages @ dual / (dual[index] + TINY)
        squares = np.bincount(codes, weights * instrument**2, level_count)
        strength = 1 + estimate_by_level(
            instrument,
            treatments[:, index] - first_stages[:, index],
            squares,
            squares,
        )
        slopes[:, index] = estimate_by_level(instrument, residual, strength * squares, squares)
    return slopes


def _shrink_estimates(sums: Array, information: Array, variances: Array) -> Array:
    """`E[b | sums]`, where `sums ~ N(information * b, variances)` and b is normal about zero.

    The prior variance of b is estimated by the method of moments, as in James and Stein (1961).
    """
    prior_variance = max(np.sum(sums**2 - variances), 0) / (np.sum(information**2) + TINY)
    return (
        prior_variance * information * sums / (prior_variance * information**2 + variances + TINY)
    )
