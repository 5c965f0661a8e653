"""What to estimate: the mean over rows of a linear functional m of g, or of h when nested."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from nnpiv_core.plugin import MAX_COLUMNS, Array, Table, check_positive
from nnpiv_plugins.common.bases.scales import NormalScale
from nnpiv_plugins.common.weights import MAX_INTEGER_LEVELS

Function = Callable[[Table], Array]
# The limit on rows times targets. `debias` holds about 14 arrays of that size.
MAX_SCORE_CELLS = 100_000_000


class Target(Protocol):
    """A linear functional. Any function with this signature qualifies."""

    def __call__(self, function: Function, X: Table, /) -> Array:
        """m(function) on each row of X.

        `function` may evaluate several functions at once. Its last axis indexes the rows.
        """


@dataclass(frozen=True)
class Mean:
    """`E[g(T)]`, over all rows."""

    def __call__(self, function: Function, X: Table) -> Array:
        return function(X)

    def __str__(self) -> str:
        return "mean"


@dataclass(frozen=True)
class Contrast:
    """`E[g(T with column = high) - g(T with column = low)]`. The values may be labels."""

    column: str | int
    low: Any = 0
    high: Any = 1

    def __call__(self, function: Function, X: Table) -> Array:
        high, low = (function(X.with_column(self.column, x)) for x in (self.high, self.low))
        return high - low

    def __str__(self) -> str:
        return f"{format_column_name(self.column)}: {self.high} against {self.low}"


@dataclass(frozen=True)
class Coefficient:
    """b in the partially linear model `Y = b D + m(X) + error`: 2SLS with flexible controls.

    The excluded instruments enter linearly, and rows are not reweighted. If the effect varies, b
    gives most weight to the rows whose treatment responds most to the instruments.
    """

    column: str | int

    def __call__(self, function: Function, X: Table) -> Array:
        return self.settled(X)(function, X)

    def settled(self, X: Table) -> Target:
        if (levels := X.levels.get(X.get_column_index(self.column))) is None:
            x = X.column(self.column)
            return Slope(self.column, x.min(), x.min() + (np.ptp(x) or 1.0))
        if len(levels) != 2:
            raise TypeError(
                f"Column {self.column!r} has {len(levels)} levels, so it has no single "
                "coefficient. Use Contrast, or give a dummy for each level."
            )
        return Contrast(self.column, *levels)

    def __str__(self) -> str:
        return f"{format_column_name(self.column)}: coefficient"


@dataclass(frozen=True)
class LATE:
    """`E[E[Y | V = 1, X] - E[Y | V = 0, X]]` over the same for the treatment (Frölich).

    With a two-valued instrument V and treatment, it is the mean effect on compliers.
    """

    column: str | int

    def __str__(self) -> str:
        return f"{format_column_name(self.column)}: LATE"


@dataclass(frozen=True)
class AverageDerivative:
    """`E[dg / d column]`, by finite differences, so that trees work too.

    Args:
        column: Its name or index.
        step: The half-width of a central difference. By default it is `n^-0.3` standard deviations
            of the column's normal scores, but no less than the gap between neighbouring values,
            and it stays within the data. With two values the result is the slope between them.
    """

    column: str | int
    step: float | None = None

    def __call__(self, function: Function, X: Table) -> Array:
        if self.step is None:
            return self.settled(X)(function, X)
        x = X.column(self.column)
        return Contrast(self.column, x - self.step, x + self.step)(function, X) / (2 * self.step)

    def settled(self, X: Table) -> Target:
        """The same target with its step fixed by X, so that every fold uses one functional."""
        if X.get_column_index(self.column) in X.levels:
            raise TypeError(
                f"Column {self.column!r} is categorical, so it has no derivative. Use Contrast."
            )
        if self.step is not None:
            return replace(self, step=check_positive("step", self.step))
        distinct = np.unique(x := X.column(self.column))
        if len(distinct) < 3:
            return Coefficient(self.column).settled(X)
        scale = NormalScale.from_columns(x[:, None])
        score_step = len(x) ** -0.3 * scale.transform(x).std()
        min_step = float(np.median(np.diff(distinct)))
        low, high = distinct[[0, -1]]
        return QuadraticDifference(self.column, low, high, scale, score_step, min_step)

    def __str__(self) -> str:
        return f"{format_column_name(self.column)}: average derivative"


@dataclass(frozen=True)
class QuadraticDifference:
    """The slope at each row of the quadratic through three points between `low` and `high`.

    They are `score_step` apart in normal scores, and at least `min_step`. In the interior this is a
    central difference. With a `dose`, every row is set to it first.
    """

    column: str | int
    low: float
    high: float
    scale: NormalScale
    score_step: float
    min_step: float
    dose: float | None = None

    def __call__(self, function: Function, X: Table) -> Array:
        step = self.compute_steps(x := self.get_doses(X))
        middle = np.clip(x, self.low + step, self.high - step)
        below, above = (
            function(X.with_column(self.column, middle + sign * step)) for sign in (-1, 1)
        )
        slope = (above - below) / (2 * step)
        if (x == middle).all():
            return slope
        central = function(X.with_column(self.column, middle))
        return slope + (above - 2 * central + below) * ((x - middle) / step**2)

    def get_doses(self, X: Table) -> Array:
        return X.column(self.column) if self.dose is None else np.array([self.dose], dtype=float)

    def compute_steps(self, x: Array) -> Array:
        local_step = self.score_step * np.hypot(self.scale.width, x - self.scale.origin)
        return np.clip(local_step, self.min_step, (self.high - self.low) / 2)


@dataclass(frozen=True)
class DoseResponse:
    """`E[g(T with column = dose)]` for each of some doses. It expands to one target per dose."""

    column: str | int
    doses: Sequence[Any] | Array

    def points(self) -> list[Dose]:
        return [Dose(self.column, dose) for dose in np.ravel(self.doses).tolist()]


@dataclass(frozen=True)
class Dose:
    """One point of a `DoseResponse`."""

    column: str | int
    dose: Any

    def __call__(self, function: Function, X: Table) -> Array:
        return function(X.with_column(self.column, self.dose))


@dataclass(frozen=True)
class Derivative:
    """`d E[g(T with column = dose)] / d dose`: the slope of `DoseResponse` at each dose.

    `step` is that of `AverageDerivative`.
    """

    column: str | int
    doses: Sequence[float] | Array
    step: float | None = None

    def points(self) -> list[SlopeAt]:
        return [SlopeAt(self.column, dose, self.step) for dose in np.ravel(self.doses).tolist()]


@dataclass(frozen=True)
class SlopeAt:
    """One point of a `Derivative`."""

    column: str | int
    dose: float
    step: float | None

    def __call__(self, function: Function, X: Table) -> Array:
        return self.settled(X)(function, X)

    def settled(self, X: Table) -> Target:
        average = AverageDerivative(self.column, self.step).settled(X)
        if isinstance(average, QuadraticDifference):
            low, high = min(average.low, self.dose), max(average.high, self.dose)
            return replace(average, low=low, high=high, dose=self.dose)
        if self.step is None:
            return average
        return Slope(self.column, self.dose - self.step, self.dose + self.step)


@dataclass(frozen=True)
class Conditional:
    """`E[m(g) | column = v]`: a target's mean among the rows with each value v of a covariate.

    For `Coefficient` and `LATE` it is the ratio of the conditional moments.

    Args:
        target: Any other target, or a list or a dict of them.
        by: A column of T, or of B. It is conditioned on, and not overwritten.
        at: The values. By default, each level or each of up to 50 integers; or the deciles, above
            12 other numbers.
        bandwidth: Of the local quadratic along such a column, in standard deviations of its normal
            scores. The default is `1.06 n^-0.2`.
    """

    target: Any
    by: str | int
    at: Any = None
    bandwidth: float | None = None


class Slope(Contrast):
    """A contrast divided by `high - low`."""

    def __call__(self, function: Function, X: Table) -> Array:
        return super().__call__(function, X) / (self.high - self.low)


def count_targets(target: Any, X: Table) -> int:
    """The number of scalars that `target` expands to, or raise if it exceeds the limit."""
    count = 1
    if isinstance(target, dict | list | tuple):
        items = target.values() if isinstance(target, dict) else target
        count = sum(count_targets(item, X) for item in items)
    elif isinstance(target, DoseResponse | Derivative):
        count = np.size(target.doses)
    elif isinstance(target, Conditional):
        values = X.get_unique_values(target.by)
        if X.get_column_index(target.by) not in X.levels:
            values = values[:MAX_INTEGER_LEVELS]
        count = count_targets(target.target, X) * np.size(
            values if target.at is None else target.at
        )
    if count > (limit := min(MAX_COLUMNS, MAX_SCORE_CELLS // len(X))):
        raise ValueError(
            f"target expands to {count:,} targets; the limit on {len(X):,} rows is {limit:,}. Give "
            "fewer doses, or fewer values in at."
        )
    return count


def evaluate_constant(X: Table) -> Array:
    """The function 1."""
    return np.ones(len(X))


def is_row_invariant(target: Target) -> bool:
    return isinstance(target, Mean | Contrast | AverageDerivative | QuadraticDifference | Dose)


def format_column_name(column: str | int) -> str:
    return column if isinstance(column, str) else f"column {column}"
