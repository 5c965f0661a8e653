"""The two problems: every argument of `fit` is validated here, and becomes a game."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from nnpiv_core.arrays import get_varying_mask, is_nested_in
from nnpiv_core.data.labels import (
    LABEL_ROLES,
    encode_by_first_occurrence,
    is_list_of_columns,
    read_labels,
)
from nnpiv_core.data.reading import read_table, read_vector, to_narwhals
from nnpiv_core.data.schema import Schema
from nnpiv_core.data.table import Table, check_cells
from nnpiv_core.game import Game, Moment
from nnpiv_core.protocols import Array

# Half-sample fits and a robust variance need at least this many rows.
MIN_ROWS = 10
# In a compact problem, a category with more levels than this gets no dummies.
MAX_DUMMY_LEVELS = 30


@dataclass(frozen=True)
class Problem:
    """A game in the data's own units, with what is needed to encode and name its columns.

    In a compact problem, a many-level category among both the inputs and the instruments comes
    first in its moment's `absorbed` labels. One among the instruments alone is in its `categories`.

    Attributes:
        game: The game. Rows with no sample weight are left out.
        inputs: The schema of each unknown's inputs.
        instruments: The schema of each moment's instruments.
        rows: Which of the caller's rows the game holds, as a mask.
        outcome_levels: The labels that Y's 0 and 1 stand for, or nothing if it is numeric.
    """

    game: Game
    inputs: dict[str, Schema]
    instruments: dict[str, Schema]
    rows: Array
    outcome_levels: tuple[Any, ...] = ()

    def check_levels(self) -> None:
        """Raise if a category has nearly a level for each row."""
        for schema in (*self.inputs.values(), *self.instruments.values()):
            schema.check_levels(len(self.rows))

    def sample(self, rows: Array) -> Problem:
        """The problem on a subset of the game's rows."""
        kept = np.zeros_like(self.rows)
        kept[np.flatnonzero(self.rows)[rows]] = True
        return replace(self, game=self.game.sample(rows), rows=kept)


class _Stage(NamedTuple):
    """An unknown and its moment, before encoding."""

    inputs: Table
    instruments: Table
    coefficients: dict[str, Array]
    target: Array
    used: Array


def one_stage_problem(
    Z: Any,
    T: Any,
    Y: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    absorb: Any = None,
    compact: bool = False,
) -> Problem:
    """`E[g(T) + effects - Y | Z] = 0`."""
    labels = {"groups": groups, "absorb": absorb}
    tables = _read_arguments({"Z": Z, "T": T}, labels, Y, sample_weight=sample_weight)
    weights = _read_weights(tables)
    used = weights > 0
    outcome = _get_masked_vector(tables["Y"], used)
    stage = _Stage(tables["T"], tables["Z"], {"g": np.ones(len(used))}, outcome, used)
    return _assemble_problem({"g": stage}, weights, tables, compact)


def nested_problem(
    A: Any,
    B: Any,
    C: Any,
    D: Any,
    Y: Any,
    W: Any = None,
    subsetted: bool = False,
    subset_ind1: Any = None,
    subset_ind2: Any = None,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    compact: bool = False,
) -> Problem:
    """`E[g(A) - Y | D] = 0` and `E[h(B) - W g(A) | C] = 0`."""
    scalar_W = is_scalar(W)
    tables = _read_arguments(
        {"A": A, "B": B, "C": C, "D": D},
        {"groups": groups},
        Y,
        W=None if scalar_W else W,
        subset_ind1=subset_ind1,
        subset_ind2=subset_ind2,
        sample_weight=sample_weight,
    )
    weights = _read_weights(tables)
    ones = np.ones(len(weights))
    if scalar_W:
        tables["W"] = read_vector("W", np.full(len(ones), 1.0 if W is None else np.asarray(W)))
    first, second = _read_subsets(tables, subsetted, weights > 0)
    coefficients = {"g": -_get_masked_vector(tables["W"], second), "h": ones}
    outcome = _get_masked_vector(tables["Y"], first)
    stages = {
        "g": _Stage(tables["A"], tables["D"], {"g": ones}, outcome, first),
        "h": _Stage(tables["B"], tables["C"], coefficients, np.zeros(len(ones)), second),
    }
    return _assemble_problem(stages, weights, tables, compact)


