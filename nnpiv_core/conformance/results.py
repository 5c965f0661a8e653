"""Running checks and reporting their results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpiv_core.protocols import Array
from nnpiv_core.report import Report, Summarized


@dataclass(frozen=True, repr=False)
class Conformance(Summarized):
    """The results of the checks. It prints as a table, and is true if every check passed.

    Attributes:
        subject: What was checked.
        outcomes: For each check's name, why it failed, or None if it passed.
    """

    subject: str
    outcomes: dict[str, str | None]

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each check that failed."""
        return {name: reason for name, reason in self.outcomes.items() if reason is not None}

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    def require(self) -> None:
        """Raise an `AssertionError` that holds the table, unless every check passed."""
        assert_true(self.passed, str(self))

    def summary(self) -> Report:
        """One row for each check, and the reason for each failure."""
        check_count = len(self.outcomes)
        return Report(
            f"{self.subject}: {check_count - len(self.failures)} of {check_count} checks passed",
            ("check", "result"),
            [(name, "FAILED" if name in self.failures else "ok") for name in self.outcomes],
            [f"{name}: {reason}" for name, reason in self.failures.items()],
        )

    def __bool__(self) -> bool:
        return self.passed


def run_checks(checks: Iterable[Callable[[Any], None]], subject: Any) -> dict[str, str | None]:
    """Run every check. One that raises has failed, and does not stop the others."""
    outcomes: dict[str, str | None] = {}
    for check in checks:
        try:
            check(subject)
            outcomes[check.__name__] = None
        except Exception as error:
            prefix = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            outcomes[check.__name__] = f"{prefix}{error}"
    return outcomes


def assert_true(condition: Any, message: str) -> None:
    """An `assert` that `python -O` does not remove."""
    if not condition:
        raise AssertionError(message)


def assert_close(first: Array, second: Array, message: str) -> None:
    """Assert that values of about unit scale agree to single precision."""
    difference = np.abs(np.ravel(first).astype(float) - np.ravel(second)).max()
    assert_true(difference <= 1e-4, f"{message} The values differ by up to {difference:.2g}.")
