"""The summary table of a fitted estimator."""

from typing import Any

from nnpiv_core.errors import WEAK_F_THRESHOLD
from nnpiv_core.report import Report

MAX_LISTED = 10


def summarize_fit(estimator: Any) -> Report:
    rows: list[tuple[str, Any]] = [("rows", estimator.n_samples_)]
    for name, function in estimator.functions_.items():
        rows.append((f"inputs of {name}", _describe_columns(function.schema)))
    if hasattr(estimator, "best_alpha_"):
        rows.append(("best alpha", estimator.best_alpha_))
    rows += getattr(estimator, "choices_", {}).items()
    for metric in ("payoff", "objective"):
        if len(values := getattr(estimator, "history_", {}).get(metric, ())):
            rows.append((f"final {metric}", values[-1]))

    notes = list(getattr(estimator, "notes_", ()))
    for argument, statistics in estimator.instrument_strength_.items():
        weakest = sorted(statistics, key=statistics.get)[:MAX_LISTED]
        rows += [(f"first-stage F, {argument}[{label!r}]", statistics[label]) for label in weakest]
        if len(statistics) > MAX_LISTED:
            notes.append(f"These are the {MAX_LISTED} weakest of {argument}'s {len(statistics)}.")
        if weakest and statistics[weakest[0]] < WEAK_F_THRESHOLD:
            notes.append(
                f"The instruments for {argument} are weak: F is under {WEAK_F_THRESHOLD:g}."
            )
    return Report(
        type(estimator).__name__, ("item", "value"), rows, notes, _tabulate_slopes(estimator)
    )


def _tabulate_slopes(estimator: Any) -> Report | None:
    """None if there is no treatment, or the model was saved in format 1."""
    rows = [
        (f"{argument}[{label!r}]", *slopes)
        for argument, by_label in getattr(estimator, "slopes_", {}).items()
        for label, slopes in by_label.items()
    ]
    header = "treatment", type(estimator).__name__, "2SLS", "OLS"
    return Report("Mean slopes", header, rows) if rows else None


def _describe_columns(schema: Any) -> str:
    if schema.image_shape:
        return f"images of shape {schema.image_shape}"
    if schema.names is None:
        return f"{schema.width} column{'s' * (schema.width > 1)}"
    suffix = f" and {schema.width - MAX_LISTED} more" if schema.width > MAX_LISTED else ""
    return ", ".join(map(str, schema.names[:MAX_LISTED])) + suffix
