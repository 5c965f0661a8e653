"""XGBoost oracles. Each bins its inputs once, then replaces only the labels and weights."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost

from nnpiv_core.plugin import Array, BoundClassification, Response, Thresholded
from nnpiv_plugins.common.boosting.oracles import BoostedRegression, TreeClassification
from nnpiv_plugins.common.boosting.params import get_min_leaf_size
from nnpiv_plugins.common.boosting.regression import Boosting, BoundTrees, Grow
from nnpiv_plugins.xgboost.params import XGBOOST


@dataclass(frozen=True)
class Booster:
    """A booster that holds no reference to its training data."""

    booster: xgboost.Booster

    def predict(self, X: Array) -> Array:
        return np.asarray(self.booster.inplace_predict(X), dtype=float)

    def __getstate__(self) -> dict[str, Any]:
        # XGBoost's model format, unlike its pickles, is guaranteed to load in later versions.
        return {"model": self.booster.save_raw()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self)["booster"] = xgboost.Booster({"nthread": 1}, model_file=state["model"])


class XGBoostRegression(Boosting):
    """See `BoostedRegression` for the parameters."""

    library = XGBOOST

    def bind_trees(self, X: Array) -> BoundTrees:
        settings = _build_settings(self, X, self.learning_rate)
        data = _make_dmatrix(X, settings)
        # At this learning rate, the sum of squares falls by this fraction of a tree's gain.
        gain_fraction = self.learning_rate * (2 - self.learning_rate)

        def respond(
            target: Array, weights: Array, seed: int, schedule: Callable[[Grow], None]
        ) -> Response:
            booster = xgboost.Booster(settings | {"seed": seed}, [data])
            fitted, tree_count = np.zeros(len(X)), 0

            def grow(depth: int, n_trees: int, min_gain: float) -> None:
                nonlocal fitted, tree_count
                booster.set_param({"max_depth": depth})
                for _ in range(n_trees):
                    booster.boost(data, tree_count, grad=weights * (fitted - target), hess=weights)
                    scores = booster.predict(data, training=True).astype(float)
                    reduction = weights @ ((target - fitted) ** 2 - (target - scores) ** 2)
                    is_accepted = reduction > gain_fraction * min_gain
                    if is_accepted or depth == 1:  # Only the last tree can be removed, by slicing.
                        fitted, tree_count = scores, tree_count + 1
                    if not is_accepted:
                        break

            schedule(grow)
            return Response(Booster(booster[:tree_count]), fitted)

        return respond


class XGBoostClassification(TreeClassification):
    """One tree. See `TreeClassification` for the parameters."""

    def bind(self, X: Array) -> BoundClassification:
        settings = _build_settings(XGBOOST.resolve(self, one_tree=True), X, learning_rate=1.0)
        data = _make_dmatrix(X, settings)

        def respond(labels: Array, weights: Array, seed: int) -> Response:
            booster = xgboost.Booster(settings | {"seed": seed}, [data])
            booster.boost(data, 0, grad=weights * (1 - 2 * labels), hess=weights)
            fitted = booster.predict(data) > 0
            return Response(Thresholded(Booster(booster[:1]), 0.0), fitted.astype(float))

        return respond


def _build_settings(
    oracle: BoostedRegression | TreeClassification, X: Array, learning_rate: float
) -> dict[str, Any]:
    params = dict(oracle.params or {})
    # XGBoost would interpret lists as column names.
    if isinstance(signs := params.get("monotone_constraints"), list):
        params["monotone_constraints"] = tuple(signs)
    if isinstance(column_sets := params.get("interaction_constraints"), list | tuple):
        params["interaction_constraints"] = json.dumps(column_sets, default=int)
    if params.get("tree_method") == "exact" and "max_bin" in params:
        raise ValueError("In params, max_bin has no effect with tree_method='exact'.")
    return {
        "base_score": 0.0,
        "learning_rate": learning_rate,
        "max_depth": oracle.max_depth,
        # In units of weight, which the core scales to mean one.
        "min_child_weight": get_min_leaf_size(oracle, len(X)),
        "reg_lambda": 0.0,
        "nthread": 1,
        **params,
    }


def _make_dmatrix(X: Array, settings: dict[str, Any]) -> xgboost.DMatrix:
    """Only the histogram method can reuse precomputed bins."""
    if settings.get("tree_method") in ("exact", "approx"):
        return xgboost.DMatrix(X, nthread=1)
    return xgboost.QuantileDMatrix(X, max_bin=settings.get("max_bin"), nthread=1)
