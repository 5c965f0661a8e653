"""Boosting that starts from smooth curves, and whose leaves may be slopes."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np

from nnpiv_core.plugin import (
    Array,
    BoundRegression,
    Product,
    Response,
    WeightedSum,
    check_count,
    check_positive,
    make_oracle,
)
from nnpiv_plugins.common.boosting.oracles import BoostedRegression
from nnpiv_plugins.common.boosting.params import ParameterSpec, get_min_leaf_size
from nnpiv_plugins.common.boosting.starts import AdditiveStart

# The spline that boosting starts from: additive, and smooth enough to leave the detail to trees.
START_PARAMS = {"max_pairs": 0, "n_bends": 8}
# A floor on a standardized target's noise. Without it a noiseless one would use every tree.
MIN_NOISE_VARIANCE = 0.1
# The maximum number of features whose slope is modelled by trees.
MAX_VARYING_SLOPES = 8

# The gain that a stump, and each split of a deeper tree, must reach, relative to the null gain.
STUMP_GAIN = 0.5
INTERACTION_GAIN = 0.8

type Grow = Callable[[int, int, float], None]
"""`grow(depth, n_trees, min_gain)` adds trees until one gains too little."""

type BoundTrees = Callable[[Array, Array, int, Callable[[Grow], None]], Response]
"""Boosts a target, with weights and a seed, by calling a schedule with its own `Grow`."""


def estimate_null_gain(X: Array, weights: Array | None) -> float:
    """About the largest drop in the sum of squares that one split finds in unit-variance noise."""
    design_effect = 1.0 if weights is None else float(weights @ weights) / len(weights)
    return 2 * design_effect * math.log(X.shape[1] * math.log(max(len(X), 3)))


class Boosting(BoostedRegression):
    """The oracle that those parameters describe. A library supplies only the trees."""

    library: ClassVar[ParameterSpec]

    def check_parameters(self) -> None:
        check_count("n_estimators", self.n_estimators)
        check_positive("learning_rate", self.learning_rate)
        check_positive("split_penalty", self.split_penalty, or_zero=True)

    def run_schedule(self, grow: Grow, n_splits: int, null_gain: float) -> None:
        """Grow stumps, then trees of `n_splits` splits, which each gain `null_gain` on noise."""
        grow(1, self.n_estimators, STUMP_GAIN * null_gain)
        if n_splits > 1:
            grow(self.max_depth, self.n_estimators, INTERACTION_GAIN * n_splits * null_gain)

    def bind_trees(self, X: Array) -> BoundTrees:
        """Bin the rows. A backend supplies this."""
        raise NotImplementedError

    def bind(self, X: Array, weights: Array | None) -> BoundRegression:
        return self.library.resolve(self)._bind(X, weights)

    def _bind(self, X: Array, weights: Array | None) -> BoundRegression:
        self.check_parameters()
        trees, base_gain = self.bind_trees(X), self.split_penalty * estimate_null_gain(X, weights)
        weights = np.ones(len(X)) if weights is None else weights
        leaves = self.library.get_max_leaf_count(self)
        # However deep a tree may be, its leaves are on average twice the minimum size.
        leaves = min(leaves, max(len(X) / (2 * get_min_leaf_size(self, len(X))), 16))
        schedule = partial(self.run_schedule, n_splits=int(leaves - 1) if X.shape[1] > 1 else 1)
        if not self.smooth or self.constrained:
            return lambda target, seed: trees(
                target, weights, seed, partial(schedule, null_gain=base_gain)
            )
        start = AdditiveStart(X, weights, make_oracle("spline", "regression", **START_PARAMS))

        def respond(target: Array, seed: int) -> Response:
            function, fitted = start.fit(target)
            parts = [function]

            def boost(scale: Array | float) -> Response:
                """Trees f that minimise the squares of `residual - scale * f`."""
                residual, squares = target - fitted, np.square(scale) + 1e-12
                null_gain = base_gain * max(weights @ residual**2 / len(X), MIN_NOISE_VARIANCE)
                phases = partial(schedule, null_gain=null_gain)
                return trees(residual * scale / squares, weights * squares, seed, phases)

            for _ in range(MAX_VARYING_SLOPES):
                if (feature := start.find_interacting_feature(target - fitted)) is None:
                    break
                slope = boost(feature.fitted)
                parts.append(Product(slope.predictor, feature.predictor))
                fitted = fitted + slope.fitted * feature.fitted
            remainder = boost(1.0)
            parts.append(remainder.predictor)
            return Response(
                WeightedSum.from_terms((1.0, part) for part in parts), fitted + remainder.fitted
            )

        return respond
