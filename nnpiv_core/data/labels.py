"""Reading `groups` and `absorb`: columns of labels of any type, compared only for equality."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from nnpiv_core.data.reading import encode_labels, fill_masked, read_table, to_narwhals
from nnpiv_core.data.table import Table, resolve_column_indices
from nnpiv_core.protocols import Array

LABEL_ROLES = ("groups", "absorb")


def read_labels(argument: str, data: Any, columns: Sequence[Any] | None = None) -> Table:
    """Factorize each column, with no limit on its levels. A missing value becomes NaN.

    With `columns`, names or indices, only those are read.
    """
    if isinstance(data, Table):
        return read_table(argument, data, columns)
    native, names = to_narwhals(data), None
    if isinstance(native, nw.DataFrame):
        vectors: list[Any] = list(native.iter_columns())
        names = tuple(native.columns)
    elif isinstance(native, nw.Series):
        vectors = [native]
    elif columns is None and is_list_of_columns(data):
        parts = [read_labels(argument, column).values for column in data]
        if len(lengths := set(map(len, parts))) > 1:
            raise ValueError(f"The columns of {argument} differ in length: {sorted(lengths)}.")
        return Table(argument, np.hstack(parts))
    else:
        array = np.asarray(fill_masked(data), object if isinstance(data, list | tuple) else None)
        if array.ndim not in (1, 2) or not array.size:
            raise ValueError(
                f"{argument} must hold a label for each row, in one or more columns; its shape is "
                f"{array.shape}. Pass the column itself, not its name."
            )
        vectors = list(array.reshape(len(array), -1).T)
    indices = resolve_column_indices(argument, columns, names, len(vectors))
    values = np.column_stack([_factorize_column(np.asarray(vectors[index])) for index in indices])
    return Table(argument, values, names and tuple(names[index] for index in indices))


def is_list_of_columns(data: Any) -> bool:
    """Whether this is `[unit, year]`, and not a list of rows."""
    is_sequence = isinstance(data, list | tuple) and len(data) > 0
    return is_sequence and np.ndim(data[0]) == 1 and len(data[0]) > len(data)


def _factorize_column(column: Array) -> Array:
    if column.dtype.kind == "O":
        return encode_labels(column.tolist())[0]
    return np.where(column == column, np.unique(column, return_inverse=True)[1], np.nan)


def encode_by_first_occurrence(table: Table, used: Array) -> Array:
    """Number the labels by first occurrence, so their values do not matter. Unused rows get 0."""
    table.check_finite(used)
    labels = np.zeros(table.values.shape, dtype=int)
    rows = slice(None) if used.all() else used
    for index, column in enumerate(table.values[rows].T):
        codes = column.astype(int)
        first_rows = np.full(codes.max() + 1, len(codes))
        np.minimum.at(first_rows, codes, np.arange(len(codes)))
        labels[rows, index] = (np.cumsum(np.bincount(first_rows)) - 1)[first_rows][codes]
    return labels
