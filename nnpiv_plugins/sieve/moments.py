"""The moment conditions as a regression `Q'y = Q'R beta + e`, for orthonormal instruments Q."""

import copy

import numpy as np

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.bases.blocks import get_block_indices
from nnpiv_plugins.common.bases.evidence import Group, Posterior, compute_posterior, tune_variances
from nnpiv_plugins.common.bases.regression import (
    BayesianRidge,
    compute_score_variances,
    scale_to_unit_rms,
    set_design_effects,
)
from nnpiv_plugins.common.linalg import compute_whitener
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.sieve.instruments import FirstStage, make_feature_instruments
from nnpiv_plugins.sieve.proposals import Proposals

# An instrument with `1 - R^2` on the others below this is supported on few rows, and is dropped.
COLLINEARITY_TOLERANCE = 1e-4
# A block's first stage is tuned to predict this many of its smoothest features.
TARGETS_PER_BLOCK = 2


class Moments:
    """`Q'y` and `Q'R`, where R holds the treatments, their terms and the proposed curves.

    The leading instruments are the treatments' leave-out first stages, and they alone identify the
    slopes. The others are the terms with the treatments replaced by their first stages (Kelejian).

    Attributes:
        design: `Q'R`.
        outcome: y.
        target: `Q'y`.
    """

    def __init__(
        self, stage: LinearStage, first_stage: FirstStage, proposals: Proposals, is_last: bool
    ) -> None:
        self.stage, weights = stage, stage.weights
        self.leading = first_stage.fit_jackknife(stage).orthonormalize()

        nonlinear = make_feature_instruments(
            stage,
            proposals.terms.make_design,
            first_stage.fitted,
        )
        is_one_stage = is_last and "g" in stage.game.inputs
        if is_one_stage and not proposals.terms.univariate_mask.all():
            nonlinear = _select_relevant_instruments(stage, nonlinear, first_stage, proposals)
        nonlinear = nonlinear.concatenate(first_stage.extra_instruments)
        nonlinear = nonlinear.partial_out(Design.from_matrix(first_stage.fitted, weights))
        nonlinear = nonlinear.right_multiply(
            compute_whitener(nonlinear.gram, nonlinear.sizes, COLLINEARITY_TOLERANCE)
        )

        self.instruments = self.leading.concatenate(nonlinear).materialize()
        del nonlinear  # Release its feature matrix.
        self.regressors = proposals.regressors.concatenate(
            proposals.regressors.right_multiply(proposals.curves)
        )
        self.design = (
            self.instruments.compute_cross_products(self.regressors)
            * ~self.regressors.get_collinear_mask()
        )
        self.outcome = stage.target
        self.target = self.instruments.compute_cross_products(stage.target)
        self._linear_coefficients = stage.treatments.regress(self.regressors)

    def compute_residual(self, weights: Array) -> Array:
        return self.outcome - self.regressors @ weights

    def about(self, weights: Array) -> Moments:
        """The moments whose unknown is the deviation from `weights`."""
        moments = copy.copy(self)
        moments.outcome = self.compute_residual(weights)
        moments.target = self.target - self.design @ weights
        return moments

    def compute_misfits(self, weights: Array, residual: Array) -> Array:
        """Hansen's J for each column of `weights`, with diagonal weighting from `residual`."""
        variances = compute_score_variances(
            self.instruments, residual[:, None], self.stage.clusters
        )
        errors = self.target[:, None] - self.design @ weights
        return np.sum(errors**2 / (variances + TINY), axis=0)

    def fit_linear(self, fixed_variances: Array) -> Posterior:
        """The posterior given only the leading moments, under `fixed_variances`."""
        system = np.column_stack([self.design, self.target])[: self.leading.width]
        return compute_posterior(system.T @ system, fixed_variances)

    def get_nonlinear_rows(self, design: Array) -> Array:
        """The non-leading rows of `design`, with each regressor's linear component removed."""
        nonlinear = design[self.leading.width :]
        return (
            nonlinear - nonlinear[:, : len(self._linear_coefficients)] @ self._linear_coefficients
        )

    def take_step(
        self,
        design: Array,
        weights: Array,
        residual: Array,
        groups: list[Group],
        fixed_variances: Array,
    ) -> Posterior:
        """Take a Gauss-Newton step from `weights` with the Jacobian `design`, and tune `groups`.

        The groups' design effects are estimated from `residual`.
        """
        stage = self.stage
        design = np.vstack([design[: self.leading.width], self.get_nonlinear_rows(design)])
        system = np.column_stack([design, self.target + (design - self.design) @ weights])
        moments = system.T @ system
        moments[-1, -1] += stage.weights @ self.compute_residual(weights) ** 2
        scores = self.instruments.right_multiply(design)
        set_design_effects(groups, scores, residual[:, None], stage.clusters, np.diag(moments))
        return compute_posterior(
            moments,
            tune_variances(moments, groups, fixed_variances, stage.residual_dof + len(design)),
        )

    def orthogonalize_jacobian(self, weights: Array) -> Array:
        """`Q'R - Cov(Q'R, e) e / Var(e)`: Kleibergen's Jacobian, uncorrelated with the moments e.

        Like a jackknife, it removes each cluster's contribution to its own first stage (Donald and
        Newey), in proportion to the overidentification. Misspecification inflates e, so the
        correction is capped at the jackknife's.
        """
        instruments = self.instruments
        labels = self.stage.jackknife_units.primary_labels
        residual = self.compute_residual(weights)
        weighted = self.stage.weights * residual
        sums = weighted if labels is None else instruments.sum_by_label(labels, weighted)

        def compute_own_contributions(rows: slice) -> Array:
            chunk = instruments.columns(rows)
            own_sums = chunk * weighted[rows, None] if labels is None else sums[labels[rows]]
            return chunk * own_sums

        contributions = Design(compute_own_contributions, instruments.width, self.stage.weights)
        errors = self.target - self.design @ weights
        variances = contributions.compute_cross_products(residual) + TINY
        overdispersion = max(np.sum(errors**2 / variances) / max(len(errors), 1), 1)
        covariances = (
            contributions.compute_cross_products(self.regressors)
            * ~self.regressors.get_collinear_mask()
        )
        return self.design - (errors / variances / overdispersion)[:, None] * covariances


def _select_relevant_instruments(
    stage: LinearStage, instruments: Design, first_stage: FirstStage, proposals: Proposals
) -> Design:
    """The univariate terms' `instruments`, and the others that predict a term or a proposed curve.

    Dozens of irrelevant ones would pull a weakly identified curve toward the confounded regression.
    """
    terms, p = proposals.terms, stage.treatments.width
    groups = list(map(Group, get_block_indices(terms.blocks)))
    regressors = proposals.regressors.partial_out(stage.treatments)
    leading = p + np.concatenate([group.indices[:TARGETS_PER_BLOCK] for group in groups])
    targets = regressors.take(leading[~regressors.get_collinear_mask()[leading]]).to_dense()
    targets = scale_to_unit_rms(np.hstack([targets, regressors @ proposals.curves]), stage.weights)
    features = instruments.partial_out(Design.from_matrix(first_stage.fitted, stage.weights))
    fit = BayesianRidge(features, targets, stage.clusters, stage.residual_dof).fit(groups)
    is_relevant = fit.prior_variances * features.squares > 1
    return instruments.take(np.flatnonzero(is_relevant | terms.expand_mask(terms.univariate_mask)))
