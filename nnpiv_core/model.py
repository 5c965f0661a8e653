"""The fitted state. These classes, with `Schema`, are what a saved estimator holds.

Their names, modules and fields are part of the save format. To change one, raise
`FORMAT_VERSION`. Give a new field a default that suits older files, or migrate their states in
`nnpiv_core.saving`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpiv_core.arrays import iter_row_chunks
from nnpiv_core.data.schema import Schema
from nnpiv_core.protocols import Array, Mergeable, Predictor

FORMAT_VERSION = 3


@dataclass(frozen=True)
class Scaler:
    """`(X[:, columns] - location) / scale`."""

    columns: Array
    location: Array
    scale: Array

    def transform(self, X: Array) -> Array:
        scaled = X.take(self.columns, axis=1)
        scaled -= self.location
        scaled /= self.scale
        return scaled


@dataclass(frozen=True)
class Linear:
    """`intercept + X @ slopes`."""

    intercept: float
    slopes: Array

    def predict(self, X: Array) -> Array:
        return self.intercept + X @ self.slopes


@dataclass(frozen=True)
class Masked:
    """`predictor(X * mask)`."""

    predictor: Predictor
    mask: Array

    def predict(self, X: Array) -> Array:
        return self.predictor.predict(X * self.mask)


@dataclass(frozen=True)
class WeightedSum:
    """`intercept + sum of weight * predictor(X)`."""

    intercept: float = 0.0
    terms: tuple[tuple[float, Predictor], ...] = ()

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[float, Predictor]]) -> WeightedSum:
        """The weighted sum of predictors, with nested sums flattened."""
        intercept, flat = 0.0, []
        for weight, predictor in terms:
            if isinstance(predictor, cls):
                inner = cls.from_terms(predictor.terms)
                intercept += weight * (predictor.intercept + inner.intercept)
                flat += [(weight * scale, part) for scale, part in inner.terms]
            else:
                flat.append((weight, predictor))
        return cls(intercept, tuple(flat))

    def merge_terms(self) -> WeightedSum:
        """The same function, with one term for each `Mergeable` predictor class."""
        terms_by_class = defaultdict(list)
        for weight, predictor in self.terms:
            terms_by_class[type(predictor)].append((weight, predictor))
        terms: list[tuple[float, Predictor]] = []
        for predictor_class, members in terms_by_class.items():
            if issubclass(predictor_class, Mergeable):
                weights, predictors = map(list, zip(*members, strict=True))
                members = [(1.0, predictor_class.merge(predictors, weights))]
            terms += members
        return WeightedSum(self.intercept, tuple(terms))

    @classmethod
    def merge(cls, predictors: list[WeightedSum], weights: list[float]) -> WeightedSum:
        return cls.from_terms(zip(weights, predictors, strict=True)).merge_terms()

    def predict(self, X: Array) -> Array:
        total = np.full(len(X), self.intercept)
        for weight, predictor in self.terms:
            total += weight * np.asarray(predictor.predict(X), dtype=float).reshape(len(X))
        return total


@dataclass(frozen=True)
class Product:
    """`slope(X) * feature(X)`."""

    slope: Predictor
    feature: Predictor

    @classmethod
    def merge(cls, predictors: list[Product], weights: list[float]) -> WeightedSum:
        """One product for each feature."""
        features = {id(product.feature): product.feature for product in predictors}
        slopes = defaultdict(list)
        for product, weight in zip(predictors, weights, strict=True):
            slopes[id(product.feature)].append((weight, product.slope))
        return WeightedSum.from_terms(
            (1.0, cls(WeightedSum.from_terms(slopes[key]).merge_terms(), feature))
            for key, feature in features.items()
        )

    def predict(self, X: Array) -> Array:
        return self.slope.predict(X) * self.feature.predict(X)


@dataclass(frozen=True)
class LevelEffects:
    """`intercepts[level] + X[:, columns] @ slopes[level]`, for each row's level of a category."""

    intercepts: Array
    columns: Array
    slopes: Array

    def predict(self, codes: Array, X: Array) -> Array:
        return self.intercepts[codes] + np.sum(self.slopes[codes] * X[:, self.columns], axis=1)


@dataclass(frozen=True)
class FittedFunction:
    """g or h: `center(x) + curve(x) + unit * departure(x)`, for the encoded, scaled input x.

    Each of the schema's coded categories adds its `levels`.
    """

    schema: Schema
    scaler: Scaler
    center: Linear
    unit: float
    departure: Predictor
    levels: tuple[LevelEffects, ...] = ()
    curve: Predictor = WeightedSum()

    def predict(self, data: Any) -> Array:
        return self.evaluate(data, self.departure.predict)

    def evaluate(self, data: Any, departure: Callable[[Array], Array]) -> Array:
        """Predict in chunks, with a `departure` whose last axis runs over the rows."""
        table = self.schema.read(data)
        table.check_finite()
        self.schema.check_seen(table)
        predictions = []
        for rows in iter_row_chunks(len(table), len(self.scaler.columns)):
            chunk = table.take(rows)
            X = self.scaler.transform(self.schema.encode(chunk))
            center = self._predict_center(X, self.schema.get_level_codes(chunk))
            predictions.append(center + self.unit * departure(X))
        return np.concatenate(predictions, axis=-1)

    def predict_scaled(self, X: Array, codes: Any = None) -> Array:
        """The function of inputs that are already encoded and scaled."""
        return self._predict_center(X, codes) + self.unit * self.departure.predict(X)

    def _predict_center(self, X: Array, codes: Any) -> Array:
        effects = (level.predict(codes[:, index], X) for index, level in enumerate(self.levels))
        return sum(effects, self.center.predict(X) + self.curve.predict(X))
