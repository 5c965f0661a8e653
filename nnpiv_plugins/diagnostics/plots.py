"""Plots of a fitted curve and of the training history."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    MAX_DISCRETE_VALUES,
    SMALL_SUBSAMPLE,
    Array,
    Linear,
    Table,
)
from nnpiv_plugins.common.adapters import Adapter
from nnpiv_plugins.common.cross_fitting import read_estimator_and_sample
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.plotting import COLORS, PLAIN_TEXT, get_axes
from nnpiv_plugins.diagnostics.slopes import fit_tsls_and_ols

GRID_POINTS = 101


def plot_fit(
    estimator: Any, *data: Any, column: str | int = 0, ax: Any = None, **keywords: Any
) -> Any:
    """Draw g (or h, if nested) along one input, beside linear 2SLS and ordinary least squares.

    Each curve is averaged over the sample's values of the other inputs. For a one-stage problem,
    the dots are the outcomes less the fitted effect of those other inputs.

    Args:
        estimator: A fitted estimator or adapter.
        *data: The arguments of its `fit`.
        column: The input to vary, by name or by its index among the function's inputs.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        **keywords: More data for `fit`, such as `sample_weight`.

    Returns:
        The axes.
    """
    fitted = _unwrap_fitted(estimator)
    _, sample = read_estimator_and_sample(plot_fit, estimator, data, keywords)
    game, (*_, name) = sample.problem.game, sample.problem.inputs
    table, schema = sample.get_inputs(name), sample.problem.inputs[name]
    column_index, grid = table.get_column_index(column), _make_grid(table, column)
    rows = _space_indices(len(table), LARGE_SUBSAMPLE // GRID_POINTS)
    tables = [table.take(rows).with_column(column, value) for value in grid]
    categorical = column_index in table.levels
    x = np.arange(len(grid)) if categorical else grid

    def compute_curve(predict: Any) -> list[float]:
        return [np.average(predict(X), weights=game.weights[rows]) for X in tables]

    def compute_line(linear: Linear) -> list[float]:
        return compute_curve(lambda X: linear.predict(schema.encode(X)))

    stages = {unknown: LinearStage(game.stage(unknown)) for unknown in game.inputs}
    tsls, ols = fit_tsls_and_ols(game, stages)[name]
    ax, curve = get_axes(ax), compute_curve(fitted.functions_[name].predict)
    discrete = categorical or len(grid) <= MAX_DISCRETE_VALUES
    if name == "g" and not discrete:
        values = table.values[:, column_index]
        in_range = np.flatnonzero((grid[0] <= values) & (values <= grid[-1]))
        shown = in_range[_space_indices(len(in_range), SMALL_SUBSAMPLE)]
        residuals = game.moments[name].target[shown] - sample.predict_unknowns(fitted, shown)[name]
        partial_residuals = np.interp(values[shown], grid, curve) + residuals
        ax.scatter(values[shown], partial_residuals, s=5, color="0.8", linewidths=0)
    for y, label, color, width, linestyle in (
        (curve, type(fitted).__name__, COLORS[0], 3.0, "-"),
        (compute_line(tsls), "2SLS", COLORS[1], 1.8, "--"),
        (compute_line(ols), "OLS", COLORS[2], 1.8, "-."),
    ):
        style = "o" * discrete + linestyle * (not categorical)
        ax.plot(x, y, style, label=label, color=color, linewidth=width, markersize=3 * width)
    if categorical:
        ax.set_xticks(x, [str(level) for level in grid], **PLAIN_TEXT)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    fallback = schema.argument if schema.width == 1 else f"{schema.argument}[{column_index}]"
    ax.set_xlabel(str(table.names[column_index]) if table.names else fallback, **PLAIN_TEXT)
    ax.set_ylabel(name if schema.width == 1 else f"{name}, averaged over its other inputs")
    ax.legend(frameon=False)
    return ax


def plot_history(estimator: Any, ax: Any = None) -> Any:
    """Draw the critics' payoff and the objective, by round or epoch, if `history_` has them.

    Args:
        estimator: A fitted estimator or adapter.
        ax: The matplotlib axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    fitted, ax = _unwrap_fitted(estimator), get_axes(ax)
    ax.set(xlabel="epoch" if hasattr(fitted, "n_epochs") else "round", title=type(fitted).__name__)
    history = getattr(fitted, "history_", {})
    for metric, color, linestyle in (("payoff", COLORS[0], "-"), ("objective", COLORS[1], "--")):
        if len(values := history.get(metric, ())):
            marker = "o" * (len(values) <= MAX_DISCRETE_VALUES)
            ax.plot(values, marker + linestyle, color=color, label=metric)
            ax.legend(frameon=False)
    if not ax.lines:
        message = "history_ has no payoff or objective."
        ax.text(0.5, 0.5, message, ha="center", transform=ax.transAxes)
    sizes = np.abs(history.get("objective", ()))
    # The first rounds would dominate a linear axis.
    if sizes.size and sizes.max() > 20 * np.median(sizes) > 0:
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(np.median(sizes))))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return ax


def _unwrap_fitted(estimator: Any) -> Any:
    check_is_fitted(estimator)
    return estimator.estimator_ if isinstance(estimator, Adapter) else estimator


def _make_grid(table: Table, column: str | int) -> Array:
    """A discrete column's values, or else a uniform grid from its 1st to its 99th percentile."""
    values = table.column(column)
    distinct = table.get_unique_values(column)
    if table.get_column_index(column) in table.levels or len(distinct) <= MAX_DISCRETE_VALUES:
        return distinct
    return np.linspace(np.quantile(values, 0.01), np.quantile(values, 0.99), GRID_POINTS)


def _space_indices(row_count: int, limit: int) -> Array:
    return np.linspace(0, row_count - 1, min(row_count, limit)).astype(int)
