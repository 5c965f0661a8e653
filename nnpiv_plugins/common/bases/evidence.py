"""Ridge penalties from the marginal likelihood, one per group of features.

The model is `y = G theta + e`, with `e ~ N(0, s^2)` and `theta_j ~ N(0, s^2 tau)`, where the
features of a group share tau. Only the Gram matrix of `[G, y]` is needed, so the cost does not
depend on n.

Groups are updated one at a time, as in Tipping and Faul's sparse Bayesian learning. The prior on
`sqrt(tau)` is a mixture of zero and a half-Cauchy distribution. Given the other groups, tau is set
so that the group's degrees of freedom equal their posterior mean, which is more stable than
maximizing the likelihood.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from nnpiv_core.plugin import TINY, Array, Block
from nnpiv_plugins.common.bases.blocks import get_block_indices
from nnpiv_plugins.common.linalg import CHOLESKY_WIDTH, RANK_TOLERANCE

# The search stops earlier if the degrees of freedom of every group have converged.
MAX_SWEEPS = 6
# The grid for tau, as signal-to-noise ratios of the group's feature with the largest norm.
SIGNAL_TO_NOISE_GRID = np.geomspace(0.1, 1e9, 52)
# A group with fewer degrees of freedom is excluded.
MIN_GROUP_DOF = 0.1
# A term with this many degrees of freedom has a posterior inclusion probability above one half.
ACTIVE_DOF = 0.5
# Above this signal-to-noise ratio, removing a group by a low-rank downdate loses precision.
MAX_DOWNDATE_RATIO = 1e5

# The median of the half-Cauchy prior on `sqrt(tau)`, in standard deviations of the noise.
PRIOR_MEDIAN_STD = 0.3


@dataclass(eq=False)
class Group:
    """Features that share a prior variance.

    Attributes:
        indices: The features' column indices.
        exclusion_log_odds: The prior log odds that tau is zero.
        design_effect: The variance of the features' scores, relative to that for i.i.d. rows.
        variance: tau.
        prior_scale: The prior median of a nonzero tau. If 0, it is derived from `PRIOR_MEDIAN_STD`.
    """

    indices: Array
    exclusion_log_odds: float = 0.0
    design_effect: float = 1.0
    variance: float = 0.0
    prior_scale: float = 0.0


class Posterior(NamedTuple):
    """The Gaussian posterior of the coefficients.

    Attributes:
        weights: The posterior means, by feature and target.
        dof: The effective degrees of freedom of each feature.
        prior_variances: The tau of each feature.
        covariance_root: L such that `L @ L.T` is the posterior covariance for unit noise variance.
    """

    weights: Array
    dof: Array
    prior_variances: Array
    covariance_root: Array


def make_groups(blocks: Sequence[Block]) -> list[Group]:
    """One group per block, with exclusion odds equal to the number of candidates of its kind."""
    counts = Counter((block.kind, len(block.columns)) for block in blocks)
    return [
        Group(indices, np.log(max(counts[block.kind, len(block.columns)], block.rivals)))
        for block, indices in zip(blocks, get_block_indices(blocks), strict=True)
    ]


def tune_variances(
    moments: Array, groups: Sequence[Group], fixed_variances: Array, residual_dof: float
) -> Array:
    """Set `variance` of each group in place, and return the prior variance of each feature.

    Args:
        moments: The Gram matrix of the features followed by the targets. With several targets, a
            group is included if any target supports it.
        groups: The groups, whose variances are the initial values.
        fixed_variances: A variance per feature, to which that of its group is added.
        residual_dof: The degrees of freedom for estimating the noise variance.
    """
    width, squared_norms = len(fixed_variances), np.diag(moments)
    residual_dof = max(residual_dof, 1)
    groups = [group for group in groups if squared_norms[group.indices].max() > 0]
    if not (groups and squared_norms[width:].any()):
        return _get_prior_variances(groups, fixed_variances)
    residual_moments = _compute_residual_moments(
        moments, _get_prior_variances(groups, fixed_variances)
    )
    groups.sort(key=lambda group: -_compute_max_r_squared(residual_moments, group, width))
    dof = np.zeros(len(groups))
    converged: set[int] = set()  # No variance has changed since these groups were updated.
    for _ in range(MAX_SWEEPS):
        previous_dof = dof.copy()
        for index, group in enumerate(groups):
            if index in converged:
                continue
            variance = group.variance
            if variance * squared_norms[group.indices].max() > MAX_DOWNDATE_RATIO:
                group.variance = 0.0
                residual_moments = _compute_residual_moments(
                    moments, _get_prior_variances(groups, fixed_variances)
                )
            dof[index] = _update_group(residual_moments, squared_norms, group, width, residual_dof)
            converged = converged | {index} if group.variance == variance else set()
        if np.abs(dof - previous_dof).max() < 5 * MIN_GROUP_DOF:
            break
    return _get_prior_variances(groups, fixed_variances)


def compute_posterior(moments: Array, prior_variances: Array) -> Posterior:
    """`(G'G + diag(1 / tau))^-1 G'y`, where tau is `prior_variances`."""
    width = len(prior_variances)
    active, scale, factor = _factorize_precision(moments, prior_variances)
    root, dof = np.zeros((width, len(active))), np.zeros(width)
    root[active] = _solve_lower_triangular(factor, np.diag(scale)).T
    dof[active] = 1 - np.sum(root[active] ** 2, axis=1) / prior_variances[active]
    return Posterior(root @ (root.T @ moments[:width, width:]), dof, prior_variances, root)


def _factorize_precision(moments: Array, prior_variances: Array) -> tuple[Array, Array, Array]:
    """The indices with tau > 0, a diagonal scale S, and the Cholesky factor of `S precision S`."""
    active = np.flatnonzero(prior_variances > 0)
    precision = moments[np.ix_(active, active)] + np.diag(1 / prior_variances[active])
    scale = np.diag(precision) ** -0.5
    jitter = 1e-13 * np.eye(len(active))
    return active, scale, np.linalg.cholesky(scale * precision * scale[:, None] + jitter)


def _compute_residual_moments(moments: Array, prior_variances: Array) -> Array:
    """`[G y]' Cov(y)^-1 [G y]`, for unit noise variance."""
    active, scale, factor = _factorize_precision(moments, prior_variances)
    explained = _solve_lower_triangular(factor, scale[:, None] * moments[active])
    return moments - explained.T @ explained


def _solve_lower_triangular(factor: Array, right_hand_side: Array) -> Array:
    """SciPy's BLAS threads contend with NumPy's, so SciPy is faster only for a large `factor`."""
    if len(factor) > CHOLESKY_WIDTH:
        return np.asarray(solve_triangular(factor, right_hand_side, lower=True, check_finite=False))
    return np.linalg.solve(factor, right_hand_side)


def _get_prior_variances(groups: Sequence[Group], fixed_variances: Array) -> Array:
    prior_variances = fixed_variances.astype(float)
    for group in groups:
        prior_variances[group.indices] += group.variance
    return prior_variances


def _compute_max_r_squared(residual_moments: Array, group: Group, width: int) -> float:
    """The largest partial R^2 of any target on a single feature of `group`."""
    squares = np.abs(np.diag(residual_moments)) + TINY
    cross_products = residual_moments[group.indices, width:]
    return float(np.max(cross_products**2 / squares[group.indices, None] / squares[width:]))


def _update_group(
    residual_moments: Array, squared_norms: Array, group: Group, width: int, residual_dof: float
) -> float:
    """Update `group.variance` and `residual_moments` in place; return the degrees of freedom."""
    indices, current = group.indices, group.variance
    rows, scale = residual_moments[indices], squared_norms[indices].max()
    information, eigenvectors = np.linalg.eigh(rows[:, indices])
    information = information.clip(0)
    # Downdate: remove the group's current variance from the model.
    downdate = 1 / np.maximum(
        1 - current * information, 1 / (1 + current * squared_norms[indices].sum())
    )
    squares = (eigenvectors.T @ rows[:, width:] * downdate[:, None]) ** 2
    residual_squares = np.diag(residual_moments)[width:] + current / downdate @ squares
    residual_squares = (
        np.maximum(residual_squares, 0) + RANK_TOLERANCE * squared_norms[width:] + TINY
    )

    variance_grid = SIGNAL_TO_NOISE_GRID / scale
    inflation = 1 + variance_grid[:, None] * (information * downdate)
    residual_shares = np.maximum(
        1 - (variance_grid[:, None] / inflation) @ squares / residual_squares, RANK_TOLERANCE
    )
    fit_terms = -residual_dof / group.design_effect * np.log(residual_shares)
    likelihood = (fit_terms - np.log(inflation).sum(axis=1, keepdims=True)) / 2
    prior_median = group.prior_scale or PRIOR_MEDIAN_STD**2 * residual_dof / scale
    upper_edges = variance_grid * np.sqrt(SIGNAL_TO_NOISE_GRID[1] / SIGNAL_TO_NOISE_GRID[0])
    half_cauchy = np.diff(2 / np.pi * np.arctan(np.sqrt(upper_edges / prior_median)), prepend=0)
    log_offset = max(likelihood.max(), group.exclusion_log_odds)
    masses = np.exp(likelihood - log_offset).mean(axis=1) * half_cauchy
    dof_grid = np.sum(1 - 1 / inflation, axis=1)
    exclusion_mass = np.exp(group.exclusion_log_odds - log_offset)
    expected_dof = float(masses @ dof_grid / (masses.sum() + exclusion_mass + TINY))

    # The degrees of freedom saturate at large tau, where they are linear in `1 / tau`.
    variance = 0.0
    if expected_dof > MIN_GROUP_DOF:
        precision = np.interp(expected_dof, dof_grid, 1 / variance_grid)
        variance = min(expected_dof / dof_grid[0], 1) / precision
    if not 0.8 * current <= variance <= 1.25 * current:
        step, rows = variance - current, eigenvectors.T @ rows
        gains = step / np.maximum(1 + step * information, 1 / downdate)
        residual_moments -= rows.T * gains @ rows
        group.variance = variance
    return expected_dof
