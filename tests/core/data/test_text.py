"""Numbers that are stored as text, as in CSV files, are distinguished from labels."""

import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnpiv_core import NPIV, IVRegressor
from nnpiv_core.arrays import MAX_DISCRETE_VALUES
from nnpiv_core.data.reading import read_table
from tests.support import draw_confounded

N = 240
Z, T, Y = draw_confounded(N)
SAMPLE = pd.DataFrame({"z": Z[:, 0], "t": T[:, 0], "y": Y}).round(3)
SAMPLE["income"], SAMPLE["kids"] = (1500 + 400 * T[:, 1]).round().astype(int), np.arange(N) % 3


def make_cell_writer(column, text):
    return lambda frame: (
        frame.astype({column: object})
        .assign(**{column: [text, *frame[column][1:]]})
        .to_csv(index=False)
    )


def make_column_writer(column, style):
    return lambda frame: frame.assign(**{column: frame[column].map(style)}).to_csv(index=False)


CSV_FORMATS = {
    "CRLF and a BOM": lambda frame: "\ufeff" + frame.to_csv(index=False, lineterminator="\r\n"),
    "all quoted": lambda frame: frame.to_csv(index=False, quoting=1),
    "decimal commas": make_column_writer("t", lambda value: str(value).replace(".", ",")),
    "thousands": make_column_writer("income", "{:,}".format),
    "thin spaces": make_column_writer("income", lambda value: f"{value:,}".replace(",", "\u202f")),
    "apostrophes": make_column_writer("income", lambda value: f"{value:,}".replace(",", "'")),
    "dollars": make_column_writer("income", "${}".format),
    "euros": make_column_writer("income", "{} €".format),
    "units": make_column_writer("income", "{} kg".format),
    "close units": make_column_writer("income", "{}°C".format),
    "a currency": make_column_writer("income", "US${}".format),
    "units and a gap": lambda frame: make_cell_writer("income", "?")(
        frame.assign(income=frame.income.map("{} kg".format))
    ),
    "percent": make_column_writer("kids", "{}%".format),
    "padded": make_column_writer("kids", " {}".format),
    "brackets": make_column_writer("t", lambda value: f"({-value})" if value < 0 else value),
    "minus signs": make_column_writer("t", lambda value: str(value).replace("-", "\u2212")),
    "text marks": make_column_writer("income", "'{}".format),
    "formulas": make_column_writer("kids", '="{}"'.format),
    "a second header": lambda frame: 2 * frame.to_csv(index=False),
} | {
    f"{text!r} in {column}": make_cell_writer(column, text)
    for column in ("kids", "income")
    for text in (".", ".a", "NA", "n/a", "-", " ", "#DIV/0!", "NULL", "?", "missing")
}


@pytest.mark.parametrize("load", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize("csv_format", CSV_FORMATS)
def test_csv_format_gives_the_same_fit_or_an_error_naming_the_column(csv_format, load):
    def fit_and_predict(frame):
        model = IVRegressor(NPIV([]), "t", "z", ["income", "kids"]).fit(frame, frame["y"])
        return model.predict(frame)

    try:
        predictions = fit_and_predict(load(io.BytesIO(CSV_FORMATS[csv_format](SAMPLE).encode())))
    except pl.exceptions.ComputeError:
        pytest.skip("polars refuses the file")
    except ValueError as error:
        match = re.search(r"'(z|t|income|kids)'.* as text|NaN.*'(income|kids)'", str(error))
        assert match, error  # noqa: PT017
    else:
        assert_allclose(predictions, fit_and_predict(SAMPLE))


def test_numeric_text_error_names_the_value_and_both_fixes():
    with pytest.raises(ValueError, match=r"'x' of T .*'\.' is not a number.*Convert.*categorical"):
        read_table("T", pd.DataFrame({"x": ["12", "16", "."]}))


@pytest.mark.parametrize(
    "labels",
    [
        [f"{code:03}" for code in range(40)],
        ["1", "2", "3+"],
        ["<1", "1", "2", "3 or more"],
        ["0-9", "10-19", "20"],
        ["A1", "B2", "12"],
        ["NA", "EU"],
        ["None", "1", "2", "3+"],
        ["1", "2", "Unknown"],
        ["-1", "0", "+1"],
        ["≤50", "≥51"],
        [f"store {number}" for number in range(40)],
        ["2020-01", "2020-02"],
        ["15t24k", "50k+"],
        [f"{year}Q{quarter}" for year in range(2000, 2009) for quarter in range(1, 5)],
        pd.Categorical(["1.5", "."]),
    ],
)
def test_non_numeric_text_is_read_as_labels(labels):
    assert set(read_table("T", labels).levels[0]) == set(labels)


def test_numeric_text_is_accepted_for_declared_categories_and_groups():
    text = pd.DataFrame({"t": T[:, 0], "code": np.where(T[:, 1] > 0, "1.1", "1.2")})
    declared = text.astype({"code": "category"})
    model = NPIV([]).fit(declared, declared, Y, groups=(np.arange(N) / 4).astype(str))
    assert_array_equal(model.predict(text), model.predict(declared))


def test_codes_among_words_are_labels_up_to_max_discrete_values():
    labels = [*map(str, range(MAX_DISCRETE_VALUES)), "Unknown"]
    assert set(read_table("T", labels).levels[0]) == set(labels)
    with pytest.raises(ValueError, match="'Unknown' is not a number"):
        read_table("T", [*labels, str(MAX_DISCRETE_VALUES)])
