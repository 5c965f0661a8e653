"""The covariates' component of g."""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.bases.evidence import Group, make_groups
from nnpiv_plugins.common.bases.regression import (
    BayesianRidge,
    compute_score_variances,
    find_insignificant_slopes,
)
from nnpiv_plugins.common.bases.terms import TermLibrary
from nnpiv_plugins.common.controls.selection import make_penalized_blocks
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.sieve.components import Component

# The prior variance of an unpenalised slope, in units of `Var(noise) / Var(column)`.
FLAT_PRIOR_VARIANCE = 1e8


class Covariates:
    """The covariates' linear terms are unpenalised, unless too few degrees of freedom remain."""

    def __init__(self, stage: LinearStage, library: TermLibrary) -> None:
        self.stage, self.library, self.linear_blocks = stage, library, make_penalized_blocks(stage)
        if self.linear_blocks:
            self.stage = stage.without_controls()

    def fit_component(self, partial_residual: Array) -> Component:
        """The penalised regression on the covariates of the treatments' `partial_residual`."""
        stage, linear = self.stage, self.stage.controls
        target = stage.effects.demean(partial_residual)[:, None]
        slopes = linear.regress(target)
        residual = target - linear @ slopes
        terms = self.library.propose_terms(residual).prepend(self.linear_blocks)
        raw, k = terms.make_design(stage.X), linear.width
        groups = [replace(group, indices=k + group.indices) for group in make_groups(terms.blocks)]

        influence = linear.right_multiply(linear.whitener @ linear.whitener.T)
        variances = compute_score_variances(influence, residual, stage.clusters)[:, 0]
        shrunk = find_insignificant_slopes(
            slopes[:, 0], variances * len(partial_residual) / max(stage.residual_dof, 1)
        )
        fixed_variances = np.zeros(k + raw.width)
        squares = np.where(linear.get_collinear_mask(), np.inf, linear.squares)
        fixed_variances[:k] = FLAT_PRIOR_VARIANCE * len(target) / squares
        fixed_variances[shrunk] = 0
        groups += [Group(shrunk)] * bool(len(shrunk))

        design = linear.concatenate(raw.absorb_effects(stage.effects))
        regression = BayesianRidge(design, target, stage.clusters, stage.residual_dof + k)
        regression.estimate_design_effects(groups, residual)
        fit = regression.solve(groups, fixed_variances)
        weights = fit.weights[:, 0]
        if k:
            weights[:k] = stage.covariates.to_covariate_slopes(weights[:k])
        columns = np.flatnonzero(stage.exogenous)[:k]
        return Component.from_weights(stage.X, columns, terms, weights, fit.dof)