def is_scalar(value: Any) -> bool:
    """Whether an argument is absent or one number, rather than a value for each row."""
    return value is None or isinstance(value, Real) or getattr(value, "shape", None) == ()


def _read_arguments(
    matrices: dict[str, Any], labels: dict[str, Any], Y: Any, **optional: Any
) -> dict[str, Table]:
    vectors = {"Y": Y} | {name: data for name, data in optional.items() if data is not None}
    tables = {name: read_table(name, data) for name, data in matrices.items()}
    tables |= {
        name: read_vector(name, data, is_outcome=name == "Y") for name, data in vectors.items()
    }
    tables |= {name: read_labels(name, data) for name, data in labels.items() if data is not None}
    if len({len(table) for table in tables.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(table)}" for name, table in tables.items())
        raise ValueError(f"Every argument needs the same number of rows, but {sizes}.")
    check_same_index(**matrices, **vectors, **labels)
    return tables


def check_same_index(**arguments: Any) -> None:
    """Raise if the pandas indexes of the arguments differ, or those in a list of label columns."""
    for role in LABEL_ROLES:
        if is_list_of_columns(columns := arguments.get(role, ())):
            arguments |= {f"{role}[{number}]": column for number, column in enumerate(columns)}
    natives = {name: to_narwhals(data) for name, data in arguments.items()}
    indexes = [
        (name, index)
        for name, native in natives.items()
        if isinstance(native, nw.DataFrame | nw.Series)
        and (index := nw.maybe_get_index(native)) is not None
    ]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise ValueError(
                f"The index of {name} differs from the index of {indexes[0][0]}, so their rows may "
                "not match. Align them, or pass arrays to match rows by position."
            )


def _get_masked_vector(table: Table, used: Array) -> Array:
    return _fill_unused_rows(table, used).values[:, 0] * used


def _read_weights(tables: dict[str, Table]) -> Array:
    if "sample_weight" not in tables:
        return np.ones(len(tables["Y"]))
    tables["sample_weight"].check_finite()
    weights = tables["sample_weight"].values[:, 0]
    if (weights < 0).any() or not weights.any():
        raise ValueError(
            "sample_weight must be non-negative and not all zero; "
            f"it ranges from {weights.min():g} to {weights.max():g}."
        )
    return weights / 2 ** np.floor(np.log2(weights.max()))


def _read_subsets(tables: dict[str, Table], subsetted: bool, kept: Array) -> tuple[Array, Array]:
    given = [name for name in ("subset_ind1", "subset_ind2") if name in tables]
    if not subsetted:
        if given:
            raise ValueError(f"{given[0]} was given without subsetted=True. Pass both or neither.")
        return kept, kept
    if "subset_ind1" not in given:
        raise ValueError("subsetted=True needs the mask subset_ind1.")
    masks = {name: tables[name].values[:, 0] for name in given}
    masks.setdefault("subset_ind2", 1 - masks["subset_ind1"])
    for name, mask in masks.items():
        binary = np.isin(mask, (0, 1))
        if not binary.all():
            raise ValueError(f"{name} must be binary (0 or 1); it holds {mask[~binary][0]:g}.")
        if (count := int(mask[kept].sum())) < MIN_ROWS:
            origin = "" if name in given else " (the complement of subset_ind1)"
            raise ValueError(
                f"{name}{origin} is {'too small' if count else 'empty'}: it selects {count} rows, "
                f"and a moment needs at least {MIN_ROWS}."
            )
    return (masks["subset_ind1"] == 1) & kept, (masks["subset_ind2"] == 1) & kept


def _assemble_problem(
    stages: dict[str, _Stage], weights: Array, tables: dict[str, Table], compact: bool
) -> Problem:
    kept = weights > 0
    if kept.sum() < MIN_ROWS:
        raise ValueError(
            f"The data has {kept.sum()} sample(s); a fit needs at least {MIN_ROWS} rows."
        )
    absorbed = [encode_by_first_occurrence(tables["absorb"], kept)] if "absorb" in tables else []
    input_schemas, instrument_schemas, filled = {}, {}, {}
    for name, stage in stages.items():
        X = _fill_unused_rows(stage.inputs, kept)
        Z = _fill_unused_rows(stage.instruments, stage.used)
        shared, coded, excluded = (
            _find_high_cardinality_columns(X, Z, stage.used) if compact else ((), (), ())
        )
        input_schemas[name] = Schema.from_table(X, shared, stage.used)
        instrument_schemas[name] = Schema.from_table(Z, coded)
        if not get_varying_mask(Z.values).any() and get_varying_mask(X.values[stage.used]).any():
            raise ValueError(
                f"Every column of {Z.argument} is constant while {X.argument} varies, so nothing "
                "is identified. Give an instrument that varies."
            )
        filled[name] = X, Z, excluded
    _check_dummy_cells([*input_schemas.values(), *instrument_schemas.values()], len(kept))
    inputs, moments = {}, {}
    for name, (X, Z, excluded) in filled.items():
        stage, inputs[name] = stages[name], input_schemas[name].encode(X)
        moments[name] = Moment(
            instrument_schemas[name].encode(Z),
            stage.coefficients,
            stage.target,
            stage.used / np.average(stage.used, weights=weights),
            _stack_labels([X.values[:, input_schemas[name].coded], *absorbed]),
            _stack_labels([Z.values[:, excluded]]),
        )
    clusters = _read_clusters(tables["groups"], kept) if "groups" in tables else None
    game = Game(inputs, moments, weights / weights[kept].mean(), clusters)
    game = game if kept.all() else game.sample(kept)
    return Problem(game, input_schemas, instrument_schemas, kept, tables["Y"].levels.get(0, ()))


def _check_dummy_cells(schemas: list[Schema], n_rows: int) -> None:
    """All arguments' dummies share one limit, since a small frame can expand to all of them."""
    counts = [sum(schema.count_dummies()) for schema in schemas]
    arguments = " + ".join(schema.argument for schema in schemas)
    check_cells(arguments, n_rows, sum(counts), schemas[np.argmax(counts)].describe_dummies())


def _fill_unused_rows(table: Table, used: Array) -> Table:
    """Validate the used rows, and overwrite the others with the first used row."""
    table.check_finite(used)
    if not used.all():
        table = table.take(np.where(used, np.arange(len(used)), used.argmax()))
    table.check_magnitudes()
    return table


def _find_high_cardinality_columns(X: Table, Z: Table, used: Array) -> tuple[tuple[int, ...], ...]:
    """Many-level columns: those of X that Z determines, all of Z's, and Z's excluded ones."""
    inputs, instruments = (
        {
            index: table.values[used, index].astype(int)
            for index, levels in table.levels.items()
            if len(levels) > MAX_DUMMY_LEVELS
        }
        for table in (X, Z)
    )
    shared = tuple(
        index
        for index, x in inputs.items()
        if any(is_nested_in(z, x) for z in instruments.values())
    )
    excluded = tuple(
        index
        for index, z in instruments.items()
        if not any(is_nested_in(inputs[j], z) for j in shared)
    )
    return shared, tuple(instruments), excluded


def _stack_labels(parts: list[Array]) -> Array | None:
    labels = np.hstack(parts).astype(int)
    return labels if labels.size else None


def _read_clusters(groups: Table, kept: Array) -> Array:
    labels = encode_by_first_occurrence(groups, kept)
    if labels.shape[1] > 2:
        raise ValueError(f"groups must be one column or two; its shape is {labels.shape}.")
    if not labels.any(axis=0).all():
        raise ValueError("groups has a single cluster in a column; it needs at least two.")
    return labels
