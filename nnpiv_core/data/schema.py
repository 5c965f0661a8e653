"""Encoding a table as numbers, the same way at fit and at predict."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpiv_core.data.reading import get_column_names, read_table
from nnpiv_core.data.table import Table, check_cells
from nnpiv_core.errors import warn_caller
from nnpiv_core.protocols import Array

# Fitting time is cubic in the number of columns.
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Schema:
    """The columns of an argument at the time of `fit`.

    Attributes:
        coded: The indices of the categorical columns that `encode` omits, because
            `get_level_codes` gives them without dummies.
        unused: The column index and label of each level that no row of the moment has.

    The other fields are those of `Table`.
    """

    argument: str
    width: int
    names: tuple[Any, ...] | None
    levels: dict[int, tuple[Any, ...]]
    image_shape: tuple[int, ...] | None
    coded: tuple[int, ...] = ()
    unused: tuple[tuple[int, Any], ...] = ()
    roles: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def from_table(
        cls, table: Table, coded: tuple[int, ...] = (), used: Array | None = None
    ) -> Schema:
        """Infer a table's schema. Raise if the encoded table would be too large."""
        unused = tuple(
            (index, levels[code])
            for index, levels in table.levels.items()
            if used is not None and not table.is_fold
            for code in np.setdiff1d(range(len(levels)), table.values[used, index].astype(int))
        )
        layout = table.values.shape[1], table.names, table.levels, table.image_shape
        schema = cls(table.argument, *layout, coded, unused, table.roles)
        feature_count = len(schema.get_feature_names())
        if feature_count > MAX_COLUMNS and table.image_shape is None:
            raise ValueError(
                f"{table.argument} has {feature_count} columns once encoded; the limit is "
                f"{MAX_COLUMNS}.{schema.describe_dummies()}"
            )
        check_cells(table.argument, len(table), feature_count, schema.describe_dummies())
        return schema

    def describe_dummies(self) -> str:
        """For a size limit's error message: the column with the most dummies, if any."""
        if not any(counts := self.count_dummies()):
            return ""
        return (
            f" Column {self.get_column_name(counts.index(max(counts)))!r} of {self.argument} needs "
            f"{max(counts)} dummies in this call. Merge its levels."
        )

    def count_dummies(self) -> list[int]:
        """For each column, the number of dummies that `encode` builds."""
        return [
            len(self._get_dummy_levels(index)) if index in self.levels else 0
            for index in range(self.width)
        ]

    def check_levels(self, n_rows: int) -> None:
        """Raise if a column has more than `n_rows / 2` levels."""
        for index, levels in self.levels.items():
            if len(levels) > n_rows // 2:
                name = self.get_column_name(index)
                raise ValueError(
                    f"Column {name!r} of {self.argument} has {len(levels)} levels in {n_rows} "
                    "rows; the limit is one level for every two rows. Drop it if it is an "
                    "identifier, convert it if it holds numbers, or pass it as absorb."
                )

    def get_column_name(self, index: int) -> Any:
        return self.names[index] if self.names else index

    def get_feature_names(self) -> list[Any]:
        """A name for each encoded column."""
        return [*self._list_feature_names(index) for index in range(self.width)]

    def get_source_columns(self) -> Array:
        """For each encoded column, the index of its source column."""
        counts = [len(self._list_feature_names(index)) for index in range(self.width)]
        return np.repeat(np.arange(self.width), counts)

    def encode(self, table: Table) -> Array:
        """Turn levels into dummies, by label. The table's columns must be in this order."""
        if not self.levels and not table.levels:
            return table.values
        return np.hstack([self._encode_column(table, index) for index in range(self.width)])

    def get_level_codes(self, table: Table) -> Array:
        """For each coded column, the index of each row's label in its levels."""
        columns = [self._encode_levels(table, index) for index in self.coded]
        return np.array(columns, dtype=int).reshape(len(columns), len(table)).T

    def read(self, data: Any) -> Table:
        """New data's columns in this order: by name if both sides have names."""
        names = get_column_names(data)
        if self.names is not None and names is not None:
            if missing := [name for name in self.names if name not in names]:
                raise ValueError(f"{self.argument} lacks the columns {missing}, which fit saw.")
            return read_table(self.argument, data, self.names, any_text=True)
        table = read_table(self.argument, data, any_text=True)
        if table.values.shape[1] != self.width or table.image_shape != self.image_shape:
            raise ValueError(
                f"{table.argument} has rows of shape {table.image_shape or table.values.shape[1:]} "
                f"but fit saw {self.image_shape or (self.width,)}: give the same columns."
            )
        if all(isinstance(name, str) for name in self.names or names or [None]):
            # The opening words are scikit-learn's, so that the same warning filters match.
            warn_caller(
                f"X has feature names, but {self.argument} was fitted without feature names, so "
                "columns are matched by position."
                if names
                else f"X does not have valid feature names, but {self.argument} was fitted with "
                f"feature names, so its columns are read by position, as {self.names}.",
                UserWarning,
            )
        return table

    def get_seen_row_mask(self, table: Table) -> Array:
        """A mask of the rows that have only levels seen in fit."""
        mask = np.ones(len(table), dtype=bool)
        for index in self.levels:
            labels, inverse = table.factorize_column(index)
            seen = set(self._get_seen_levels(index))
            mask &= np.array([label in seen for label in labels.tolist()])[inverse]
        return mask

    def check_seen(self, table: Table) -> None:
        """Raise if the table has an `unused` level."""
        for index in dict(self.unused):
            labels, _ = table.factorize_column(index)
            table.encode_labels(index, labels, self._get_seen_levels(index))

    def _get_seen_levels(self, index: int) -> list[Any]:
        unused = {label for column, label in self.unused if column == index}
        return [label for label in self.levels[index] if label not in unused]

    def _list_feature_names(self, index: int) -> list[Any]:
        name = self.get_column_name(index)
        if index not in self.levels:
            return [name]
        return [f"{name}={self.levels[index][code]}" for code in self._get_dummy_levels(index)]

    def _get_dummy_levels(self, index: int) -> Array:
        count = 0 if index in self.coded else len(self.levels[index])
        return np.arange(1 if count == 2 else 0, count)

    def _encode_column(self, table: Table, index: int) -> Array:
        if index in self.coded:
            return table.values[:, :0]
        if index in self.levels:
            codes = self._encode_levels(table, index)
            return (codes[:, None] == self._get_dummy_levels(index)).astype(float)
        if index not in table.levels:
            return table.values[:, index, None]
        labels, codes = table.factorize_column(index)
        if any(isinstance(label, str) for label in labels):
            raise TypeError(
                f"Column {table.get_column_name(index)!r} of {table.argument} holds labels, "
                "but it held numbers in fit."
            )
        return labels.astype(float)[codes, None]

    def _encode_levels(self, table: Table, index: int) -> Array:
        labels, codes = table.factorize_column(index)
        return table.encode_labels(index, labels, self.levels[index])[codes]
