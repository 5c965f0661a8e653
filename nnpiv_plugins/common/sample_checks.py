"""The checks that every fit runs on its data, before it starts."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nnpiv_core.plugin import (
    DataWarning,
    Problem,
    Schema,
    get_varying_mask,
    is_nested_in,
    warn_caller,
)
from nnpiv_plugins.common.declared_roles import check_declared_roles
from nnpiv_plugins.common.linear.data_quality import (
    find_collinear_treatments,
    find_near_duplicates,
    find_outlier_columns,
)
from nnpiv_plugins.common.linear.stage import LinearStage


def list_tabular_unknowns(problem: Problem) -> list[str]:
    """The unknowns with no image arguments. A linear first stage is uninformative for pixels."""
    return [
        name
        for name, schema in problem.inputs.items()
        if not (schema.image_shape or problem.instruments[name].image_shape)
    ]


def make_linear_stages(problem: Problem) -> dict[str, LinearStage]:
    return {name: LinearStage(problem.game.stage(name)) for name in list_tabular_unknowns(problem)}


def check_sample(
    problem: Problem, stages: dict[str, LinearStage], absorbs: bool
) -> tuple[str, ...]:
    """Check the tabular stages, and return notes for the summary."""
    problem.check_levels()
    stages = {name: stages[name] for name in list_tabular_unknowns(problem)}
    if absorbs and stages:
        _check_absorbed(problem, stages["g"])
    notes = tuple(
        *check_declared_roles(problem.inputs[name], problem.instruments[name], stage)
        for name, stage in stages.items()
    )
    if levels := problem.outcome_levels:
        notes += (f"In Y, 1 stands for {levels[1]!r} and 0 for {levels[0]!r}.",)
    return notes + _report_data_quality(problem, stages)


def _check_absorbed(problem: Problem, stage: LinearStage) -> None:
    """Raise if a treatment, or every instrument, is collinear with the absorbed effects."""
    inputs, instruments = problem.inputs["g"], problem.instruments["g"]
    treatments, excluded = stage.treatments_within, stage.instruments_within
    for index in np.flatnonzero(~stage.exogenous)[treatments.get_collinear_mask()]:
        raise ValueError(
            f"Column {inputs.get_feature_names()[index]!r} of {inputs.argument} does not vary "
            "within the levels of absorb, so it is collinear with their effects. Absorb fewer "
            "columns."
        )
    categories = () if stage.moment.categories is None else stage.moment.categories.T
    collinear = [*excluded.get_collinear_mask()]
    for category in categories:
        collinear.append(any(is_nested_in(factor, category) for factor in stage.effects.factors))
    if treatments.width and collinear and all(collinear):
        raise ValueError(
            f"No instrument in {instruments.argument} varies within the levels of absorb, so "
            "nothing is identified. Absorb fewer columns."
        )


def _report_data_quality(problem: Problem, stages: dict[str, LinearStage]) -> tuple[str, ...]:
    """Warn of each data issue. Return the messages, and any other notes for the summary."""
    messages = tuple(*_find_data_issues(problem, name, stage) for name, stage in stages.items())
    for message in messages:
        warn_caller(message, DataWarning)
    return messages + tuple(
        f"The instruments {problem.instruments[name].argument} each vary within one cluster, so "
        "the first stage and its F go by row. They are confounded with cluster-level shocks."
        for name, stage in stages.items()
        if stage.jackknife_units is not stage.clusters
    )


def _find_data_issues(problem: Problem, name: str, stage: LinearStage) -> Iterator[str]:
    inputs, instruments = problem.inputs[name], problem.instruments[name]
    for index, instrument_index in find_near_duplicates(stage):
        yield (
            f"Column {inputs.get_feature_names()[index]!r} of {inputs.argument} nearly matches "
            f"column {instruments.get_feature_names()[instrument_index]!r} of "
            f"{instruments.argument}, but not on every row, so it counts as a treatment. If it is "
            "a covariate, give both the same values."
        )
    if collinear := [
        inputs.get_feature_names()[index] for index in find_collinear_treatments(stage)
    ]:
        yield (
            f"The columns {collinear[:10]} of {inputs.argument} are treatments too nearly "
            "collinear for their slopes to be identified, as products with powers of a calendar "
            "year are. Centre such a column before multiplying."
        )
    yield from dict.fromkeys(
        (*_find_variant_spellings(inputs), *_find_variant_spellings(instruments))
    )
    if name != list(problem.inputs)[-1]:
        yield from _find_extrapolated_levels(problem, name)
    yield from _find_outliers(problem, name, stage)


def _find_outliers(problem: Problem, name: str, stage: LinearStage) -> Iterator[str]:
    """Outliers on a moment's rows: in its inputs, its excluded instruments, and its Y or W."""
    moment = problem.game.moments[name]
    used = moment.share > 0
    argument, vector = ("Y", moment.target) if name == "g" else ("W", -moment.coefficients["g"])
    vector = vector[used]
    outliers = [(argument, vector, rows) for _, rows in find_outlier_columns(vector[:, None])]
    for schema, X, checked in (
        (problem.inputs[name], stage.X, np.ones_like(stage.exogenous)),
        (problem.instruments[name], stage.Z, stage.excluded),
    ):
        outliers += [
            (
                f"column {schema.get_feature_names()[index]!r} of {schema.argument}",
                X[:, index],
                rows,
            )
            for index, rows in find_outlier_columns(X)
            if checked[index]
        ]
    for location, values, rows in outliers:
        row_numbers = np.flatnonzero(problem.rows)[used][rows[:5]].tolist()
        yield (
            f"In {location}, {len(rows)} of {len(values):,} rows lie far beyond the rest and "
            f"dominate the fit: rows {row_numbers}{' and others' * (len(rows) > 5)}, with values "
            f"such as {values[rows[0]]:.10g}. If that is a code for missing data, drop them."
        )


def _find_extrapolated_levels(problem: Problem, name: str) -> Iterator[str]:
    """Levels at which the second moment evaluates g, but which the first moment's rows lack."""
    schema, X = problem.inputs[name], problem.game.inputs[name]
    first, second = (moment.share > 0 for moment in problem.game.moments.values())
    for column_index, label in dict(schema.unused).items():
        dummies = X[:, schema.get_source_columns() == column_index]
        unseen = (dummies[second] != dummies[first.argmax()])[:, ~get_varying_mask(dummies[first])]
        if row_count := int(unseen.any(axis=1).sum()):
            column = schema.get_column_name(column_index)
            yield (
                f"Column {column!r} of {schema.argument} has levels such as {label!r} on "
                f"{row_count} rows of the second subset and none of the first, so g is "
                "extrapolated there. Merge them with other levels, or drop those rows."
            )


def _find_variant_spellings(schema: Schema) -> Iterator[str]:
    """Labels that differ only in case, whitespace, a trailing period or Unicode normalization."""
    for column_index, levels in schema.levels.items():
        spellings = defaultdict(list)
        for label in levels:
            normalized = unicodedata.normalize("NFKC", str(label)).strip().rstrip(".")
            spellings[normalized.casefold() if len(normalized) > 1 else normalized].append(label)
        for first, second, *_ in [group for group in spellings.values() if len(group) > 1][:1]:
            yield (
                f"Column {schema.get_column_name(column_index)!r} has the levels {first!r} and "
                f"{second!r}, which count as different. If they are the same, spell them alike."
            )
