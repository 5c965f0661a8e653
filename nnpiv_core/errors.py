"""The library's exceptions and warnings, and the checks on parameters that raise them."""

import contextlib
import difflib
import math
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from inspect import signature
from numbers import Integral, Real
from pathlib import Path
from typing import Any

LIBRARY_PATHS = (
    str(Path(__file__).parent),
    str(Path(__file__).parents[1] / "nnpiv_plugins"),
    contextlib.__file__,
)
# Staiger and Stock's threshold for the first-stage F statistic.
WEAK_F_THRESHOLD = 10.0


class WeakInstrumentWarning(UserWarning):
    """The instruments are weak for an input, so the estimate may be badly biased."""


class DataWarning(UserWarning):
    """A column is probably erroneous: outliers dominate it, or it nearly duplicates another."""


class MissingLibraryError(ValueError, ImportError):
    """A backend or an estimator needs a library that is not installed."""


class UnknownKeywordError(TypeError, ValueError):
    """A keyword argument that the callee does not accept."""


class UnknownNameError(ValueError):
    """A backend or an estimator that no installed plugin supplies."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class OracleError(ValueError):
    """An oracle returned values that are non-finite, of the wrong shape, or invalid labels."""


class DivergenceError(ValueError):
    """Training diverged, or the loss became non-finite."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn, with the location of the first stack frame outside this library."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=LIBRARY_PATHS)


@contextmanager
def annotate_round(number: int) -> Iterator[None]:
    """Prefix the round number to the message of an `OracleError`."""
    try:
        yield
    except OracleError as error:
        raise OracleError(f"In round {number}, {error}") from None


def format_unknown_name(kind: str, name: Any, known: Collection[Any]) -> str:
    """The error message for a name that is not in `known`, with the close matches."""
    matches = difflib.get_close_matches(str(name), [key for key in known if isinstance(key, str)])
    hint = f" Did you mean {' or '.join(map(repr, matches))}?" if matches else ""
    return f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(map(repr, known))}."


def check_choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        raise ValueError(format_unknown_name(name, value, choices))


def accepts_keyword(function: Callable[..., Any], keyword: str) -> bool:
    parameters = signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def check_keywords(factory: Callable[..., Any], params: dict[str, Any], kind: str) -> None:
    """Raise for a keyword that `factory` does not accept, listing the close matches."""
    for keyword in params:
        if not accepts_keyword(factory, keyword):
            known = signature(factory).parameters
            raise UnknownKeywordError(format_unknown_name(kind, keyword, known))


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    message = f"{name} must be an integer of at least {minimum}; got {value!r}."
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(message)
    if int(value) < minimum:
        raise ValueError(message)
    return int(value)


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    expected = "non-negative number (>= 0)" if or_zero else "positive number (> 0)"
    message = f"{name} must be a finite, {expected}; got {value!r}."
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(message)
    number = float(value)
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        raise ValueError(message)
    return number


def is_auto(value: Any) -> bool:
    """Whether a parameter is "auto". Unlike `==`, this is safe on arrays."""
    return isinstance(value, str) and value == "auto"
