"""The names of a result's targets, and their coordinates on curves."""

import math
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import Any


def format_value(value: Any, digits: int) -> str:
    """Format a float with `digits` significant digits, but never truncate its integer part."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.{digits}g}" if abs(value) < 10**digits else f"{value:.0f}"


def choose_precision(values: list[Any]) -> int:
    """At least 4 digits, and enough for an error under 1/50 of the smallest gap (by default, 1)."""
    numbers = sorted({x for x in values if isinstance(x, float) and math.isfinite(x)})
    tolerance = min((high - low for low, high in pairwise(numbers)), default=1) / 50
    return next(
        digits
        for digits in count(4)
        if all(abs(float(format_value(x, digits)) - x) <= tolerance for x in numbers)
    )


@dataclass(frozen=True)
class Point:
    """A target's coordinate on the named `curve`. Only continuous points are plotted as a line."""

    curve: str
    axis: str
    value: Any
    is_continuous: bool = True

    def __str__(self) -> str:
        return f"{self.axis} = {format_value(self.value, 6)}"


@dataclass(frozen=True)
class Label:
    """A target's name, its point if it is on a curve, and its median step if it is a derivative.

    `direction` is a suffix of the name that gives the order of labels. Lookup may omit it.
    """

    name: str
    point: Point | None = None
    step: float | None = None
    direction: str = ""

    @property
    def curve_name(self) -> str:
        return self.point.curve if self.point else self.name

    def add_condition(self, condition: Point) -> Label:
        """A point on a curve keeps its axis. Any other target takes the axis of `condition`."""
        if self.point is None:
            point = replace(condition, curve=self.name)
        else:
            point = replace(self.point, curve=f"{self.point.curve} | {condition}")
        return replace(self, name=f"{self.name} | {condition}", point=point)

    def add_direction(self, suffix: str) -> Label:
        return replace(self, name=self.name + suffix, direction=self.direction + suffix)

    def replace_target(self, name: str) -> Label:
        """The label of another target under the same condition."""
        label = Label(name) if self.point is None else Label(name).add_condition(self.point)
        return label.add_direction(self.direction)

    def combine_with(self, symbol: str, other: Label) -> Label:
        """The label of `self symbol other`. It is on a curve unless the two points differ."""
        point = self.point or other.point
        if self.point and other.point and str(self.point) != str(other.point):
            point = None
        if point is not None:
            point = replace(point, curve=f"({self.curve_name}) {symbol} ({other.curve_name})")
        return Label(f"({self.name}) {symbol} ({other.name})", point)
