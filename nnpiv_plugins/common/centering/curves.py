"""The default centre: linear IV on the inputs and on two learned nonlinear terms.

A bound or a ridge around a linear centre cannot recover a function that is far from linear, as in
the tail of a skewed column, nor one that is weakly identified.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from nnpiv_core.plugin import TINY, Array, Game, Masked, ResolvedOracle, WeightedSum
from nnpiv_plugins.common.bases.precision import estimate_precision_weights
from nnpiv_plugins.common.half_samples import HalfSampleRegression
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.iv import solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.linear.strength import has_strong_instruments
from nnpiv_plugins.common.proposals.control_function import (
    CONTROLLED_NAME,
    PRIOR_LOG_ODDS,
    ControlFunction,
)
from nnpiv_plugins.common.proposals.oracle_curves import (
    Proposal,
    Proposer,
    predict_at_first_stage,
    remove_trend,
)
from nnpiv_plugins.common.proposals.reporting import ProposalWeight

# The points at which the normal slab is evaluated, in standard deviations.
SLAB_GRID = np.linspace(-5, 5, 2001)


@dataclass(frozen=True)
class SupportedCurves:
    """Fits the nonlinear terms. A larger `penalty` shrinks their coefficients toward zero.

    If `is_pilot`, there is no control function, since an interval must not rest on one.
    """

    proposer: Proposer
    critic: ResolvedOracle
    is_pilot: bool
    penalty: float = 1.0

    def __call__(
        self, game: Game, is_last: bool, column_mask: Array
    ) -> tuple[WeightedSum, list[ProposalWeight]]:
        """The covariates' nonlinear term, plus the proposal times its weight."""
        stage, proposer = LinearStage(game), self.proposer
        precision_weights = estimate_precision_weights(stage, stage.ols_residual)
        if precision_weights is not None:
            stage = stage.reweight(precision_weights)
        linear, target, terms = stage, stage.moment.target, []
        reports: list[ProposalWeight] = []
        covariate_mask = stage.exogenous & column_mask
        covariate_fit = proposer.propose(
            ControlFunction.omit(stage), stage, stage.X * covariate_mask
        )
        if covariate_fit is not None:
            fitted = covariate_fit.out_of_fold
            control = stage.partial_out(Design.from_matrix(fitted[:, None], stage.weights))
            # An in-sample coefficient would undo the oracle's shrinkage.
            shrinkage_factor = max(control.regress(stage.ols_residual)[0], 1)
            stage = stage.with_controls(stage.controls.concatenate(control))
        proposal, verdict = self._propose(stage, linear, stage.X * column_mask)
        if proposal is not None:
            reports.append(report := self._estimate_weight(proposal, is_last, column_mask))
            reports += [ProposalWeight(CONTROLLED_NAME, 0.0, verdict)] if verdict else []
            terms.append((report.weight, Masked(proposal.predictor, column_mask)))
            target = target - report.weight * proposal.out_of_fold
        if covariate_fit is not None:
            slopes = solve_iv(stage.treatments, stage.fitted, stage.residualize(target))
            weight = control.regress(target - stage.X[:, ~stage.exogenous] @ slopes)[0]
            weight /= shrinkage_factor * (1 + self.penalty / len(target))
            terms.append((weight, Masked(covariate_fit.predictor, covariate_mask)))
        return WeightedSum.from_terms(term for term in terms if term[0]), reports

    def _propose(
        self, stage: LinearStage, linear: LinearStage, X: Array
    ) -> tuple[Proposal | None, str | None]:
        # If the slope is not identified, the nonlinear term would act as a proxy for it.
        if not has_strong_instruments(stage):
            return None, None
        if self.is_pilot:
            return self.proposer.propose(ControlFunction.omit(stage), linear, X), None
        return self.proposer.propose_with_control(stage, linear, X)

    def _estimate_weight(
        self, proposal: Proposal, is_last: bool, column_mask: Array
    ) -> ProposalWeight:
        """`E[b | data]`, for the IV coefficient b of the curve, instrumented by its first stage.

        The prior is a spike at zero and a normal slab, with equal probabilities. For the last
        unknown the slab has mean zero, so the default is linear. For an earlier unknown, which is a
        nuisance function, its mean is 1. A credible control function adds a spike at 1.
        The likelihood is Anderson and Rubin's, so a weak instrument does not favour least squares.
        """
        model, stage = proposal.model, proposal.model.stage
        curve = proposal.calibration * remove_trend(stage, proposal.out_of_fold)
        if stage.weights @ curve**2 <= 1e-12 * (stage.weights @ stage.target**2):
            return ProposalWeight(model.name, 0.0, "it is linear")
        # A critic would miss a product as a learner does, so it starts from Kelejian's instrument.
        start = stage.residualize(
            predict_at_first_stage(stage, Masked(proposal.products, column_mask))
        )
        critic = HalfSampleRegression.from_stage(self.critic, stage, stage.Z, self.proposer.rng)
        instrument = stage.residualize(start + critic.respond_clipped(curve - start).fitted)
        weighted = stage.weights * Design.from_matrix(stage.fitted, stage.weights).residualize(
            instrument
        )
        residual, curve = (
            vector - stage.treatments @ solve_iv(stage.treatments, stage.fitted, vector)
            for vector in (stage.target, curve)
        )
        scores = weighted[:, None] * np.column_stack([residual, curve, residual + curve])
        signal, relevance, _ = scores.sum(axis=0)
        v_signal, v_relevance, v_sum = stage.clusters.compute_sum_variance(scores)

        def compute_variance(b: Array) -> Array:
            covariance = (v_sum - v_signal - v_relevance) / 2
            return np.maximum(v_signal - 2 * b * covariance + b**2 * v_relevance, TINY)

        full_weight = 1 / max(self.penalty, 1)
        slab = full_weight * (not is_last) + SLAB_GRID / np.sqrt(self.penalty)
        grid = np.append(slab, [0, full_weight])
        spike = PRIOR_LOG_ODDS + np.log(2) if proposal.is_credible else -np.inf
        log_priors = np.append(log_softmax(-(SLAB_GRID**2) / 2), [0, spike])
        statistics = (signal - grid * relevance) ** 2 / compute_variance(grid)
        # Undoing an oracle's shrinkage would magnify the noise of its fit to all rows.
        weight = min(proposal.calibration, 1) * softmax(log_priors - statistics / 2) @ grid

        coefficient = signal / (relevance or TINY)
        std_error = np.sqrt(compute_variance(coefficient)) / (abs(relevance) + TINY)
        premise = model.describe(is_credible=True) if model.groups else "it may be confounded"
        reason = (
            f"{premise}, and its IV coefficient is "
            f"{coefficient:.2f} (standard error {std_error:.2g})"
        )
        return ProposalWeight(model.name, float(weight), reason)
