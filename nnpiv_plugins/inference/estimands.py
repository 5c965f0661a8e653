"""Expanding the argument `target` into scalar estimands."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnpiv_core.plugin import Array, Table
from nnpiv_plugins.inference.labels import Label, Point, choose_precision, format_value
from nnpiv_plugins.inference.targets import (
    LATE,
    AverageDerivative,
    Coefficient,
    Conditional,
    Derivative,
    DoseResponse,
    QuadraticDifference,
    SlopeAt,
    Target,
    count_targets,
    evaluate_constant,
    format_column_name,
    is_row_invariant,
)
from nnpiv_plugins.inference.windows import Window, WindowFactory

# The default name of each type of curve, and the prefix of its points' names.
CURVE_NAMES = {DoseResponse: ("mean outcome", ""), Derivative: ("slope", "slope at ")}


@dataclass(frozen=True, eq=False)
class Estimand:
    """One scalar to estimate.

    Attributes:
        label: How to report it.
        requested: The target as the user gave it.
        target: Its functional, with every data-dependent parameter fixed.
        intervened: A mask of the columns that the functional changes.
        window: The row weights of its mean, or None if they are uniform.
    """

    label: Label
    requested: Any
    target: Target
    intervened: Array
    window: Window | None = None

    @property
    def condition(self) -> Array | None:
        return self.window.condition if self.window else None


def group_by_key[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The groups of items with equal keys, in order of first occurrence."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def read_estimands(target: Any, windows: WindowFactory) -> list[Estimand]:
    """Uniquely named estimands from one target, a sequence of them, or a mapping from names."""
    count_targets(target, windows.X)
    estimands: dict[str, Estimand] = {}
    for estimand in _expand_targets(None, target, windows, windows.make_population_window()):
        if (name := estimand.label.name) in estimands:
            name = f"{name} ({len(estimands) + 1})"
        estimands[name] = replace(estimand, label=replace(estimand.label, name=name))
    if not estimands:
        raise ValueError("target is empty. Give one, such as Mean().")
    return list(estimands.values())


def _expand_targets(
    name: Any, target: Any, windows: WindowFactory, population: Window | None
) -> Iterator[Estimand]:
    X = windows.X
    if isinstance(target, dict | list | tuple):
        items = target.items() if isinstance(target, dict) else [(None, item) for item in target]
        for key, item in items:
            item_name = key if name is None else f"{name}: {item if key is None else key}"
            yield from _expand_targets(item_name, item, windows, population)
    elif isinstance(target, Conditional):
        axis = format_column_name(X.get_column_name(X.get_column_index(target.by)))
        conditions = list(windows.make_conditional_windows(target))
        for estimand in _expand_targets(name, target.target, windows, None):
            if estimand.window is not None:
                raise TypeError("Conditional takes one column. For two, combine them into one.")
            for value, window in conditions:
                point = Point("", axis, value, is_continuous=window.offsets is not None)
                yield replace(estimand, label=estimand.label.add_condition(point), window=window)
    elif isinstance(target, DoseResponse | Derivative):
        points, axis = target.points(), format_column_name(target.column)
        digits = choose_precision([item.dose for item in points])
        curve, prefix = CURVE_NAMES[type(target)] if name is None else (str(name), f"{name}: ")
        for item in points:
            item_name = f"{prefix}{axis} = {format_value(item.dose, digits)}"
            label = Label(item_name, Point(curve, axis, item.dose))
            yield _build_estimand(label, item, X, population)
    else:
        label = Label(_format_name(target, X) if name is None else str(name))
        yield _build_estimand(label, target, X, population)


def _format_name(target: Any, X: Table) -> str:
    """For a categorical column it includes the reference level, since `to_frame` has no notes."""
    if isinstance(target, Coefficient | LATE) and X.get_column_index(target.column) in X.levels:
        levels = X.levels[X.get_column_index(target.column)]
        return f"{target}, {levels[-1]} against {levels[0]}"
    return str(getattr(target, "__name__", target))


def _build_estimand(label: Label, requested: Any, X: Table, window: Window | None) -> Estimand:
    if isinstance(requested, type) or not (callable(requested) or isinstance(requested, LATE)):
        raise TypeError(
            "target must be an instance such as Mean() or Contrast(column, 0, 1), a function "
            f"of (function, X), or a list of those; got {requested!r}."
        )
    target, step = requested, None
    if isinstance(requested, AverageDerivative | SlopeAt):
        target, step = requested.settled(X), requested.step
    if isinstance(requested, Coefficient | LATE):
        target = Coefficient(requested.column).settled(X)
    else:
        _check_linear(label.name, target, X)
    if isinstance(target, QuadraticDifference):
        step = float(np.median(target.compute_steps(target.get_doses(X))))
    intervened = get_intervened_mask(target, X)
    return Estimand(replace(label, step=step), requested, target, intervened, window)


def get_intervened_mask(target: Target, X: Table) -> Array:
    """A mask of the columns whose values `target` changes."""
    if is_row_invariant(target):
        column = getattr(target, "column", None)
        column_index = -1 if column is None else X.get_column_index(column)
        return np.arange(X.values.shape[1]) == column_index
    standardize = _make_standardizer(X)

    def evaluate_probes(table: Table) -> Array:
        return np.sin(1 + standardize(table)).T

    values = np.asarray(target(evaluate_probes, X))
    changes = values - evaluate_probes(X) * target(evaluate_constant, X)
    return np.abs(changes).max(axis=1) > 1e-9 * np.abs(values).max()


def _make_standardizer(X: Table) -> Callable[[Table], Array]:
    means, stds = X.values.mean(axis=0), X.values.std(axis=0)
    return lambda table: (table.values - means) / np.where(stds > 0, stds, 1)


def _check_linear(name: str, target: Target, X: Table) -> None:
    """Raise if `target` is not linear in the function, or does not work row by row."""
    coefficients = np.array([[1.0, 0.0], [0.0, 1.0], [2.0, -3.0]])
    standardize = _make_standardizer(X)

    def evaluate_probes(table: Table) -> Array:
        if not isinstance(table, Table):
            raise TypeError(
                f"The target {name!r} must call its function with a Table, such as X or "
                f"X.with_column(column, values); got {type(table).__name__}."
            )
        cosine = np.cos(standardize(table).sum(axis=1))
        return coefficients @ np.array([np.ones(len(table)), cosine])

    values = np.asarray(target(evaluate_probes, X), dtype=float)
    if values.shape != (3, len(X)):
        raise ValueError(
            f"The target {name!r} returned the shape {values.shape} for a function of shape "
            f"{(3, len(X))}. It must keep the function's shape, with rows on the last axis."
        )
    if not np.isfinite(values).all():
        raise ValueError(f"The target {name!r} returned NaN or inf. Check its values.")
    tolerance = 1e-6 * np.abs(values).max() + 1e-12
    if np.abs(values[2] - coefficients[2] @ values[:2]).max() > tolerance:
        raise ValueError(f"The target {name!r} is not linear in the function, as it must be.")
    message = (
        f"The target {name!r} must work row by row, because it is called on subsets of the rows. "
        "Read columns from its X, and compute any mean or proportion beforehand."
    )
    subset = np.arange(0, len(X), 3)
    try:
        subset_values = target(evaluate_probes, X.take(subset))
    except (ValueError, IndexError) as error:
        raise ValueError(message) from error
    if not np.allclose(subset_values, values[:, subset], atol=tolerance):
        raise ValueError(message)
