"""Reading arrays, lists, tensors and frames into a `Table`."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from nnpiv_core.data.table import Table, check_cells, resolve_column_indices
from nnpiv_core.data.text import check_labels
from nnpiv_core.protocols import Array


def read_table(
    argument: str, data: Any, columns: Sequence[Any] | None = None, *, any_text: bool = False
) -> Table:
    """Read one argument. One-dimensional data is one column.

    With `columns`, names or indices, only those are read and validated.
    Numbers that are stored as text are rejected, unless `any_text` makes them labels.
    """
    if isinstance(data, Table):
        table = replace(data, argument=argument)
        return table if columns is None else table.select(columns)
    if data is None or issparse(data):
        raise TypeError(
            f"{argument} must be a dense array or a frame, not None or sparse; "
            f"got {type(data).__name__}."
        )
    native = to_narwhals(data)
    if isinstance(native, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame. Collect it first.")
    if isinstance(native, nw.Series):
        table = _build_table(argument, [_read_series(argument, native)], None, any_text)
        return read_table(argument, table, columns)
    if not isinstance(native, nw.DataFrame):
        return _read_array(argument, data, columns, any_text)
    all_names = native.columns
    indices = resolve_column_indices(argument, columns, all_names, len(all_names))
    names = tuple(all_names[index] for index in indices)
    check_cells(argument, len(native), len(names))
    parsed = [_read_series(argument, native.get_column(name)) for name in names]
    return _build_table(argument, parsed, names, any_text)


def get_column_names(data: Any) -> tuple[Any, ...] | None:
    """The names that `read_table` would find, without reading any values."""
    if isinstance(data, Table):
        return data.names
    native = to_narwhals(data)
    return tuple(native.columns) if isinstance(native, nw.DataFrame) else None


def to_narwhals(data: Any) -> Any:
    """A narwhals frame or series if the data is one. Duplicate pandas names are numbered."""
    arrow, pandas = nw.dependencies.get_pyarrow(), nw.dependencies.get_pandas()
    if arrow and isinstance(data, arrow.RecordBatch | arrow.Array):
        data = arrow.chunked_array([data]) if isinstance(data, arrow.Array) else arrow.table(data)
    if pandas and isinstance(data, pandas.api.extensions.ExtensionArray | pandas.CategoricalIndex):
        data = pandas.Series(data)
    if nw.dependencies.is_pandas_like_dataframe(data) and data.columns.has_duplicates:
        names = list(data.columns)
        counted = [(name, names[: index + 1].count(name)) for index, name in enumerate(names)]
        data = data.set_axis([f"{name} ({n})" if n > 1 else name for name, n in counted], axis=1)
    return nw.from_native(data, allow_series=True, pass_through=True)


def fill_masked(data: Any) -> Any:
    """Replace the masked entries of a masked array with None. Other data is unchanged."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    return data


def _read_array(argument: str, data: Any, columns: Sequence[Any] | None, any_text: bool) -> Table:
    if hasattr(data, "detach"):  # NumPy rejects a tensor that tracks gradients.
        data = data.detach().cpu()
        data = data.resolve_conj().cdouble() if data.is_complex() else data.double()
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{argument} must have rows of equal length: {error}") from None
    if array.ndim == 0:
        raise TypeError(
            f"{argument} must be an array, a list or a frame; got {type(data).__name__}."
        )
    if array.size == 0:
        raise ValueError(f"{argument} has no rows or no columns: its shape is {array.shape}.")
    check_cells(argument, len(array), array[0].size if array.ndim > 1 else 1)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} must hold real numbers.")
    if array.dtype.kind not in "biufOUST":
        raise TypeError(f"{argument} must hold real numbers or labels; got {array.dtype}.")
    if array.dtype.kind in "OUST":
        objects = np.asarray(fill_masked(data), dtype=object).reshape(len(array), -1).T
        indices = resolve_column_indices(argument, columns, None, len(objects))
        parsed = [_read_objects(argument, index, list(objects[index])) for index in indices]
        return _build_table(argument, parsed, None, any_text)
    values = np.ascontiguousarray(array.reshape(len(array), -1), dtype=float)
    if isinstance(data, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(data).reshape(values.shape), np.nan, values)
    table = Table(argument, values, image_shape=array.shape[1:] if array.ndim > 2 else None)
    return read_table(argument, table, columns)


class Column(NamedTuple):
    """Numbers, or codes with their `levels`, which are `text` unless their type is categorical."""

    values: Array
    levels: tuple[Any, ...] | None = None
    text: bool = False


