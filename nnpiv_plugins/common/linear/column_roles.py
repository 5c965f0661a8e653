"""Detection of exogenous inputs and excluded instruments, by value, in any units or coding."""

import numpy as np

from nnpiv_core.plugin import MIN_ROWS, TINY, Array, get_varying_mask, iter_row_chunks
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects

# The largest residual of a match, relative to the column's median absolute deviation. It admits
# float32 copies.
DEVIATION_TOLERANCE = 1e-4
# The same, relative to the column's range, which sets the size of rounding errors.
RANGE_TOLERANCE = 1e-10
# At most this many treatments, or instruments, get a separate nonlinear model.
MAX_MODELED_COLUMNS = 3


def get_exogenous_mask(
    X: Array, Z: Array, weights: Array, categories: Array | None = None
) -> Array:
    """A mask of the columns of X that are affine in Z and `categories` on all weighted rows.

    The test is on the largest residual, since a few outliers common to X and Z would dominate R^2.
    """
    if not weights.all():
        has_weight = weights > 0
        X, Z, weights = X[has_weight], Z[has_weight], weights[has_weight]
        categories = None if categories is None else categories[has_weight]
    mask = (_match_equal_columns(X, Z) >= 0) | ~get_varying_mask(X)
    if mask.all():
        return mask
    return _get_spanned_mask(X, mask, center_columns(Z, weights), categories)


def split_columns(
    X: Array, Z: Array, weights: Array, categories: Array | None
) -> tuple[Array, Array, Design]:
    """Masks of X's exogenous columns and Z's excluded columns, and the centred covariates.

    Most covariates are exact copies, so one Gram matrix serves all three results.
    """
    match_indices = _match_equal_columns(X, Z)
    is_copied = np.isin(np.arange(Z.shape[1]), match_indices)
    is_shared = (match_indices >= 0) | ~get_varying_mask(X)
    covariates = center_columns(X, weights, is_shared)
    _ = covariates.gram  # Cached here, so that `concatenate` reuses it.
    span = covariates.concatenate(center_columns(Z, weights, ~is_copied))
    exogenous = _get_spanned_mask(X, is_shared, span, categories)
    if (exogenous != is_shared).any():
        covariates = center_columns(X, weights, exogenous)
    excluded = ~_get_spanned_mask(Z, is_copied | ~get_varying_mask(Z), covariates, None)
    return exogenous, excluded, covariates


def _get_spanned_mask(X: Array, known_mask: Array, span: Design, categories: Array | None) -> Array:
    """`known_mask`, plus the columns of X in the span of centred columns and `categories`."""
    if known_mask.all():
        return known_mask
    mask, candidates = known_mask.copy(), X.compress(~known_mask, axis=1) - X[0, ~known_mask]
    effects = FixedEffects(categories, span.weights)
    demeaned = span if categories is None else span.absorb_effects(effects)
    if effects.rank + demeaned.whitener.shape[1] > len(X) - min(MIN_ROWS, len(X) // 2):
        # The span has nearly full rank, so it would fit any column.
        mask[~known_mask] = [
            span.width and _has_affine_copy(x, span.to_dense()) for x in candidates.T
        ]
        return mask
    mask[~known_mask] = _is_negligible(demeaned.residualize(effects.demean(candidates)), candidates)
    return mask


def center_columns(X: Array, weights: Array, columns: Array | None = None) -> Design:
    """The columns in the mask `columns`, minus their means. Constant columns are exactly zero."""
    indices = np.arange(X.shape[1]) if columns is None else np.flatnonzero(columns)
    means = np.where(get_varying_mask(X), weights @ X / weights.sum(), X[0])[indices]
    return Design(lambda rows: X[rows].take(indices, axis=1) - means, len(indices), weights)


def _match_equal_columns(X: Array, Z: Array) -> Array:
    """For each column of X, the index of an equal column of Z, or -1."""
    step = len(X) // 200 + 1
    index_by_sample = {column.tobytes(): index for index, column in enumerate(Z[::step].T)}
    match_indices = np.array(
        [index_by_sample.get(column.tobytes(), -1) for column in X[::step].T], dtype=int
    )
    is_matched = match_indices >= 0
    for rows in iter_row_chunks(len(X), X.shape[1]) if is_matched.any() else ():
        unequal = X[rows] != Z[rows].take(match_indices, axis=1)
        if unequal[:, is_matched].any():
            is_matched &= ~unequal.any(axis=0)
    return np.where(is_matched, match_indices, -1)


def _has_affine_copy(x: Array, Z: Array) -> bool:
    x, Z = x - x.mean(), Z - Z.mean(axis=0)
    slopes = x @ Z / np.maximum(np.sum(Z**2, axis=0), TINY)
    best_index = np.argmax(slopes * (x @ Z))
    return bool(_is_negligible((x - slopes[best_index] * Z[:, best_index])[:, None], x[:, None])[0])


def _is_negligible(residuals: Array, X: Array) -> Array:
    residuals, X = np.asfortranarray(residuals), np.asfortranarray(X)
    max_residuals, ranges = np.abs(residuals).max(axis=0), np.ptp(X, axis=0)
    is_negligible = max_residuals <= DEVIATION_TOLERANCE * ranges
    for index in np.flatnonzero(is_negligible):
        deviations = np.abs(X[:, index] - np.median(X[:, index]))
        median_deviation = np.median(deviations[deviations > 0])
        tolerance = DEVIATION_TOLERANCE * median_deviation + RANGE_TOLERANCE * ranges[index]
        is_negligible[index] = max_residuals[index] <= tolerance
    return is_negligible
