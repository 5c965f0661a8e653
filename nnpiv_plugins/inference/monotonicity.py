"""Imposing the estimator's `monotonic_cst` on a result."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.isotonic import IsotonicRegression

from nnpiv_core.plugin import TINY, DataWarning, warn_caller
from nnpiv_plugins.inference.estimands import Estimand
from nnpiv_plugins.inference.results import Inference
from nnpiv_plugins.inference.targets import AverageDerivative, Contrast, Dose, SlopeAt

# A constrained estimate outside the unconstrained band of this level triggers a warning.
CONTRADICTION_LEVEL = 0.99


def project_on_constraints(
    result: Inference, estimands: Sequence[Estimand], signs: dict[int, int]
) -> Inference:
    """Precision-weighted isotonic regression of each curve; effects of the wrong sign become zero.

    The bands keep their widths and shift with the estimates, toward any monotone truth.
    """
    if not signs:
        return result
    estimates, curves = result.estimates.copy(), defaultdict(list)
    for index, estimand in enumerate(estimands):
        target, column = estimand.requested, int(estimand.intervened.argmax())
        if sign := signs.get(column, 0):
            if isinstance(target, Contrast):
                directions = np.sign(np.subtract(target.high, target.low))
                sign *= int(np.mean(directions))  # Zero if the direction differs between rows.
            if sign and isinstance(target, SlopeAt | AverageDerivative | Contrast):
                estimates[index] = sign * max(sign * estimates[index], 0) + 0.0
            elif isinstance(target, Dose):
                curves[column, estimand.window].append(index)
    errors = np.atleast_1d(np.hypot(result.std_error, result.bias_bound / 1.96))
    errors = np.where(np.isfinite(errors), errors, 1e6 * np.max(result.std_error)) + TINY
    for (column, _), indices in curves.items():
        doses = [estimands[index].requested.dose for index in indices]
        precisions = (errors[indices].min() / errors[indices]) ** 2
        isotonic = IsotonicRegression(increasing=signs[column] > 0)
        estimates[indices] = isotonic.fit_transform(
            doses, estimates[indices], sample_weight=precisions
        )

    notes = result.notes
    low, high = result.conf_int(CONTRADICTION_LEVEL, simultaneous=True)
    for index in np.flatnonzero((estimates < low) | (estimates > high))[:1].tolist():
        message = (
            f"The data contradict monotonic_cst: without it, {result.names[index]!r} would be "
            f"{result.estimates[index]:.4g} and not {estimates[index]:.4g}. Check its sign, or "
            "drop it."
        )
        warn_caller(message, DataWarning)
        notes += (message,)
    return replace(result, estimates=estimates, notes=notes)
