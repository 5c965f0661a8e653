"""What identifies a fit: the instruments' strength given the controls, and any restriction."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    TINY,
    WEAK_F_THRESHOLD,
    Array,
    Problem,
    WeakInstrumentWarning,
    thin_rows,
    warn_caller,
)
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.linear.strength import compute_instrument_strength
from nnpiv_plugins.common.sample_checks import list_tabular_unknowns

type Strength = dict[str, dict[Any, float]]


def measure_strength(
    problem: Problem, stages: Mapping[str, LinearStage], controls: Mapping[str, ControlSet]
) -> Strength:
    """Each treatment's first-stage F statistic, given any `controls`. Warns if one is low."""
    strength = {}
    for name in list_tabular_unknowns(problem):
        stage = controls[name].apply(stages[name]).stage if name in controls else stages[name]
        schema, treatments = problem.inputs[name], np.flatnonzero(~stage.exogenous)
        labels = schema.get_feature_names()
        pairs = zip(treatments, compute_instrument_strength(stage), strict=True)
        statistics = {labels[index]: float(f) for index, f in pairs}
        strength[schema.argument] = statistics
        if weak := [label for label, f in statistics.items() if f < WEAK_F_THRESHOLD]:
            warn_caller(
                f"The instruments {problem.instruments[name].argument} are weak for the columns "
                f"{weak[:10]} of {schema.argument}: the first-stage F statistic is as low as "
                f"{min(statistics.values()):.1f}, under {WEAK_F_THRESHOLD:g}. The fit may be far "
                "from the truth. If a column is exogenous, add it to the instruments.",
                WeakInstrumentWarning,
            )
    return strength


def describe_restrictions(
    problem: Problem, stages: Mapping[str, LinearStage], controls: Mapping[str, ControlSet]
) -> Iterator[str]:
    """A note for each stage whose instruments the covariates determine."""
    for name, selected in controls.items():
        if (restriction := selected.restriction) is None or name not in stages:
            continue
        inputs, instruments = problem.inputs[name], problem.instruments[name]
        linear, stage = selected.linear, stages[name]
        columns = _match_columns(linear.X[:, restriction.columns], stage.X)
        effect_names = [inputs.get_column_name(index) for index in inputs.coded]
        sources = np.unique(inputs.get_source_columns()[columns]).tolist()
        covariates = [repr(inputs.get_column_name(index)) for index in sources]
        covariates += [
            repr(effect_names[index])
            if index < len(effect_names)
            else f"column {index - len(effect_names)} of absorb"
            for index in np.flatnonzero(restriction.effects)
        ]
        columns = np.flatnonzero(stage.excluded)
        if len(columns) <= MAX_MODELED_COLUMNS and stage.moment.categories is None:
            within = stage.effects.demean(stage.Z)
            columns = _match_columns(linear.leading_instruments[:, restriction.instruments], within)
        sources = np.unique(instruments.get_source_columns()[columns]).tolist()
        subject = [repr(instruments.get_column_name(index)) for index in sources]
        yield (
            f"The instrument ({_join_names(subject) or instruments.argument}) is determined by the "
            f"covariates ({_join_names(covariates)}), so flexible controls would erase it. "
            "The estimate rests on a restriction: those covariates affect the outcome only through "
            "smooth or additive terms, which cannot reproduce the instrument."
        )


def _match_columns(columns: Array, X: Array) -> Array:
    """For each of `columns`, the index of the most correlated column of X."""
    rows = thin_rows(len(X), LARGE_SUBSAMPLE)
    columns, X = (matrix[rows] - matrix[rows].mean(axis=0) for matrix in (columns, X))
    return np.asarray(np.argmax(np.abs(columns.T @ X) / (np.linalg.norm(X, axis=0) + TINY), axis=1))


def _join_names(names: list[str], limit: int = 6) -> str:
    return ", ".join(names[:limit]) + f" and {len(names) - limit} more" * (len(names) > limit)
