"""Notes for the summary, on what a target's interval assumes."""

from collections.abc import Iterator

import numpy as np

from nnpiv_core.plugin import MAX_DISCRETE_VALUES, MIN_ROWS
from nnpiv_plugins.inference.data import InferenceData
from nnpiv_plugins.inference.estimands import Estimand, group_by_key
from nnpiv_plugins.inference.targets import AverageDerivative, Contrast, Dose, SlopeAt


def describe_assumptions(
    data: InferenceData, estimands: list[Estimand], curvature: float
) -> Iterator[str]:
    """For each continuous column that a target changes: smoothness, and any mass at a boundary."""
    built_in = AverageDerivative | Contrast | Dose | SlopeAt
    estimands = [estimand for estimand in estimands if isinstance(estimand.requested, built_in)]
    for group in group_by_key(estimands, lambda estimand: estimand.intervened.tobytes()):
        column = int(group[0].intervened.argmax())
        name, x = data.table.get_column_name(column), data.table.values[:, column]
        values, counts = np.unique(x, return_counts=True)
        if column in data.table.levels or len(values) <= MAX_DISCRETE_VALUES:
            continue
        slopes = [item for item in group if isinstance(item.requested, AverageDerivative)]
        if len(slopes) < len(group):
            yield (
                f"The intervals assume that the outcome is smooth in column {name!r}, to the "
                f"degree set by curvature={curvature:g}, except where the data show a jump. Beside "
                "a jump too small to detect, they may not cover."
            )
        if not slopes:
            continue
        rows = data.make_functional(slopes).windows.any(axis=1)
        # A boundary has a point mass if it is twice as frequent as any interior value.
        min_count = max(2 * int(counts[1:-1].max()), MIN_ROWS)
        for value in values[[0, -1]][counts[[0, -1]] >= min_count]:
            if (share := np.average(x[rows] == value, weights=data.game.weights[rows])) >= 0.01:
                yield (
                    f"{share:.0%} of the rows are at the boundary {value:g} of column {name!r}, "
                    "where the slope is not identified, so the set for its average derivative "
                    "may be wide. Use Coefficient, a Contrast between two values, or a population "
                    "that excludes those rows."
                )
