"""The record of a solver's progress."""

from collections import defaultdict

import numpy as np

from nnpiv_core.protocols import Array


class History:
    """Named metrics, each with one value for each round."""

    def __init__(self) -> None:
        self._columns: dict[str, list[float]] = defaultdict(list)

    def record(self, **metrics: float) -> None:
        for name, value in metrics.items():
            self._columns[name].append(float(value))

    def arrays(self) -> dict[str, Array]:
        return {name: np.array(column) for name, column in self._columns.items()}
