"""The LATE: the instrument's effect on the outcome, divided by its effect on the treatment."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from nnpiv_core.plugin import Array, Table
from nnpiv_plugins.common.sample import Sample
from nnpiv_plugins.inference.data import InferenceData
from nnpiv_plugins.inference.functionals import TargetFunctional
from nnpiv_plugins.inference.scores import Estimates
from nnpiv_plugins.inference.targets import LATE, Contrast
from nnpiv_plugins.inference.uncertainty import ScoreDerivative


def build_reduced_forms(data: InferenceData, target: LATE) -> tuple[Contrast, list[Sample]]:
    """The instrument's contrast, and the regressions of the outcome and the treatment on Z.

    Their inputs are T with the instrument in the treatment's column, coded so that it raises the
    treatment. A learner's parameters that refer to the columns of T therefore still apply.
    """
    arguments, stage = data.sample.arguments, data.stages["g"]
    T, Z = data.table, arguments["Z"]
    if stage.exogenous.all():  # In a sharp design, the instrument equals the treatment.
        is_treatment = data.schema.get_source_columns() == T.get_column_index(target.column)
        stage = stage.treat_as_endogenous(is_treatment)
    treatments = np.unique(data.schema.get_source_columns()[~stage.exogenous]).tolist()
    if treatments != [T.get_column_index(target.column)]:
        raise ValueError(
            f"LATE needs {target.column!r} to be the only column of T that is not also in Z; "
            f"those columns are {[T.get_column_name(index) for index in treatments]}."
        )
    schema = data.sample.problem.instruments["g"]
    instruments = np.unique(schema.get_source_columns()[stage.excluded]).tolist()
    if len(instruments) != 1 or stage.moment.categories is not None:
        raise ValueError(
            "LATE needs one two-valued column of Z that is not also in T. For several "
            "instruments, or one with more values, use Coefficient."
        )
    treated = T.column(target.column) == _get_binary_values(T, treatments[0])[1]
    encouraged = Z.column(instruments[0]) == _get_binary_values(Z, instruments[0])[1]
    encouraged ^= treated[encouraged].mean() < treated[~encouraged].mean()
    levels = {index: labels for index, labels in T.levels.items() if index != treatments[0]}
    inputs = replace(T, levels=levels).with_column(treatments[0], encouraged)
    compact = bool(schema.coded)
    return Contrast(treatments[0], 0, 1), [
        Sample.from_arguments(False, **arguments | {"T": inputs, "Y": outcome}, compact=compact)
        for outcome in (arguments["Y"], treated)
    ]


def remove_constraints(estimator: Any) -> Any:
    """The estimator without `monotonic_cst`, which constrains g and not the reduced forms."""
    if getattr(estimator, "monotonic_cst", None) is None:
        return estimator
    estimator = copy.copy(estimator)
    estimator.monotonic_cst = None
    return estimator


def compute_ratio(
    reduced_form: Estimates, first_stage: Estimates, functional: TargetFunctional
) -> Estimates:
    """`theta = theta_Y / theta_D`, whose score `psi_Y - theta psi_D` inverts to Fieller's set."""
    if reduced_form.errors.imbalance.any() or reduced_form.controls["g"].restriction:
        raise ValueError(
            f"The target {reduced_form.labels[0].name!r} is not identified: its instrument is a "
            "function of the covariates, so there is no overlap. Use Coefficient."
        )
    ratios, complier_share = reduced_form.values / first_stage.values, first_stage.values
    numerator, denominator = reduced_form.errors, first_stage.errors
    row_count, target_count = functional.windows.shape
    row_weights = functional.weights[:, None] * functional.windows / row_count
    derivative = ScoreDerivative(
        rows=np.ones(row_count, dtype=bool),
        q=denominator.influence / complier_share + row_weights,
        direction=np.ones((1, target_count)),
        inflation=1.0,
        pair_errors=np.zeros(target_count),
        pair_derivative=np.zeros((target_count, target_count)),
    )
    # The reduced form's events count in the test, but its scores do not depend on the hypothesis.
    [events] = numerator.derivatives
    events = derivative._replace(
        q=events.q / complier_share,
        direction=np.zeros((1, target_count)),
        event_sizes=events.event_sizes,
    )
    bias = np.vstack([numerator.bias, ratios * denominator.bias]) / complier_share
    errors = replace(
        numerator,
        influence=(numerator.influence - ratios * denominator.influence) / complier_share,
        split_errors=(numerator.split_errors - ratios * denominator.split_errors) / complier_share,
        bias=bias,
        derivatives=(derivative, events),
        dof=np.minimum(numerator.dof, denominator.dof),
    )
    return reduced_form._replace(values=ratios, errors=errors)


def _get_binary_values(table: Table, column_index: int) -> Array:
    values = table.get_unique_values(column_index)
    if len(values) != 2:
        raise ValueError(
            f"Column {table.get_column_name(column_index)!r} of {table.argument} has {len(values)} "
            "values, but LATE needs a two-valued instrument and treatment, and overlap. Use "
            "Coefficient, which needs neither."
        )
    return values
