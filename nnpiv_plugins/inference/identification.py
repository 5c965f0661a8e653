"""Checks that the data identify a target."""

import numpy as np

from nnpiv_core.plugin import get_varying_mask
from nnpiv_plugins.inference.data import InferenceData
from nnpiv_plugins.inference.estimands import Estimand
from nnpiv_plugins.inference.scores import Estimates


def check_covariate(data: InferenceData, estimands: list[Estimand]) -> None:
    """Raise if a `Coefficient` or a `LATE` conditions on a treatment."""
    treatments = data.get_intervened_mask(estimands) | ~data.stages["g"].exogenous
    if (data.get_conditioning_mask(estimands, "g") & treatments).any():
        raise ValueError(
            f"The target {estimands[0].label.name!r} conditions on a treatment. For Coefficient "
            "and LATE, by must be a covariate: a column of both Z and T."
        )


def check_coefficients(estimates: Estimates) -> Estimates:
    """Raise if a `Coefficient` has a nonzero bias bound, and otherwise return `estimates`."""
    errors = estimates.errors
    for index in np.flatnonzero(np.vstack([errors.bias, errors.imbalance]).any(axis=0)):
        raise ValueError(
            f"The target {estimates.labels[index].name!r} is not identified: its column is "
            "collinear with other columns or with the absorbed effects, or there are fewer "
            "instruments than treatments. If a column is exogenous, add it to the instruments."
        )
    return estimates


def check_variation(data: InferenceData, estimand: Estimand) -> None:
    """Raise if the target depends on a column that is constant on its moment's rows."""
    X = data.stages[data.last_unknown].X
    constant = np.flatnonzero(~get_varying_mask(X) & data.get_intervened_mask([estimand]))
    if not len(constant):
        return
    functional = data.make_functional([estimand])
    means = functional.means(lambda rows: rows[:, constant] - X[0, constant], len(constant))
    for column in constant[means[:, 0] != 0]:
        raise ValueError(
            f"The target {estimand.label.name!r} is not identified: it depends on column "
            f"{data.schema.get_feature_names()[column]!r} of {data.schema.argument}, which is "
            "constant on the rows of its moment."
        )
