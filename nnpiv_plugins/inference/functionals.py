"""The functionals that a stage's weights represent: the targets, or later moments' adjoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnpiv_core.plugin import Array, Table, iter_row_chunks
from nnpiv_plugins.common.weights import Features
from nnpiv_plugins.inference.estimands import Estimand
from nnpiv_plugins.inference.targets import Target, evaluate_constant, is_row_invariant


@dataclass(frozen=True)
class TargetFunctional:
    """`w m(f)` for some estimands, on the last unknown's table of inputs."""

    estimands: Sequence[Estimand]
    table: Table
    encode: Callable[[Table], Array]
    weights: Array

    @cached_property
    def windows(self) -> Array:
        """w, with a column for each estimand."""
        windows, uniform = (
            [estimand.window for estimand in self.estimands],
            np.ones(len(self.table)),
        )
        return np.column_stack([window.weights if window else uniform for window in windows])

    @cached_property
    def ones(self) -> Array:
        return self._apply_targets(evaluate_constant)

    def rows(self, function: Features) -> Array:
        return self._apply_targets(lambda table: function(self.encode(table)))

    def means(self, features: Features, width: int) -> Array:
        targets, target_indices = get_unique_targets(self.estimands)

        def compute_sums(rows: slice) -> Array:
            X, weights = self.table.take(rows), self.weights[rows, None] * self.windows[rows]
            sums = [
                target(lambda table: features(self.encode(table)).T, X)
                @ weights[:, target_indices == index]
                for index, target in enumerate(targets)
            ]
            return np.hstack(sums)[:, np.argsort(np.argsort(target_indices, kind="stable"))]

        chunks = iter_row_chunks(len(self.table), width)
        return np.asarray(sum(map(compute_sums, chunks))) / len(self.table)

    def center_scores(self, plug_ins: Array, estimates: Array) -> Array:
        """`w (m(f) - theta)` by row, less the local quadratic trend of a kernel window."""
        scores = plug_ins - self.windows * estimates
        for index, estimand in enumerate(self.estimands):
            if estimand.window is not None:
                scores[:, index] = estimand.window.detrend_scores(scores[:, index])
        return scores

    def screening_targets(self) -> Array:
        """Each column times the weight that a target gives its effect, where that weight varies.

        A subgroup's effect depends on effect heterogeneity, whether or not the outcome shows it.
        """
        X = self.encode(self.table)
        screening_targets = [X[:, :0]]
        for target in get_unique_targets(self.estimands)[0]:
            if not is_row_invariant(target):
                effects = np.asarray(target(lambda table: self.encode(table).T, self.table)).T
                effects = effects - X * target(evaluate_constant, self.table)[:, None]
                varying = effects.std(axis=0) > 1e-6 * max(np.abs(effects).max(), 1e-6)
                screening_targets.append((effects * X)[:, varying])
        return np.hstack(screening_targets)

    def _apply_targets(self, function: Callable[[Table], Array]) -> Array:
        targets, target_indices = get_unique_targets(self.estimands)
        values = np.column_stack([target(function, self.table) for target in targets])
        return values[:, target_indices] * self.windows


def get_unique_targets(estimands: Sequence[Estimand]) -> tuple[list[Target], Array]:
    """The distinct functionals, and each estimand's index among them."""
    targets = {id(estimand.target): estimand.target for estimand in estimands}
    indices = [[*targets].index(id(estimand.target)) for estimand in estimands]
    return [*targets.values()], np.array(indices)


@dataclass(frozen=True)
class AdjointFunctional:
    """`m(f) = ones * f(X)`: how an earlier unknown enters the later moments' corrections."""

    ones: Array
    X: Array
    weights: Array

    def rows(self, function: Features) -> Array:
        return self.ones * function(self.X)[:, None]

    def means(self, features: Features, width: int) -> Array:
        weighted = self.weights[:, None] * self.ones / len(self.X)
        chunks = iter_row_chunks(len(self.X), width)
        return np.asarray(sum(features(self.X[rows]).T @ weighted[rows] for rows in chunks))

    def screening_targets(self) -> Array:
        return self.X[:, :0]
