"""Averaging a fit that keeps a proposal at weight 1 with the fit to the moment conditions alone."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.bases.evidence import Posterior
from nnpiv_plugins.common.proposals.control_function import (
    CONTROLLED_NAME,
    PLAIN_NAME,
    PRIOR_LOG_ODDS,
)
from nnpiv_plugins.common.proposals.reporting import ProposalWeight
from nnpiv_plugins.sieve.moments import Moments
from nnpiv_plugins.sieve.proposals import Proposals


class Comparison(NamedTuple):
    """Hansen's J of the free fit, and of the one that retains the proposal."""

    free: float
    retained: float


def choose_retained_curves(proposals: Proposals, is_last: bool) -> tuple[Array, float]:
    """A mask of the curves that may be right at weight 1, and the prior log odds that they are.

    They are the control function's. If it fails its test for an earlier unknown, those of least
    squares get even odds: a line that the moments cannot reject may still bias the next stage.
    """
    if proposals.is_dependent and not is_last:
        return ~proposals.controlled_mask, 0.0
    return proposals.controlled_mask, PRIOR_LOG_ODDS


def average_fits(
    moments: Moments, free: Posterior, remainder: Posterior, offset: Array, log_odds: float
) -> tuple[Posterior, Comparison]:
    """Akaike weights: each fit's is proportional to its prior odds times `exp(-J / 2 - dof)`.

    The second fit is `offset + remainder`. Its offset was not fitted to the moments.
    """
    retained = remainder.weights + offset[:, None]
    residual = moments.compute_residual(free.weights[:, 0])
    J = Comparison(*moments.compute_misfits(np.hstack([free.weights, retained]), residual))
    share = expit(log_odds + (J.free - J.retained) / 2 + np.sum(free.dof - remainder.dof))
    weights = share * retained + (1 - share) * free.weights
    dof = share * (remainder.dof + offset) + (1 - share) * free.dof
    return free._replace(weights=weights, dof=dof), J


def list_proposal_weights(
    moments: Moments, proposals: Proposals, fit: Posterior, comparison: Comparison | None
) -> list[ProposalWeight]:
    """Each regression's weight: the mean coefficient of its curves, by their sums of squares."""
    k, is_controlled = len(proposals.curves), proposals.controlled_mask
    squares, coefficients = moments.regressors.squares[k:] + TINY, fit.weights[k:, 0]
    reason, reports = "the moment conditions alone set that weight", []
    evidence = (
        reason
        if comparison is None
        else (
            f"Hansen's J is {comparison.retained:.1f} at weight 1 and {comparison.free:.1f} with "
            f"all terms free, on {moments.instruments.width} moments"
        )
    )
    if not is_controlled.all():
        weight = float(np.average(coefficients, weights=squares * ~is_controlled))
        reason = reason if is_controlled.any() else evidence
        reports.append(ProposalWeight(PLAIN_NAME, weight, f"it may be confounded, and {reason}"))
    if is_controlled.any():
        weight = float(np.average(coefficients, weights=squares * is_controlled))
        reports.append(
            ProposalWeight(CONTROLLED_NAME, weight, f"{proposals.verdict}, and {evidence}")
        )
    elif reports and proposals.verdict:
        reports.append(ProposalWeight(CONTROLLED_NAME, 0.0, proposals.verdict))
    return reports
