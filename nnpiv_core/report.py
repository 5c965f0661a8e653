"""A table that renders as text in a terminal and as HTML in a notebook."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from typing import Any

NOTE_WIDTH = 88


@dataclass(frozen=True, repr=False)
class Report:
    """A titled table with notes below it. All of its text is escaped in HTML.

    Attributes:
        title: The line above the table.
        header: The column names.
        rows: The cells. Numbers show four significant digits, and None shows nothing.
        notes: Sentences to put below the table.
        lead: A table to show before this one.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()
    lead: Report | None = None

    def __repr__(self) -> str:
        cells = self._format_cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        pads = [str.rjust if numeric else str.ljust for numeric in self._get_numeric_mask()]
        header, *body = (
            "  ".join(
                pad(cell, width) for cell, pad, width in zip(row, pads, widths, strict=True)
            ).rstrip()
            for row in cells
        )
        rule = "  ".join("-" * width for width in widths)
        notes = [textwrap.fill(note, NOTE_WIDTH, break_on_hyphens=False) for note in self.notes]
        blocks = [
            str(self.lead or ""),
            self.title,
            "\n".join([header, rule, *body]),
            "\n".join(notes),
        ]
        return "\n\n".join(filter(None, blocks))

    def _repr_html_(self) -> str:
        alignments = ["right" if numeric else "left" for numeric in self._get_numeric_mask()]

        def format_row(row: list[str], tag: str) -> str:
            cells = (
                f'<{tag} style="text-align: {alignment}">{escape(cell)}</{tag}>'
                for cell, alignment in zip(row, alignments, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        header, *body = self._format_cells()
        # These classes keep MathJax from reading the dollar signs in users' text as maths.
        return (self.lead._repr_html_() if self.lead else "") + (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><caption>{escape(self.title)}</caption>"
            f"<thead>{format_row(header, 'th')}</thead>"
            f"<tbody>{''.join(format_row(row, 'td') for row in body)}</tbody></table>"
            f"{''.join(f'<p>{escape(note)}</p>' for note in self.notes)}</div>"
        )

    def _format_cells(self) -> list[list[str]]:
        return [[_format_cell(cell) for cell in row] for row in (self.header, *self.rows)]

    def _get_numeric_mask(self) -> list[bool]:
        return [
            all(isinstance(row[column], Real | None) for row in self.rows)
            for column in range(len(self.header))
        ]


class Summarized:
    """A result that is displayed as its `summary()`. A dataclass needs `repr=False`."""

    def summary(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _format_cell(cell: Any) -> str:
    if cell is None:
        return ""
    if isinstance(cell, Mapping):
        return ", ".join(
            f"{_format_cell(key)} {_format_cell(value)}" for key, value in cell.items()
        )
    if isinstance(cell, list | tuple):
        return ", ".join(map(_format_cell, cell))
    if isinstance(cell, bool) or not isinstance(cell, Real):
        return " ".join(str(cell).split())
    number = float(cell)
    is_integer = isinstance(cell, Integral) or 1e3 <= abs(number) < 1e12
    return f"{number:,.0f}" if is_integer else f"{number:.4g}"
