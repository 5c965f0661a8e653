"""A coefficient within a window: the ratio `E_n[w q Y] / E_n[w q D]` of conditional moments."""

from dataclasses import replace

import numpy as np

from nnpiv_plugins.common.linear.iv import invert_iv_moments
from nnpiv_plugins.inference.functionals import TargetFunctional
from nnpiv_plugins.inference.scores import Estimates, Weights
from nnpiv_plugins.inference.small_samples import cap_dof_by_window
from nnpiv_plugins.inference.uncertainty import VarianceComponents


def estimate_local_coefficients(
    pooled: Weights, errors: VarianceComponents, functional: TargetFunctional
) -> Estimates:
    """Linear IV with the instruments `w F`, for the `pooled` first stages F, net of controls."""
    balance, stage, [derivative] = pooled.balance, pooled.balance.stage, errors.derivatives
    weights, D = stage.weights / len(stage.X), balance.treatments
    contrast = pooled.functional.means(lambda X: X[:, ~stage.exogenous], len(stage.exogenous))[:, 0]
    q, residuals = np.empty((2, *functional.windows.shape))
    for index, window in enumerate(functional.windows.T):
        instruments = stage.residualize(window[:, None] * balance.first_stages)
        duals = instruments @ invert_iv_moments(stage.treatments, instruments) * len(D)
        q[:, index] = duals @ contrast
        residuals[:, index] = stage.target - D @ ((weights * stage.target) @ duals)

    # The components that are not per row scale with the norm of q.
    scale = np.sqrt(weights @ q**2 / (weights @ pooled.values**2))
    weighted_q = weights[:, None] * q * derivative.inflation
    normalizer = weights @ (pooled.values * derivative.direction)
    derivative = derivative._replace(
        q=weighted_q,
        direction=np.broadcast_to((D @ contrast / (contrast @ contrast))[:, None], q.shape),
        pair_errors=derivative.pair_errors * scale,
        pair_derivative=np.diag(derivative.pair_derivative[0] * scale / normalizer),
    )
    errors = replace(
        errors,
        influence=weighted_q * residuals,
        split_errors=errors.split_errors * scale,
        bias=errors.bias * scale,
        imbalance=errors.imbalance * scale,
        derivatives=(derivative,),
        dof=cap_dof_by_window(errors.dof, functional.estimands),
    )
    labels = tuple(estimand.label for estimand in functional.estimands)
    return Estimates(labels, (weights * stage.target) @ q, errors)
