"""`read_table`, on random tables in every container."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnpiv_core import NPIV
from nnpiv_core.data.reading import read_table
from tests.support import draw_confounded

N = 240
Z, T, Y = draw_confounded(N)
COLUMN_GENERATORS = {
    "floats": lambda rng: rng.normal(size=N),
    "integers": lambda rng: rng.integers(-5, 50, N),
    "large integers": lambda rng: rng.integers(2**62, size=N),
    "booleans": lambda rng: rng.random(N) < 0.4,
    "constant": lambda rng: np.full(N, 3.5),
    "strings": lambda rng: rng.choice(["east", "West", "north, far", "юг"], N),
    "codes": lambda rng: rng.choice(["01", "02", "10"], N),
    "counts": lambda rng: rng.choice(["1", "2", "3+"], N),
    "numbers as text": lambda rng: rng.choice(["1.5", "2", "7", "."], N),
}
CONTAINERS = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "Arrow": pa.table,
    "Arrow batch": pa.record_batch,
    "lists": lambda columns: [*map(list, zip(*columns.values(), strict=True))],
}


def draw_covariates(rng):
    """Covariates, and weights that are usually zero on the rows with a missing value."""
    kinds = rng.choice([*COLUMN_GENERATORS], 3, replace=False).tolist()
    columns, weights = {kind: COLUMN_GENERATORS[kind](rng).tolist() for kind in kinds}, np.ones(N)
    missing = [[], range(110), rng.choice(N, 5)][rng.integers(3)]
    for row in missing:
        columns[kinds[0]][row], weights[row] = None, rng.random() < 0.002
    return columns, weights


@pytest.mark.parametrize("seed", range(40))
def test_fit_or_error_is_invariant_to_container_and_column_order(seed):
    rng = np.random.default_rng(seed)
    covariates, weights = draw_covariates(rng)
    used = np.flatnonzero(weights)

    def fit_or_get_rejected_column(container):
        def build_frame(first, order, rows):
            columns = {"first": first[:, 0].tolist(), **covariates}
            return CONTAINERS[container](
                {name: [columns[name][row] for row in rows] for name in order}
            )

        input_order, query_order = (
            rng.permutation(["first", *covariates]).tolist() for _ in range(2)
        )
        query_order = input_order if container == "lists" else query_order
        try:
            data = (
                build_frame(Z, query_order, range(N)),
                build_frame(T, input_order, range(N)),
                Y,
                weights,
            )
            return NPIV([]).fit(*data).predict(build_frame(T, query_order, used))
        except ValueError as error:
            # A list's columns have no names, and the first invalid one is reported.
            column = re.search(r"olumn (\d+|'.*?')", str(error))[1].strip("'")
            order = query_order if re.search(r"\bZ\b", str(error)) else input_order
            return order[int(column)] if column.isdigit() else column

    first, values = next(iter(covariates.items()))
    invalid = [name for name in covariates if name == "numbers as text"]
    invalid = invalid or [first] * any(values[row] is None for row in used)
    results = [fit_or_get_rejected_column(container) for container in CONTAINERS]
    if invalid:
        assert results == invalid * len(results)
    else:
        assert_allclose(results, [results[0]] * len(results), atol=1e-8)
        assert np.corrcoef(results[0], T[used, 0])[0, 1] > 0.8


@pytest.mark.parametrize(
    ("data", "values", "levels"),
    [
        (np.array(["b", "a"], dtype=np.dtypes.StringDType()), [1, 0], ("a", "b")),
        (pd.Categorical([20, 3]), [1, 0], (3, 20)),
        (pd.CategoricalIndex([20, 3]), [1, 0], (3, 20)),
        (pa.array([20, 3]).dictionary_encode(), [1, 0], (3, 20)),
        (np.ma.array(["b", "a"], mask=[0, 1]), [0, np.nan], ("b",)),
        (pa.chunked_array([[2**60 + 1, None]]), [2**60, np.nan], None),
    ],
)
def test_uncommon_column_types_are_read(data, values, levels):
    table = read_table("T", data)
    assert_array_equal(table.values[:, 0], values)
    assert table.levels.get(0) == levels


def test_complex_tensor_is_rejected():
    with pytest.raises(ValueError, match="must hold real numbers"):
        read_table("T", pytest.importorskip("torch").tensor([1 + 1j]))


def test_ordered_categorical_keeps_its_order_in_every_container():
    values, order = ["mid", "high", "low", "mid"], ["low", "unused", "mid", "high"]
    ordered = pd.Series(pd.Categorical(values, order, ordered=True))
    chunked = pa.chunked_array([pa.array(ordered[:2]), pa.array(ordered[2:])])
    in_pandas = chunked.to_pandas(types_mapper=pd.ArrowDtype)
    for column in ordered, chunked, in_pandas, pl.Series(values, dtype=pl.Enum(order)):
        table = read_table("T", column)
        assert table.levels == {0: ("low", "mid", "high")}
        assert table.column(0).tolist() == values
    assert read_table("T", ordered.cat.as_unordered()).levels == {0: ("high", "low", "mid")}
