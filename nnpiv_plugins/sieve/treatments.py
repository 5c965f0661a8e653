"""The component of g that depends on the treatments: slopes, curves and interactions."""

from dataclasses import dataclass, replace

import numpy as np

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.bases.blocks import compute_features
from nnpiv_plugins.common.bases.evidence import ACTIVE_DOF, PRIOR_MEDIAN_STD, Group, Posterior
from nnpiv_plugins.common.bases.regression import compute_score_variances, find_insignificant_slopes
from nnpiv_plugins.common.linear.differences import FiniteDifferences
from nnpiv_plugins.common.linear.iv import solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.reporting import ProposalWeight
from nnpiv_plugins.sieve.averaging import (
    average_fits,
    choose_retained_curves,
    list_proposal_weights,
)
from nnpiv_plugins.sieve.components import Component
from nnpiv_plugins.sieve.instruments import FirstStage
from nnpiv_plugins.sieve.moments import Moments
from nnpiv_plugins.sieve.proposals import Proposals

# An unshrunk slope's prior variance, in units of `Var(noise) / Var(treatment)`. It shrinks the
# slope by `1 / (100 F)`, and keeps it finite if the instruments are irrelevant.
SLOPE_PRIOR_VARIANCE = 100.0
# The variance assumed for an included group, as a multiple of its prior median: an upper quartile.
INCLUDED_VARIANCE_FACTOR = 10.0


@dataclass(frozen=True)
class Treatments:
    """The fitted component, a mask of the unshrunk slopes, and the weights of the proposals."""

    component: Component
    unshrunk_mask: Array
    proposal_weights: list[ProposalWeight]

    @classmethod
    def fit(
        cls, stage: LinearStage, first_stage: FirstStage, proposals: Proposals, is_last: bool
    ) -> Treatments:
        """Fit all terms jointly. If `is_last`, penalise terms that inflate a slope's variance."""
        moments = Moments(stage, first_stage, proposals, is_last)
        p, k = stage.treatments.width, len(proposals.curves)
        fixed_variances = np.append(
            _compute_slope_priors(stage), np.zeros(moments.regressors.width - p)
        )
        linear = moments.fit_linear(fixed_variances)
        groups = _make_curve_groups(moments, proposals)
        if is_last and groups:
            _penalize_variance_inflation(groups, moments, proposals, linear)
        linear_weights = linear.weights[:, 0].copy()
        # An earlier unknown's false slopes pass into the next stage, so their test is stricter.
        if len(shrunk := _find_insignificant_slopes(moments, linear, 1 if is_last else p)):
            fixed_variances[shrunk] = linear_weights[shrunk] = 0
            groups.append(Group(shrunk, prior_scale=_compute_prior_scale(moments, shrunk)))
            for index in () if is_last else shrunk[:, None]:
                groups.append(
                    Group(index, np.log(p), prior_scale=_compute_prior_scale(moments, index))
                )
        fit = _fit_gauss_newton(
            moments, linear_weights, proposals.residual, groups, fixed_variances
        )
        comparison, (retained_mask, log_odds) = None, choose_retained_curves(proposals, is_last)
        if retained_mask.any():
            remainder = moments.about(offset := np.append(np.zeros(k), retained_mask))
            start = remainder.fit_linear(fixed_variances).weights[:, 0]
            slope_groups = [group for group in groups if group.indices[0] < p]
            slopes = _fit_gauss_newton(
                remainder, start, proposals.residual, slope_groups, fixed_variances
            )
            fit, comparison = average_fits(moments, fit, slopes, offset, log_odds)

        # Distribute each proposed curve's coefficient and degrees of freedom over its terms.
        shares = proposals.curves**2 * moments.regressors.squares[:k, None]
        shares[:p] = 0
        dof = fit.dof[:k] + shares / (shares.sum(axis=0) + TINY) @ fit.dof[k:]
        weights = fit.weights[:k, 0] + proposals.curves @ fit.weights[k:, 0]
        columns = np.flatnonzero(~stage.exogenous)
        component = Component.from_weights(stage.X, columns, proposals.terms, weights, dof)
        return cls(
            component,
            fixed_variances[:p] > 0,
            list_proposal_weights(moments, proposals, fit, comparison),
        )

    def refit_slopes(self, stage: LinearStage, first_stage: FirstStage) -> Component:
        """Refit the unshrunk slopes by jackknife IV on the partial residual of the other terms."""
        columns = np.flatnonzero(~stage.exogenous)[self.unshrunk_mask]
        slopes = self.component.slopes.copy()
        slopes[columns] = 0
        partial_residual = stage.residualize(
            stage.moment.target - stage.X @ slopes - self.component.values
        )
        treatments = stage.treatments.take(np.flatnonzero(self.unshrunk_mask))
        first_stages = first_stage.fit_jackknife(stage, self.unshrunk_mask).to_dense()
        ridge = 1 / (SLOPE_PRIOR_VARIANCE * len(partial_residual))
        slopes[columns] = solve_iv(treatments, first_stages, partial_residual, ridge)
        return replace(self.component, slopes=slopes)


