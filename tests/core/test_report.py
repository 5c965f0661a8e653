from xml.etree import ElementTree

import numpy as np

from nnpiv_core.report import Report


def test_text_aligns_strings_left_and_numbers_right():
    rows = [("slope", 0.131523), ("dollars", np.float32(9419.2)), ("rows", 3010), ("none", None)]
    report = Report("Effects", ("name", "value"), rows, ["A note."])
    assert str(report).splitlines() == [
        "Effects",
        "",
        "name      value",
        "-------  ------",
        "slope    0.1315",
        "dollars   9,419",
        "rows      3,010",
        "none",
        "",
        "A note.",
    ]
    assert repr(report) == str(report)


def test_html_escapes_user_text():
    text = "<b>R&D</b>"
    page = ElementTree.fromstring(Report(text, [text], [[text]], [text])._repr_html_())
    assert list(page.itertext()) == [text] * 4
    assert page.find(".//b") is None
