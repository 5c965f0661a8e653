"""Trees as a basis: each node defines a box, whose indicator is a basis function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpiv_core.plugin import TINY, Array, Block
from nnpiv_plugins.common.linalg import compute_whitener

# Boxes model a few discontinuities. The smooth bases model anything more complex.
MAX_TREES = 3
MAX_BOXES_PER_TREE = 4

type Path = tuple[tuple[int, float, bool], ...]
"""A box's conditions: each a column index, a threshold, and whether the box lies above it."""


@dataclass(frozen=True)
class Box:
    """1 where every column is above its `low` and at most its `high`. It is in the save format."""

    low: Array
    high: Array

    def transform(self, X: Array) -> Array:
        return ((self.low < X) & (self.high >= X)).all(axis=1, keepdims=True).astype(float)


def find_boxes(
    X: Array,
    weights: Array,
    column_mask: Array,
    screening_targets: Array,
    fit_tree: Callable[[Array], dict[str, Any]],
) -> list[Block]:
    """Orthogonal matching pursuit: fit a tree to the residual, keep its significant boxes, repeat.

    `fit_tree(target)` returns the root of a new tree, in the format of `Booster.dump_model`.
    """
    sqrt_weights, columns = np.sqrt(weights)[:, None], np.ascontiguousarray(X.T)
    span = sqrt_weights * np.column_stack([np.ones(len(X)), X - X.mean(axis=0)])
    span = span @ compute_whitener(span.T @ span)
    split_count = X.shape[1] * np.log(len(X))  # The effective number of candidate splits.
    blocks: list[Block] = []
    for screening_target in (sqrt_weights * screening_targets).T:
        for _ in range(MAX_TREES):
            residual = screening_target - span @ (span.T @ screening_target)
            if residual @ residual <= 1e-12 * (screening_target @ screening_target):
                break
            tree = fit_tree(residual / sqrt_weights[:, 0] / residual.std())
            paths = dict.fromkeys(_iter_paths(tree))
            boxes = [box for box in paths if any(column_mask[column] for column, _, _ in box)]
            masks = {
                (column, threshold, above): (columns[column] > threshold) == above
                for column, threshold, above in set().union(*boxes)
            }
            indicators = [np.all([masks[condition] for condition in box], 0) for box in boxes]
            candidates = sqrt_weights * np.reshape(indicators, (len(boxes), len(X))).T
            costs = np.log(split_count) * np.array([len(box) for box in boxes])
            selected, directions = _select_forward(candidates, span, residual, costs)
            if not selected:
                break
            blocks += [_make_block(boxes[index], split_count) for index in selected]
            span = np.hstack([span, directions])
    return blocks


def _iter_paths(node: dict[str, Any], path: Path = ()) -> Iterator[Path]:
    """Each node's path, and each with one condition dropped, as a first split is often noise."""
    yield path
    yield from (path[:index] + path[index + 1 :] for index in range(len(path)))
    if "threshold" in node:
        for child, above in (("left_child", False), ("right_child", True)):
            condition = node["split_feature"], node["threshold"], above
            retained = [other for other in path if other[::2] != condition[::2]]
            yield from _iter_paths(node[child], tuple(sorted([*retained, condition])))


def _select_forward(
    candidates: Array, span: Array, residual: Array, costs: Array
) -> tuple[list[int], Array]:
    """Forward selection, while a candidate's gain in log likelihood exceeds its search cost.

    Returns the selected indices, and the orthonormal columns that they add to `span`.
    """
    projections = span.T @ candidates
    gram = candidates.T @ candidates
    tolerance, rss = 1e-8 * np.diag(gram) + TINY, float(residual @ residual)
    gram -= projections.T @ projections
    scores, selected, partial_gram = candidates.T @ residual, [], gram.copy()
    for _ in range(min(MAX_BOXES_PER_TREE, len(costs))):
        norms = np.diag(partial_gram)
        reductions = scores**2 / np.maximum(norms, tolerance) * (norms > tolerance)
        gains = (len(span) - span.shape[1]) * reductions / (2 * max(rss, TINY)) - costs - 2
        if gains[best := int(gains.round(6).argmax())] <= 0:
            break
        selected.append(best)
        step = partial_gram[best] / partial_gram[best, best]
        scores = scores - step * scores[best]
        partial_gram = partial_gram - np.outer(step, partial_gram[best])
        rss = rss - reductions[best]
    orthogonal = candidates[:, selected] - span @ projections[:, selected]
    return selected, orthogonal @ compute_whitener(gram[np.ix_(selected, selected)])


def _make_block(conditions: Path, split_count: float) -> Block:
    columns = sorted({column for column, _, _ in conditions})
    low, high = np.full((2, len(columns)), [[-np.inf], [np.inf]])
    for column, threshold, above in conditions:
        (low if above else high)[columns.index(column)] = threshold
    return Block("tree", tuple(columns), Box(low, high), 1, split_count ** len(conditions))