def _fit_gauss_newton(
    moments: Moments,
    linear_weights: Array,
    residual: Array,
    groups: list[Group],
    fixed_variances: Array,
) -> Posterior:
    """Test for nonlinearity at `linear_weights`, compute a pilot fit, and correct it.

    The orthogonalized Jacobian is calibrated at the true function, but a long step with it
    overshoots. The plain Jacobian gives a stable pilot, but a block of many features would overfit
    the overidentifying instruments. Such blocks therefore enter the pilot only if the test rejects
    linearity.
    """
    p = moments.stage.treatments.width
    linear_jacobian = moments.orthogonalize_jacobian(linear_weights)
    fit = moments.take_step(linear_jacobian, linear_weights, residual, groups, fixed_variances)
    is_nonlinear = fit.dof[p:].sum() > ACTIVE_DOF
    pilot_groups = [
        group for group in groups if is_nonlinear or len(group.indices) == 1 or group.indices[0] < p
    ]
    if any(group.indices[0] >= p for group in pilot_groups):
        for group in groups:
            group.variance = 0.0
        pilot = moments.take_step(
            moments.design, linear_weights, residual, pilot_groups, fixed_variances
        ).weights[:, 0]
        jacobian = moments.orthogonalize_jacobian(pilot)
        fit = moments.take_step(
            jacobian, pilot, moments.compute_residual(pilot), groups, fixed_variances
        )
    # Below 1, a group's degrees of freedom are about its probability of inclusion.
    exclusion_probability = np.prod(
        [max(1 - fit.dof[group.indices].sum(), 0) for group in groups if group.indices[0] >= p]
    )
    if 1 - ACTIVE_DOF <= exclusion_probability < 1:
        slope_groups = [group for group in groups if group.indices[0] < p]
        return moments.take_step(
            linear_jacobian, linear_weights, residual, slope_groups, fixed_variances
        )
    return fit


def _make_curve_groups(moments: Moments, proposals: Proposals) -> list[Group]:
    """The terms' groups, and one per proposed curve, with a prior median coefficient of 1."""
    stage = moments.stage
    precision = stage.residual_dof / (stage.weights @ proposals.residual**2 + TINY)
    groups = [
        replace(group, prior_scale=_compute_prior_scale(moments, group.indices))
        for group in proposals.groups
    ]
    proposed = range(len(proposals.curves), moments.regressors.width)
    return groups + [Group(np.array([index]), prior_scale=precision) for index in proposed]


def _penalize_variance_inflation(
    groups: list[Group], moments: Moments, proposals: Proposals, linear: Posterior
) -> None:
    """Add `log(v / v0)` to the exclusion log odds of a group that inflates v0 to v.

    Here v0 is the variance of a mean slope in the linear model. This is the Bayes rule when the
    loss is relative to each model's minimum risk. By Stein's lemma the penalty is zero for a normal
    treatment, and positive for a skewed or censored one.
    """
    slope_differences, variances = _compute_slope_differences(moments, proposals, linear)
    stage, nonlinear_rows = moments.stage, moments.get_nonlinear_rows(moments.design)
    for group in groups:
        indices = group.indices
        # Under the null, each overidentifying instrument explains `1 / residual_dof` of a feature.
        gram = moments.regressors.gram[np.ix_(indices, indices)]
        null_information = len(nonlinear_rows) / stage.residual_dof * gram
        information, eigenvectors = np.linalg.eigh(
            nonlinear_rows[:, indices].T @ nonlinear_rows[:, indices] - null_information
        )
        precisions = information.clip(0) + 1 / (INCLUDED_VARIANCE_FACTOR * group.prior_scale)
        added_variances = (slope_differences[:, indices] @ eigenvectors) ** 2 @ (1 / precisions)
        group.exclusion_log_odds += np.log1p(
            np.max(added_variances / (variances + TINY), initial=0)
        )


def _compute_slope_differences(
    moments: Moments, proposals: Proposals, linear: Posterior
) -> tuple[Array, Array]:
    """Each regressor's mean slope minus its IV slope, and v0, by treatment with terms."""
    stage, blocks, p = moments.stage, proposals.terms.blocks, moments.stage.treatments.width
    treatments = np.flatnonzero(~stage.exogenous)
    indices = np.flatnonzero(
        np.isin(treatments, [column for block in blocks for column in block.columns])
    )
    finite_differences = FiniteDifferences(stage.X, stage.weights, treatments[indices])
    feature_slopes = finite_differences.compute_mean_slopes(
        compute_features(blocks, finite_differences.points)
    )
    means = np.hstack([np.eye(p)[indices], feature_slopes])
    leading = moments.design[: moments.leading.width]
    covariance = linear.covariance_root[indices] @ linear.covariance_root[:p].T
    slope_differences = (
        np.hstack([means, means @ proposals.curves]) - covariance @ leading[:, :p].T @ leading
    )
    return slope_differences, covariance[np.arange(len(indices)), indices]


def _find_insignificant_slopes(moments: Moments, linear: Posterior, test_count: int) -> Array:
    stage, p = moments.stage, moments.stage.treatments.width
    leading = moments.design[: moments.leading.width]
    influence = moments.leading.right_multiply(
        leading @ linear.covariance_root @ linear.covariance_root[:p].T
    )
    residual = stage.target[:, None] - stage.treatments @ linear.weights[:p]
    variances = compute_score_variances(influence, residual, stage.clusters)
    return find_insignificant_slopes(linear.weights[:p, 0], variances[:, 0], test_count)


def _compute_prior_scale(moments: Moments, indices: Array) -> float:
    """The default prior median, from the features' norms before projection on the instruments."""
    regressors = moments.regressors
    size = max(regressors.squares[indices].max(), 1e-9 * regressors.sizes[indices].max(), 1e-100)
    return PRIOR_MEDIAN_STD**2 * len(regressors.weights) / size


def _compute_slope_priors(stage: LinearStage) -> Array:
    """The slopes' prior variances, from each treatment's partial sum of squares, with a floor."""
    treatments = stage.treatments
    partial_squares = 1 / (np.sum(treatments.whitener**2, axis=1) + TINY)
    sizes = np.minimum(treatments.squares, partial_squares).clip(1e-6 * treatments.sizes)
    return SLOPE_PRIOR_VARIANCE * len(stage.X) / (sizes + 1e-100)
