"""Distinguishing labels from numbers that were read as text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from nnpiv_core.arrays import MAX_DISCRETE_VALUES

# With any padding, sign, currency, separators, exponent or percent sign.
NUMBER = re.compile(r"[^\w<>≤≥#]*\d(?:[\d.,'\u2019\s]*\d)?(?:[eE][-+]?\d+)?[^\w+]*")
CODE = re.compile(r"[-+]?\d+")
# A number that has a unit after it, or a currency before it.
QUANTITY = re.compile(
    r"[^\w<>]*\d[\d.,]*( ?(?:[^\W\d_]|°).*)|([A-Z]*[$€£] ?|[A-Z]{3} (?=\d+[.,]))\d[\d.,]*"
)
# Punctuation alone, Stata's .a to .z, a spreadsheet's error, or a word for a missing value.
MISSING = re.compile(r"\W*(|\.[a-z]|#\D.*|n/?a|n\.a|nan|nd|null|none|missing|inf)\W*", re.I)


def check_labels(location: str, labels: Sequence[Any]) -> None:
    """Raise on text that is mostly numbers, which as labels would silently become dummies.

    Codes of digits alone are labels, and so are a few of them among others, as in 1, 2, 3+.
    """
    texts = [text.decode(errors="replace") if isinstance(text, bytes) else text for text in labels]
    units = Counter(match[1] or match[2] for match in map(QUANTITY.fullmatch, texts) if match)
    for unit, count in units.most_common(1):
        if count > max(MAX_DISCRETE_VALUES, len(texts) * 3 / 4):
            example = next(text for text in texts if unit in text)
            raise _make_numeric_text_error(location, f", and {example!r} is not a number")
    numbers = [text for text in texts if NUMBER.fullmatch(text)]
    non_numeric = sorted(set(texts) - set(numbers))
    missing = [text for text in non_numeric if MISSING.fullmatch(text)]
    words = [text for text in non_numeric if not MISSING.fullmatch(text)]
    formatted = [text for text in numbers if not CODE.fullmatch(text)]
    if len(words) >= len(numbers):
        return
    if formatted or (len(numbers) > MAX_DISCRETE_VALUES if words else missing):
        invalid = [*missing, *words, *(text for text in formatted if not _is_number(text))]
        cause = (
            f", and {invalid[0]!r} is not a number" if invalid else f", such as {formatted[0]!r}"
        )
        raise _make_numeric_text_error(location, cause)


def _make_numeric_text_error(location: str, cause: str) -> ValueError:
    return ValueError(
        f"{location} holds numbers as text{cause}. Convert it to numbers; or, if it is an input "
        "whose values are labels, declare it categorical."
    )


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
