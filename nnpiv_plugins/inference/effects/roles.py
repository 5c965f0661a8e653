"""A frame's columns by their roles in a study, and the calls of `debias` on them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, TypedDict

import numpy as np

from nnpiv_core.plugin import (
    MIN_ROWS,
    Array,
    Table,
    UnknownKeywordError,
    as_column_list,
    check_same_index,
    format_unknown_name,
    get_column_names,
    is_nested,
    read_labels,
    read_table,
    read_vector,
    resolve_role_indices,
)
from nnpiv_plugins.common.adapters import expand_estimator_name
from nnpiv_plugins.inference.debiasing import debias, debias_nested
from nnpiv_plugins.inference.external_estimators import SequentialEstimator
from nnpiv_plugins.inference.results import Inference
from nnpiv_plugins.inference.targets import Conditional

Columns = str | Sequence[str]
SINGLE_COLUMN_ROLES = ("outcome", "treatment", "experiment")
OPTIONAL_ROLES = ("covariates", "later_covariates")


class Options(TypedDict, total=False):
    """The keywords that every study takes. Those from `random_state` on go to `debias`.

    Attributes:
        covariates: The columns X, which come before the treatment.
        by: A covariate, for the effect given each of its values. It need not be in `covariates`.
        at: Those values, as in `Conditional`.
        estimator: Any estimator, one-stage or nested, or its name; or the name of a backend, for
            `NPIV` with that backend alone. The default is `NPIV`.
        groups: One or two columns of cluster labels: their names, or the columns themselves.
        sample_weight: Likewise, a column of weights.
    """

    covariates: Columns | None
    by: str | None
    at: Any
    estimator: Any
    groups: Any
    sample_weight: Any
    random_state: Any
    n_jobs: int | None
    n_folds: int
    n_repeats: int
    basis: Any
    curvature: float
    verbose: bool | int


def _resolve_names(role: str, columns: Any, names: Sequence[Any]) -> list[Any]:
    indices = resolve_role_indices("frame", role, columns, names, len(names))
    return [names[index] for index in indices]


class Roles:
    """Reads only the columns that have a role, so the others may contain anything."""

    def __init__(self, frame: Any, options: Options, **roles: Any) -> None:
        for keyword in options.keys() - (known := Options.__annotations__):
            raise UnknownKeywordError(format_unknown_name("keyword", keyword, [*roles, *known]))
        if (names := get_column_names(frame)) is None:
            raise TypeError(f"frame must be an eager data frame; got {type(frame).__name__}.")
        self.keywords: dict[str, Any] = dict(options)
        self.estimator, self.by, self.at, covariates = (
            self.keywords.pop(name, None) for name in ("estimator", "by", "at", "covariates")
        )
        if self.by is None and self.at is not None:
            raise ValueError("at gives values of the column by. Give both, or neither.")
        roles["covariates"] = covariates
        self.columns = {role: _resolve_names(role, roles[role], names) for role in roles}
        if self.by is not None:
            if len(by := _resolve_names("by", self.by, names)) != 1:
                raise ValueError(f"by must be one column; got {self.by!r}.")
            [self.by] = by
            self.columns["covariates"] += [self.by] * (self.by not in self.columns["covariates"])
        self.table = read_table("frame", frame, self._validate_columns())
        self.notes: tuple[str, ...] = ()
        self.direction = ""
        self.used_rows = np.ones(len(self.table), dtype=bool)
        for name, read in (("groups", read_labels), ("sample_weight", read_table)):
            value: Any = self.keywords.get(name)
            is_short_list = isinstance(value, list | tuple) and len(value) in (1, 2)
            if np.isscalar(value[0] if is_short_list else value):
                self.keywords[name] = read("frame", frame, as_column_list(value))
            elif value is not None:
                check_same_index(**{"frame": frame, name: value})
        if (weights := self.keywords.get("sample_weight")) is not None:
            weights = read_vector("sample_weight", weights).values[:, 0]
            self.used_rows &= weights != 0 if len(weights) == len(self.table) else True

    def get_column(self, role: str) -> Any:
        return self.columns[role][0]

    def recode_binary(self, role: str, required: Any = True, advice: str = "") -> Array:
        """Recode a two-valued column as 0 and 1, and return where it is 1."""
        column, rows = self._select_columns([role]), self.used_rows & required
        column.check_finite(rows)
        name = self.get_column(role)
        if len(observed := column.take(rows).get_unique_values(0).tolist()) != 2:
            raise ValueError(
                f"{role} must be binary, but column {name!r} has {len(observed)} value(s) on the "
                f"rows that use it. {advice}".strip()
            )
        low, high = observed
        if (low, high) != (0, 1):
            self.notes += (f"In {name}, 1 stands for {high!r} and 0 for {low!r}.",)
        levels = dict(self.table.levels)
        if levels.pop(self.table.get_column_index(name), None) and (low, high) != (0, 1):
            self.direction += f", {name} {high} against {low}"
        is_high = column.values[:, 0] == column.values[rows].max()
        self.table = replace(self.table, levels=levels).with_column(name, is_high & rows)
        return np.asarray(is_high)

    def read_indicator(self, role: str) -> Array:
        """A column of 0 and 1, or of booleans. Other labels would be ambiguous."""
        notes, indicator = self.notes, self.recode_binary(role)
        if self.notes != notes:
            raise ValueError(
                f"{role} must be 0 or 1, or true or false. Convert {self.get_column(role)!r}."
            )
        return indicator

    def check_paths(self, d1: Array, d2: Array) -> None:
        for path in product((0, 1), repeat=2):
            row_count = np.sum(self.used_rows & (d1 == path[0]) & (d2 == path[1]))
            if row_count < MIN_ROWS:
                raise ValueError(
                    f"Only {row_count} rows have the treatments {path}, so that path is not "
                    f"identified. Each of the four needs at least {MIN_ROWS}."
                )

    def estimate_one_stage(self, target: Any, *roles: str, proxied: bool = False) -> Inference:
        """Debias `target` for a g whose inputs are `roles` and the covariates."""
        T, Z = self._select_inputs_and_instruments(roles, proxied)
        target, Y = self._condition_target(target), self._read_outcome(True)
        estimator = self._resolve_estimator(nested=False)
        if is_nested(estimator):  # With identical stages, h equals g.
            result = debias_nested(estimator, target, T, T, Z, Z, Y, **self.keywords)
        else:
            result = debias(estimator, target, Z, T, Y, **self.keywords)
        return self._attach_notes(result)

    def estimate_nested(
        self,
        target: Any,
        g_roles: Sequence[str],
        h_roles: Sequence[str],
        g_rows: Array,
        h_rows: Array | None = None,
        *,
        proxied: bool = False,
        population: Array | None = None,
    ) -> Inference:
        """Debias `target`, with g learned on `g_rows`, and h on `h_rows` or on all rows."""
        A, D = self._select_inputs_and_instruments(g_roles, proxied)
        B, C = self._select_inputs_and_instruments(h_roles, proxied)
        estimator, Y = self._resolve_estimator(nested=True), self._read_outcome(g_rows)
        if getattr(estimator, "monotonic_cst", None) is not None:
            raise TypeError("This study is a nested problem, which takes no monotonic_cst.")
        result = debias_nested(
            estimator if is_nested(estimator) else SequentialEstimator(estimator),
            self._condition_target(target),
            *(A, B, C, D, Y),
            subsetted=True,
            subset_ind1=g_rows,
            subset_ind2=np.ones_like(g_rows) if h_rows is None else h_rows,
            population=population,
            **self.keywords,
        )
        return self._attach_notes(result)

    def _attach_notes(self, result: Inference) -> Inference:
        several = len(result) > 1 or result.labels[0].point is not None
        result = replace(result, several=several, notes=result.notes + self.notes)
        return result.add_direction(self.direction)

    def _validate_columns(self) -> list[Any]:
        """Check each role's column count and that no column has two roles. Return the columns."""
        column_roles: dict[Any, str] = {}
        for role, columns in self.columns.items():
            if role in SINGLE_COLUMN_ROLES and len(columns) != 1:
                raise ValueError(f"{role} needs one column of the frame; got {columns}.")
            if role not in OPTIONAL_ROLES and not columns:
                raise ValueError(f"{role} needs at least one column of the frame; got {columns}.")
            for column in columns:
                if column in column_roles:
                    second_role = "by" if column == self.by else role
                    conflict = f"in both {column_roles[column]} and {second_role}"
                    if column_roles[column] == second_role:
                        conflict = f"twice in {role}"
                    raise ValueError(
                        f"Column {column!r} is {conflict}, but may have only one role."
                    )
                column_roles[column] = role
        return list(column_roles)

    def _select_columns(self, roles: Sequence[str]) -> Table:
        declared = tuple((role, column) for role in roles for column in self.columns[role])
        return replace(self.table.select([column for _, column in declared]), roles=declared)

    def _select_inputs_and_instruments(
        self, roles: Sequence[str], proxied: bool
    ) -> tuple[Table, Table]:
        inputs, instruments = (
            self._select_columns([*roles, *[proxies] * proxied, "covariates"])
            for proxies in ("outcome_proxies", "treatment_proxies")
        )
        inputs.check_finite(self.used_rows)
        instruments.check_finite(self.used_rows)
        return inputs, instruments

    def _read_outcome(self, required: Any) -> Table:
        outcome = read_vector("outcome", self._select_columns(["outcome"]), is_outcome=True)
        outcome.check_finite(self.used_rows & required)
        return outcome

    def _condition_target(self, target: Any) -> Any:
        return target if self.by is None else Conditional(target, self.by, self.at)

    def _resolve_estimator(self, nested: bool) -> Any:
        estimator = expand_estimator_name(self.estimator, nested)
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise TypeError(f"estimator must be an instance or a name; got {estimator!r}.")
        return estimator
