"""Bases as blocks of features. The classes are part of the save format."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nnpiv_core.plugin import Array, Block, Predictor, Scaler, get_varying_mask, iter_row_chunks
from nnpiv_plugins.common.linalg import compute_column_moments
from nnpiv_plugins.common.linear.design import Design


@dataclass(frozen=True)
class Learned:
    """A transformer whose single feature is the prediction of `function`."""

    function: Predictor

    def transform(self, X: Array) -> Array:
        return self.function.predict(X)[:, None]


@dataclass(frozen=True)
class ColumnProducts:
    """The first column times each of the others, times `scale`."""

    scale: float

    def transform(self, X: Array) -> Array:
        return X[:, :1] * X[:, 1:] * self.scale


@dataclass(frozen=True)
class Expansion:
    """`intercept + sum of block(X) @ weights`."""

    intercept: float
    terms: tuple[tuple[Block, Array], ...]

    @classmethod
    def from_weights(cls, intercept: float, blocks: Sequence[Block], weights: Array) -> Expansion:
        """Split `weights`, one per feature, by block. Blocks with all-zero weights are dropped."""
        block_weights = (weights[indices] for indices in get_block_indices(blocks))
        terms = zip(blocks, block_weights, strict=True)
        return cls(float(intercept), tuple(term for term in terms if term[1].any()))

    @classmethod
    def merge(cls, predictors: list[Expansion], weights: list[float]) -> Expansion:
        """`sum_k weights[k] * predictors[k]`, in which a shared block is evaluated once."""
        terms: dict[int, tuple[Block, Any]] = {}
        for predictor, weight in zip(predictors, weights, strict=True):
            for block, block_weights in predictor.terms:
                _, accumulated = terms.get(id(block), (block, 0.0))
                terms[id(block)] = block, weight * block_weights + accumulated
        intercept = np.dot(weights, [predictor.intercept for predictor in predictors])
        return cls(float(intercept), tuple(terms.values()))

    def predict(self, X: Array) -> Array:
        total = np.full(len(X), self.intercept)
        for block, weights in self.terms:
            for rows in iter_row_chunks(len(X), block.size):
                total[rows] += block.transform(X[rows]) @ weights
        return total


def make_linear_blocks(X: Array, weights: Array, column_mask: Array) -> list[Block]:
    """One block of the standardized non-constant columns in `column_mask`, if there are any."""
    columns = np.flatnonzero(column_mask & get_varying_mask(X))
    if not len(columns):
        return []
    scaler = Scaler(
        np.arange(len(columns)), *compute_column_moments(X.take(columns, axis=1), weights)
    )
    return [Block("linear", tuple(columns.tolist()), scaler, len(columns))]


def compute_features(blocks: Sequence[Block], X: Array) -> Array:
    """The features of `blocks`, concatenated by column."""
    return np.hstack([X[:, :0], *(block.transform(X) for block in blocks)])


def make_design(blocks: Sequence[Block], X: Array, weights: Array) -> Design:
    """`compute_features` as a `Design`, which is evaluated in row chunks if it is large."""
    return Design(lambda rows: compute_features(blocks, X[rows]), count_features(blocks), weights)


def get_block_indices(blocks: Sequence[Block]) -> list[Array]:
    """Each block's column indices in the result of `compute_features`."""
    ends = np.cumsum([0, *(block.size for block in blocks)])
    return [np.arange(start, end) for start, end in pairwise(ends)]


def count_features(blocks: Sequence[Block]) -> int:
    return sum(block.size for block in blocks)
