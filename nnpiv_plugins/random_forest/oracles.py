"""Forest oracles, with the settings of Dikkala, Lewis, Mackey and Syrgkanis (2020)."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from nnpiv_core.plugin import (
    Array,
    BoundClassification,
    BoundRegression,
    ScikitClassification,
    ScikitRegression,
)
from nnpiv_plugins.common.boosting.oracles import cap_leaf_size


@dataclass(repr=False, eq=False)
class _Forest(BaseEstimator):
    n_estimators: int
    max_depth: int = 2
    min_samples_leaf: int | None = None
    min_impurity_decrease: float = 0.001

    def _build_settings(self, X: Array) -> dict[str, Any]:
        leaf_size = self.min_samples_leaf or cap_leaf_size(len(X), 40)
        return {**self.get_params(), "min_samples_leaf": leaf_size}


@dataclass(repr=False, eq=False)
class ForestRegression(_Forest):
    """A random forest. By default a leaf has 40 rows, or fewer on small samples."""

    n_estimators: int = 40

    def bind(self, X: Array, weights: Array | None) -> BoundRegression:
        return ScikitRegression(RandomForestRegressor(**self._build_settings(X))).bind(X, weights)


@dataclass(repr=False, eq=False)
class ForestClassification(_Forest):
    """A few unbagged trees, which differ in their candidate columns."""

    n_estimators: int = 5

    def bind(self, X: Array) -> BoundClassification:
        forest = RandomForestClassifier(bootstrap=False, **self._build_settings(X))
        return ScikitClassification(forest).bind(X)
