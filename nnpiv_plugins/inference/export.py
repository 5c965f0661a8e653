"""Tables as CSV and LaTeX, in which a label is never evaluated."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from nnpiv_core.plugin import Report
from nnpiv_plugins.inference.labels import format_value

FilePath = str | PathLike[str]
# Spreadsheets evaluate a cell that starts with one of these, also in its full-width form.
FORMULA_PREFIX = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # Braces prevent ligatures, and keep a row's first character from being an argument of `\\`.
    | {character: f"{{{character}}}" for character in "-[*`"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def format_csv(rows: Iterable[Sequence[Any]]) -> str:
    """Strings are quoted, and get a leading apostrophe if they would be read as a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and FORMULA_PREFIX.match(cell) else cell
            for cell in row
        )
    return buffer.getvalue()


def format_latex(report: Report) -> str:
    """A `tabular` that needs no package, for a report with labels in its first column."""
    header, *body = (
        " & ".join(map(_format_latex_cell, row)) + r" \\" for row in (report.header, *report.rows)
    )
    begin = rf"\begin{{tabular}}{{l{'r' * (len(report.header) - 1)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def write_text(text: str, path: FilePath | None) -> str:
    """Write `text` as UTF-8 unless `path` is None, and return it."""
    if path is not None:
        Path(path).write_text(text, encoding="utf-8", newline="")
    return text


def _format_latex_cell(cell: str | float | None) -> str:
    if cell is None or isinstance(cell, str):
        return " ".join((cell or "").split()).translate(LATEX_ESCAPES)
    mantissa, _, exponent = format_value(float(cell), 4).partition("e")
    power = rf" \times 10^{{{int(exponent)}}}" if exponent else ""
    return f"${mantissa.replace('inf', r'\infty')}{power}$"
