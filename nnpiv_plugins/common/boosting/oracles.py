"""What the tree backends share: their parameters, and leaf sizes."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sklearn.base import BaseEstimator


def cap_leaf_size(n_rows: int, default: int) -> int:
    """The default minimum leaf size, or a smaller one where that would forbid a split."""
    return max(min(default, n_rows // 10), 2)


def _is_constrained(oracle: BoostedRegression | TreeClassification) -> bool:
    """Whether the trees must be additive, or `params` restricts their shape under any alias."""
    keys = oracle.params or {}
    return keys.get("max_depth", oracle.max_depth) == 1 or any(
        "constraint" in key or key in ("mc", "monotonic_cst") for key in keys
    )


@dataclass(repr=False, eq=False)
class BoostedRegression(BaseEstimator):
    """The parameters of a boosted regression oracle.

    It starts from smooth curves in the columns, since flat leaves cannot follow a tail.
    Where columns interact, it grows trees whose leaves are one column's slope. Plain trees then
    add any jumps. Each set of trees is stumps, which cannot invent interactions, and then deeper
    ones. A phase ends when a tree gains no more than it would on noise.

    Args:
        n_estimators: The maximum number of trees in each phase.
        learning_rate: The share of each tree that is kept.
        max_depth: The depth of the second phase. With 1 the fit is plain stumps alone, and with
            -1 or 0 there is no limit.
        min_samples_leaf: By default 20, or fewer on small samples.
        split_penalty: Multiplies the gain that a tree must reach. With 0, all trees are grown.
        params: The library's own, such as `{"reg_lambda": 1}`. They override those above. One that
            could have no effect here is refused.
        smooth: With False, or a constraint in `params`, there are only the plain trees.
    """

    needs_dummies: ClassVar[bool] = False
    constrained = property(_is_constrained)
    interacts = property(lambda self: self.smooth and not self.constrained)

    n_estimators: int = 80
    learning_rate: float = 0.35
    max_depth: int = 4
    min_samples_leaf: int | None = None
    split_penalty: float = 1.0
    params: dict[str, Any] | None = None
    smooth: bool = True


@dataclass(repr=False, eq=False)
class TreeClassification(BaseEstimator):
    """The parameters of a classification oracle that is one tree.

    The tree is fitted to labels of -1 and 1, so the sign of a leaf is its weighted majority.

    Args:
        max_depth: The depth of the tree. With -1 or 0 there is no limit.
        min_samples_leaf: By default 20, or fewer on small samples.
        params: As in `BoostedRegression`.
    """

    needs_dummies: ClassVar[bool] = False
    constrained = property(_is_constrained)

    max_depth: int = 2
    min_samples_leaf: int | None = None
    params: dict[str, Any] | None = None
