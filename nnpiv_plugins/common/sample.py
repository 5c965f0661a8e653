"""The arguments of a `fit`, stored for fitting and scoring estimators on subsets of the rows."""

from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

from nnpiv_core.plugin import (
    LABEL_ROLES,
    Array,
    Problem,
    Table,
    check_same_index,
    is_scalar,
    nested_problem,
    one_stage_problem,
    read_labels,
    read_table,
    read_vector,
)

MATRIX_ARGUMENTS = ("Z", "T", "A", "B", "C", "D")


@dataclass(frozen=True)
class Sample:
    """A problem, and its arguments by name. Both hold only the rows that have positive weight."""

    problem: Problem
    arguments: dict[str, Any]

    @classmethod
    def from_arguments(
        cls, nested: bool, *data: Any, compact: bool = False, **keywords: Any
    ) -> Sample:
        """Validate the arguments of a one-stage or a nested `fit`."""
        build: Any = nested_problem if nested else one_stage_problem
        given = signature(build).bind(*data, **keywords).arguments
        arguments = {name: _read_argument(name, value) for name, value in given.items()}
        problem = build(**arguments, compact=compact)
        check_same_index(**given)
        rows = slice(None) if problem.rows.all() else problem.rows
        arguments = {
            name: value if is_scalar(value) else value.take(rows)
            for name, value in arguments.items()
            if value is not None
        }
        return cls(problem, arguments)

    def __len__(self) -> int:
        return len(self.problem.game)

    def get_fit_arguments(self, rows: Array) -> dict[str, Any]:
        """The keywords of a `fit` on a subset of the rows, as arrays where they can be."""
        return {
            name: value if is_scalar(value) else _to_fit_argument(name, value.take(rows))
            for name, value in self.arguments.items()
        }

    def get_inputs(self, unknown: str) -> Table:
        return self.arguments[self.problem.inputs[unknown].argument]

    def predict_unknowns(self, fitted: Any, rows: Array | slice = slice(None)) -> dict[str, Array]:
        """A fitted estimator's g, and its h if it has one, on a subset of the rows."""
        inputs = [
            self.get_inputs(name).take(rows).to_array_if_unnamed() for name in self.problem.inputs
        ]
        if len(inputs) == 1:
            return {"g": fitted.predict(*inputs)}
        h, g = fitted.predict(*inputs[::-1])
        return {"g": g, "h": h}


def _to_fit_argument(argument: str, table: Table) -> Table | Array:
    if argument in MATRIX_ARGUMENTS:
        return replace(table, is_fold=True).to_array_if_unnamed()
    return table.values[:, 0] if table.values.shape[1] == 1 else table.values


def _read_argument(argument: str, data: Any) -> Any:
    if is_scalar(data) and argument not in (*MATRIX_ARGUMENTS, "Y"):
        return data
    if argument not in (*MATRIX_ARGUMENTS, *LABEL_ROLES):
        return read_vector(argument, data, is_outcome=argument == "Y")
    return (read_labels if argument in LABEL_ROLES else read_table)(argument, data)