def _read_series(argument: str, series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        # Arrow does not cast an integer that a float would round.
        numbers = series if dtype in (nw.Int64, nw.UInt64) else series.cast(nw.Float64)
        return Column(np.asarray(numbers.to_numpy(), dtype=float))
    if dtype.is_temporal() or dtype.is_nested():
        raise TypeError(
            f"Column {series.name!r} of {argument} has the type {dtype}. "
            "Convert it to numbers or to labels."
        )
    if dtype in (nw.Categorical, nw.Enum):
        return encode_labels(series.to_list(), _get_declared_levels(series))
    # narwhals infers String for a pandas object column from its first 100 rows only.
    return _read_objects(argument, series.name or 0, series.to_list())


def _get_declared_levels(series: nw.Series[Any]) -> Sequence[Any]:
    """The levels of an ordered categorical, such as a Stata file's labels in the order of codes."""
    if isinstance(series.dtype, nw.Enum):
        return series.dtype.categories
    is_arrow = series.implementation.is_pyarrow()
    if not (is_arrow or hasattr(series.to_native().dtype, "pyarrow_dtype")):
        return ()
    arrow = series.to_arrow()
    chunks = getattr(arrow, "chunks", [arrow]) if arrow.type.ordered else []
    return [label for chunk in chunks for label in chunk.dictionary.to_pylist()]


def _read_objects(argument: str, name: Any, objects: list[Any]) -> Column:
    """Read a column of no declared type."""
    examples = dict(zip(map(type, objects), objects, strict=True))
    float_types = {cls for cls in examples if issubclass(cls, float | np.floating)}
    types = {cls for cls, example in examples.items() if not _is_missing(example)} - float_types
    if all(issubclass(cls, Real | Decimal | np.bool_) for cls in types):
        numbers = [np.nan if _is_missing(value) else value for value in objects]
        return Column(np.array(numbers, dtype=float))
    if all(issubclass(cls, str | bytes) for cls in types):
        column = encode_labels(objects)._replace(text=True)
        if all(isinstance(level, str | bytes) for level in column.levels or ()):
            return column
    present = [value for value in objects if not _is_missing(value)]
    type_names = " and ".join(sorted({type(value).__name__ for value in present}))
    example = next(value for value in present if not isinstance(value, Real | Decimal))
    raise TypeError(
        f"Column {name!r} of {argument} holds {type_names}, such as {example!r}. Convert it to "
        "numbers, to strings or to a categorical type."
    )


def encode_labels(objects: Sequence[Any], order: Sequence[Any] = ()) -> Column:
    ranks = {label: rank for rank, label in enumerate(order)}
    labels = (label for label in set(objects) if not _is_missing(label))
    levels = tuple(sorted(labels, key=ranks.__getitem__ if order else _get_sort_key))
    lookup = {level: code for code, level in enumerate(levels)}
    codes = np.fromiter(map(lookup.get, objects, repeat(np.nan)), float, len(objects))
    return Column(codes, levels)


def _get_sort_key(label: Any) -> tuple[Any, ...]:
    """Numbers and intervals by value, then other labels in case-insensitive alphabetical order."""
    value = getattr(label, "left", label)
    text = str(label)
    return (0, value, text) if isinstance(value, Real) else (1, text.casefold(), text)


def _is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA, whose comparisons return itself."""
    if isinstance(value, np.ndarray):
        return False
    equals_itself = value == value
    return value is None or not (equals_itself is True or equals_itself is np.True_)


def _build_table(
    argument: str, columns: list[Column], names: tuple[Any, ...] | None, any_text: bool
) -> Table:
    if not columns or not len(columns[0].values):
        raise ValueError(f"{argument} has no rows or no columns: it has 0 values.")
    levels = {
        index: column.levels for index, column in enumerate(columns) if column.levels is not None
    }
    table = Table(argument, np.column_stack([column.values for column in columns]), names, levels)
    for index, labels in levels.items():
        if columns[index].text and not any_text:
            check_labels(f"Column {table.get_column_name(index)!r} of {argument}", labels)
    return table


def read_vector(argument: str, data: Any, *, is_outcome: bool = False) -> Table:
    """Read one numeric column. An outcome may instead have two labels, whose codes are 0 and 1."""
    table = read_table(argument, data)
    if table.values.shape[1] != 1:
        raise ValueError(f"{argument} must be one column; its shape is {table.values.shape}.")
    if table.levels:
        labels = table.levels[0]
        if not all(isinstance(label, Real | np.bool_) for label in labels):
            if is_outcome and len(labels) == 2:
                return table
            raise TypeError(
                f"{argument} must be numeric{', or have two labels' * is_outcome}; it holds "
                f"{len(labels)} label(s), such as {labels[0]!r}. Convert it to numbers."
            )
        codes = np.nan_to_num(table.values, nan=len(labels)).astype(int)
        return Table(argument, np.array([*labels, np.nan], dtype=float)[codes], table.names)
    return table
