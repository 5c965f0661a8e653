"""Solves one stage: controls, first stages, the treatments' component, then the covariates'."""

from collections import defaultdict

import numpy as np

from nnpiv_core.plugin import Linear, Predictor, WeightedSum
from nnpiv_plugins.common.bases.evidence import ACTIVE_DOF
from nnpiv_plugins.common.bases.precision import estimate_precision_weights
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.linear.iv import fit_linear_iv
from nnpiv_plugins.common.linear.jackknife import fit_jackknife
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.reporting import ProposalWeight
from nnpiv_plugins.sieve.components import Component
from nnpiv_plugins.sieve.overlap import restrict_to_hull
from nnpiv_plugins.sieve.pipeline import StagePipeline

type TermDof = dict[tuple[str, tuple[int, ...]], float]
"""The degrees of freedom of each term, by its kind and its input columns."""


def solve_stage(
    controls: ControlSet, selector: ControlSelector, is_last: bool
) -> tuple[Predictor, TermDof, list[ProposalWeight]]:
    """Fit the stage's unknown. Each term's degrees of freedom and each proposal's weight follow.

    With no candidates the fit is linear IV: 2SLS, or jackknife IV if overidentified. Unless
    `is_last`, the fit is used only as a later stage's target.
    """
    linear = controls.linear
    if not selector.candidates:
        linear_fit = fit_linear_iv(linear, fit_jackknife(linear, linear.treatments.to_dense()))
        rank = linear.controls.whitener.shape[1] + linear.treatments.whitener.shape[1]
        return linear_fit, {("linear", tuple(range(len(linear_fit.slopes)))): rank}, []
    unweighted = weighted = StagePipeline(controls, selector, is_last)
    precision = estimate_precision_weights(linear, unweighted.compute_residual())
    if precision is not None:
        weighted = StagePipeline(controls.apply(linear.reweight(precision)), selector, is_last)
    components, residual = [], linear.moment.target
    if not linear.exogenous.all():
        # The slopes and the intercept use the sample weights, which define the estimand.
        components.append(
            weighted.treatments.refit_slopes(unweighted.stage, unweighted.first_stage)
        )
        residual = residual - components[-1].predict_training_rows(linear.X)
    components.append(weighted.covariates.fit_component(residual))
    intercept = np.average(
        residual - components[-1].predict_training_rows(linear.X), weights=linear.weights
    )
    proposal_weights = [] if linear.exogenous.all() else weighted.treatments.proposal_weights
    return *_assemble_fit(components, float(intercept), linear), proposal_weights


def _assemble_fit(
    components: list[Component], intercept: float, stage: LinearStage
) -> tuple[Predictor, TermDof]:
    term_dof: TermDof = defaultdict(float)
    interaction_dof = np.zeros(len(stage.exogenous))
    for (kind, columns), dof in (term for component in components for term in component.term_dof):
        term_dof[kind, columns] += dof
        if kind != "linear" and stage.exogenous[list(columns)].any():
            interaction_dof[list(columns)] += dof
    linear_fit = Linear(intercept, np.sum([component.slopes for component in components], axis=0))
    function: Predictor = WeightedSum(
        0.0, ((1.0, linear_fit), *((1.0, component.curves) for component in components))
    )
    for column in np.flatnonzero((interaction_dof > ACTIVE_DOF) & ~stage.exogenous):
        function = restrict_to_hull(function, stage, int(column))
    return function, term_dof
