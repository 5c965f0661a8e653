import csv
import io

import numpy as np
import pandas as pd
import pytest

from nnpiv_core import Coefficient, debias
from nnpiv_core.report import Report
from nnpiv_plugins.inference.export import format_latex
from tests.plugins.inference.support import LINEAR_NPIV
from tests.support import draw_confounded

RESULT = debias(LINEAR_NPIV, [Coefficient(0), Coefficient(1)], *draw_confounded())


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", '=T("a,b")\n'])
def test_csv_prefixes_a_formula_with_an_apostrophe(name):
    text = (-RESULT).rename(name, "a = b").to_csv()
    _, first, second = csv.reader(io.StringIO(text))
    assert (first[0], second[0]) == (f"'{name}", "a = b")
    assert float(first[1]) == -RESULT.estimate[0]


@pytest.mark.parametrize("result", [RESULT.rename("цена", "b"), RESULT[0]], ids=["two", "one"])
def test_csv_file_has_the_values_of_to_frame(result, tmp_path):
    result.to_csv(tmp_path / "result.csv", level=0.9)
    actual = pd.read_csv(tmp_path / "result.csv", index_col=0)
    pd.testing.assert_frame_equal(actual, result.to_frame(0.9))


def test_latex_escapes_labels(tmp_path):
    RESULT.rename(r"\input{a_b} & 5% | $", "[-x]\n\n^~#").to_latex(tmp_path / "result.tex")
    lines = (tmp_path / "result.tex").read_text().splitlines()
    assert lines[2] == r"target & estimate & std. error & 95\% low & 95\% high & p{-}value \\"
    assert lines[4].startswith(r"\textbackslash{}input\{a\_b\} \& 5\% \textbar{} \$ & $")
    assert lines[5].startswith(r"{[}{-}x] \textasciicircum{}\textasciitilde{}\# & $")


def test_latex_sets_numbers_in_math_mode():
    report = Report("", "abcde", [("=1", -np.inf, 1.23456e-7, 12345.6, None)])
    assert r"=1 & $-\infty$ & $1.235 \times 10^{-7}$ & $12346$ &  \\" in format_latex(report)
