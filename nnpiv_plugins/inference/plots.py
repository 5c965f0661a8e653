"""Plotting a result: curves with bands, or points with intervals."""

from itertools import cycle
from typing import Any

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.plotting import COLORS, PLAIN_TEXT, get_axes
from nnpiv_plugins.inference.labels import Point
lazy from nnpiv_plugins.inference.results import Inference


def plot_result(result: Inference, level: float, ax: Any) -> Any:
    ax, points = get_axes(ax), [label.point for label in result.labels if label.point]
    on_one_axis = len(points) == len(result) and len({point.axis for point in points}) == 1
    if on_one_axis and points[0].is_continuous and len({point.value for point in points}) > 1:
        _plot_curves(result, points, level, ax)
    else:
        _plot_points(result, level, ax)
    return ax


def _plot_curves(result: Inference, points: list[Point], level: float, ax: Any) -> None:
    values = [point.value for point in points]
    if any(isinstance(value, str | bytes) for value in values):
        ticks = list(dict.fromkeys(values))
        ax.set_xticks(range(len(ticks)), ticks, **PLAIN_TEXT)
        values = [ticks.index(value) for value in values]
    x, curves = np.array(values, dtype=float), np.array([point.curve for point in points])
    opacities = {"simultaneous": 0.15, "pointwise": 0.3}
    bands = np.array([result.conf_int(level, simultaneous=True), result.conf_int(level)])
    bands, names = _clip_to_axes(bands, result, ax.set_ylim), dict.fromkeys(curves.tolist())
    legend: dict[str, Any] = {}
    for name, color in zip(names, cycle(COLORS)):
        order = np.flatnonzero(curves == name)[np.argsort(x[curves == name])]
        for (band_type, opacity), bounds in zip(opacities.items(), bands, strict=True):
            band = ax.fill_between(x[order], *bounds[:, order], color=color, alpha=opacity, lw=0)
            legend.setdefault(f"{100 * level:g}% {band_type}", band)
        [line] = ax.plot(x[order], result.estimates[order], color=color)
        legend[name if len(names) > 1 else "estimate"] = line
    ax.set_xlabel(points[0].axis, **PLAIN_TEXT)
    ax.set_ylabel(points[0].curve if len(names) == 1 else "estimate", **PLAIN_TEXT)
    for text in ax.legend(legend.values(), legend, frameon=False).get_texts():
        text.set(**PLAIN_TEXT)


def _plot_points(result: Inference, level: float, ax: Any) -> None:
    y = -np.arange(len(result))
    sets = result.conf_set(level) if result.several else [result.conf_set(level)]
    low, high = _clip_to_axes(np.concatenate(sets).T, result, ax.set_xlim)
    ax.plot(result.estimates, y, "o", color=COLORS[0])
    ax.hlines(y.repeat(list(map(len, sets))), low, high, color=COLORS[0])
    ax.set_yticks(y, result.names, **PLAIN_TEXT)
    ax.set_ylim(y[-1] - 0.5, 0.5)
    ax.set_xlabel(f"estimate and {100 * level:g}% interval")


def _clip_to_axes(bounds: Array, result: Inference, set_limits: Any) -> Array:
    """Replace infinite `bounds` by finite axis limits, and set those limits."""
    if np.isfinite(bounds).all():
        return bounds
    finite = np.append(bounds[np.isfinite(bounds)], result.estimates)
    margin = max(np.ptp(finite) / 2, 3 * np.max(result.std_error))
    set_limits(limits := (finite.min() - margin, finite.max() + margin))
    return bounds.clip(*limits)
