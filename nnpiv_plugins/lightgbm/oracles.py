"""LightGBM oracles. Each bins its inputs once, then replaces only the labels and weights."""

import math
import re
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np

from nnpiv_core.plugin import Array, Block, BoundBasis, BoundClassification, Response
from nnpiv_plugins.common.boosting.oracles import BoostedRegression, TreeClassification
from nnpiv_plugins.common.boosting.params import get_min_leaf_size
from nnpiv_plugins.common.boosting.regression import Boosting, BoundTrees, Grow
from nnpiv_plugins.lightgbm.logs import mute_logs
from nnpiv_plugins.lightgbm.params import LIGHTGBM
from nnpiv_plugins.lightgbm.rules import find_boxes
from nnpiv_plugins.lightgbm.trees import Trees

# Enough leaves for several boxes with up to four conditions each.
BASIS_LEAVES = 10
MAX_LEAVES = 4096


class LightGBMRegression(Boosting):
    """See `BoostedRegression` for the parameters."""

    sharp = True
    library = LIGHTGBM

    def bind_trees(self, X: Array) -> BoundTrees:
        settings = _build_settings(self, X, self.learning_rate)
        create_booster = _bind_dataset(X, settings)

        @mute_logs(settings)
        def respond(
            target: Array, weights: Array, seed: int, schedule: Callable[[Grow], None]
        ) -> Response:
            booster = create_booster(target, weights, seed)

            def get_total_gain() -> float:
                return float(booster.feature_importance("gain").sum())

            def grow(depth: int, n_trees: int, min_gain: float) -> None:
                # LightGBM applies `min_gain` to a stump. A deeper tree is tested on its total
                # gain, because the first split of an interaction has none.
                split_gain = min_gain if depth == 1 else 0.0
                split_gain = settings.get("min_gain_to_split", split_gain)
                leaf_count = min(2**depth if depth else math.inf, settings["num_leaves"])
                shape = {"max_depth": depth, "num_leaves": leaf_count}
                booster.reset_parameter(shape | {"min_gain_to_split": split_gain})
                for _ in range(n_trees):
                    previous_gain = get_total_gain() if depth != 1 else None
                    if booster.update():
                        break
                    if previous_gain is not None and get_total_gain() - previous_gain < min_gain:
                        booster.rollback_one_iter()
                        break

            schedule(grow)
            return Response(Trees.from_booster(booster), _get_training_scores(booster))

        return respond

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        """Boxes from the nodes of a few trees."""
        (oracle := LIGHTGBM.resolve(self, one_tree=True)).check_parameters()
        settings = _build_settings(oracle, X, learning_rate=1.0, n_leaves=BASIS_LEAVES)
        create_booster = _bind_dataset(X, settings)

        def find_blocks(screening_targets: Array, seed: int) -> list[Block]:
            @mute_logs(settings)
            def fit_tree(target: Array) -> dict[str, Any]:
                booster = create_booster(target, weights, seed)
                booster.update()
                return booster.dump_model()["tree_info"][0]["tree_structure"]

            return find_boxes(X, weights, column_mask, screening_targets, fit_tree)

        return find_blocks


class LightGBMClassification(TreeClassification):
    """One tree. See `TreeClassification` for the parameters."""

    def bind(self, X: Array) -> BoundClassification:
        settings = _build_settings(LIGHTGBM.resolve(self, one_tree=True), X, learning_rate=1.0)
        create_booster = _bind_dataset(X, settings)

        @mute_logs(settings)
        def respond(labels: Array, weights: Array, seed: int) -> Response:
            booster = create_booster(2 * labels - 1, weights, seed)
            booster.update()
            tree = Trees.from_booster(booster).map_leaves(lambda score: score > 0)
            return Response(tree, (_get_training_scores(booster) > 0).astype(float))

        return respond


def _build_settings(
    oracle: BoostedRegression | TreeClassification,
    X: Array,
    learning_rate: float,
    n_leaves: int = 0,
) -> dict[str, Any]:
    params = oracle.params or {}
    # LightGBM does not validate these indices, and would write out of bounds.
    indices = re.findall(r"\b\d+", str(params.get("interaction_constraints")))
    if (max_index := max(map(int, indices), default=0)) >= X.shape[1]:
        raise ValueError(
            f"interaction_constraints has column index {max_index}, past the {X.shape[1]} columns."
        )
    return {
        "objective": "regression",
        "metric": "None",
        "learning_rate": learning_rate,
        "max_depth": oracle.max_depth,
        "num_leaves": n_leaves or min(LIGHTGBM.get_max_leaf_count(oracle), MAX_LEAVES),
        "min_data_in_leaf": get_min_leaf_size(oracle, len(X)),
        "min_data_in_bin": 1,
        "bagging_freq": int("bagging_fraction" in params),  # At 0, LightGBM ignores the fraction.
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": not params.get("force_row_wise"),
        "num_threads": 1,
        **params,
    }


def _bind_dataset(X: Array, settings: dict[str, Any]) -> Callable[..., lightgbm.Booster]:
    """Bin X, and return a factory of untrained boosters on it."""
    with mute_logs(settings):
        dataset = lightgbm.Dataset(X, np.zeros(len(X)), params=settings).construct()

    def create_booster(target: Array, weights: Array, seed: int) -> lightgbm.Booster:
        dataset.set_field("label", target)
        dataset.set_field("weight", None if (weights == 1).all() else weights)  # None is faster.
        seeds = dict.fromkeys(("bagging_seed", "extra_seed", "feature_fraction_seed"), seed)
        return lightgbm.Booster(settings | seeds, dataset)

    return create_booster


def _get_training_scores(booster: lightgbm.Booster) -> Array:
    """The scores cached by training, which LightGBM exposes only to an evaluation function."""
    scores = []

    def record_scores(fitted: Array, _: lightgbm.Dataset) -> list[Any]:
        scores.append(fitted)
        return []

    booster.eval_train(record_scores)
    return scores[0]
