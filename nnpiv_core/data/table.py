"""The common representation of every data argument."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from nnpiv_core.arrays import thin_rows
from nnpiv_core.errors import format_unknown_name
from nnpiv_core.protocols import Array

# Fourth powers would overflow above this magnitude, and underflow below its reciprocal.
MAX_MAGNITUDE = 1e50
# Four gigabytes, of which a fit makes several copies.
MAX_CELLS = 500_000_000


@dataclass(frozen=True)
class Table:
    """One argument's data, as a float matrix with NaN for missing values.

    Attributes:
        argument: The argument's name, for error messages.
        values: One row for each observation. A categorical column holds indices into its levels.
        names: The column names, if the data had any.
        levels: The labels of each categorical column in order, by column index.
        image_shape: The shape of one observation, if it has more than one axis.
        is_fold: Whether this is a fold of a sample, so that a fit must accept its absent levels.
        roles: For each column, the role and the name or index that the user declared, if any.
    """

    argument: str
    values: Array
    names: tuple[Any, ...] | None = None
    levels: dict[int, tuple[Any, ...]] = field(default_factory=dict)
    image_shape: tuple[int, ...] | None = None
    is_fold: bool = False
    roles: tuple[tuple[str, Any], ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype=dtype, copy=copy)

    def to_array_if_unnamed(self) -> Table | Array:
        """A bare array, unless that would lose names or labels."""
        if self.names or self.levels:
            return self
        return self.values.reshape(len(self), *(self.image_shape or [-1]))

    def get_column_index(self, column: str | int) -> int:
        """The index of a column, given its name or its index."""
        return resolve_column_index(self.argument, column, self.names, self.values.shape[1])

    def get_column_name(self, index: int) -> Any:
        """A column's name, or its index if it has none."""
        return int(index) if self.names is None else self.names[index]

    def column(self, column: str | int) -> Array:
        """A column's numbers, or its labels if it is categorical."""
        index = self.get_column_index(column)
        return self._decode_labels(index, self.values[:, index])

    def get_unique_values(self, column: str | int) -> Array:
        """A column's distinct numbers, or its distinct labels, in order."""
        return self.factorize_column(self.get_column_index(column))[0]

    def factorize_column(self, index: int) -> tuple[Array, Array]:
        """A column's distinct numbers or labels, and each row's index among them."""
        unique, inverse = np.unique(self.values[:, index], return_inverse=True)
        return self._decode_labels(index, unique), inverse

    def _decode_labels(self, index: int, values: Array) -> Array:
        if index in self.levels:
            return np.array(self.levels[index], dtype=object)[values.astype(int)]
        return values

    def with_column(self, column: str | int, values: Any) -> Table:
        """A copy with one column replaced by a value or by one value for each row."""
        index = self.get_column_index(column)
        changed = self.values.copy()
        if index in self.levels:
            distinct, codes = np.unique(np.array(values, dtype=object), return_inverse=True)
            values = self.encode_labels(index, distinct, self.levels[index])[codes]
        changed[:, index] = values
        return replace(self, values=changed)

    def encode_labels(self, index: int, labels: Array, levels: Sequence[Any]) -> Array:
        """The index in `levels` of each of a column's `labels`."""
        lookup = {level: code for code, level in enumerate(levels)}
        if unseen := [label for label in labels.tolist() if label not in lookup]:
            raise ValueError(
                f"Column {self.get_column_name(index)!r} of {self.argument} has the level "
                f"{unseen[0]!r}, which is not among the levels seen in fit: {list(levels)[:20]}. "
                "Drop those rows or fit on data that has the level."
            )
        return np.array([lookup[label] for label in labels.tolist()], dtype=int)

    def select(self, columns: Sequence[str | int]) -> Table:
        """A subset of the columns, by name or index."""
        indices = [self.get_column_index(column) for column in columns]
        return Table(
            self.argument,
            self.values.take(indices, axis=1),
            self.names and tuple(self.names[index] for index in indices),
            {new: self.levels[old] for new, old in enumerate(indices) if old in self.levels},
            is_fold=self.is_fold,
        )

    def take(self, rows: Array | slice) -> Table:
        """A subset of the rows, with all the levels."""
        return replace(self, values=self.values[rows])

    def check_finite(self, used: Array | None = None) -> None:
        """Raise on NaN or inf in the rows of the mask `used`."""
        nonfinite = ~np.isfinite(self.values)
        if used is not None and nonfinite.any():
            nonfinite &= used[:, None]
        if nonfinite.any():
            index = int(nonfinite.any(axis=0).argmax())
            count = int(nonfinite[:, index].sum())
            raise ValueError(
                f"{self.argument} has NaN or inf in column {self.get_column_name(index)!r}, in "
                f"{count} row{'s' if count > 1 else ''}. Drop or impute them."
            )

    def check_magnitudes(self) -> None:
        """Raise if a column's largest magnitude is out of range. A subsample clears most tables."""
        low, high = 1 / MAX_MAGNITUDE, MAX_MAGNITUDE
        maxima = np.abs(self.values[thin_rows(len(self), 64)]).max(axis=0)
        if maxima.min() < low or max(self.values.max(), -self.values.min()) > high:
            maxima = np.maximum(self.values.max(axis=0), -self.values.min(axis=0))
        too_small = (maxima > 0) & (maxima < low) & (self.image_shape is None)
        for index in np.flatnonzero(too_small | (maxima > high)).tolist():
            raise ValueError(
                f"The largest value in column {self.get_column_name(index)!r} of "
                f"{self.argument} has the magnitude {maxima[index]:.3g}; the limits are {low:g} "
                f"and {high:g}. Change its units, or drop the rows if it encodes missing data."
            )


def check_cells(argument: str, n_rows: int, n_columns: int, advice: str = "") -> None:
    """Raise if the data exceeds `MAX_CELLS`. Call it before copying the data."""
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"{argument} has {n_rows:,} rows of {n_columns:,} columns, dummies included; the limit "
            f"is {MAX_CELLS:,} cells. Use fewer rows or fewer columns.{advice}"
        )


def resolve_column_index(
    argument: str, column: Any, names: Sequence[Any] | None, width: int
) -> int:
    """The index of a column, given its name or its index."""
    if isinstance(column, bool | np.bool_):
        raise TypeError(f"Give the columns of {argument} by name or position, not as a mask.")
    if names is not None and column in names:
        return names.index(column)
    if isinstance(column, Integral) and -width <= int(column) < width:
        return int(column) % width
    message = format_unknown_name(f"column of {argument}", column, names or range(width))
    advice = "" if names else " It has no names, so give a position."
    raise ValueError(f"{message} {argument} has {width} feature(s).{advice}")


def resolve_column_indices(
    argument: str, columns: Sequence[Any] | None, names: Sequence[Any] | None, width: int
) -> list[int]:
    """The indices of `columns`, or of every column if it is None."""
    if columns is None:
        return list(range(width))
    return [resolve_column_index(argument, column, names, width) for column in columns]


def as_column_list(columns: Any) -> list[Any]:
    """None, one column's name or index, or several, as a list."""
    if isinstance(columns, str) or not np.iterable(columns):
        return [] if columns is None else [columns]
    return list(columns)


def resolve_role_indices(
    argument: str, role: str, columns: Any, names: Sequence[Any] | None, width: int
) -> list[int]:
    """The indices of a role's columns. A column of values must not be read as indices."""
    if len(columns := as_column_list(columns)) > width:
        raise ValueError(
            f"{role} has {len(columns)} entries, but {argument} has {width} columns. Give the "
            "columns' names or positions, not their values."
        )
    return resolve_column_indices(argument, columns, names, width)
