"""Any scikit-learn-style estimator as an oracle, and any regression oracle as a classifier."""

from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any, Self

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.utils.metadata_routing import get_routing_for_object

from nnpiv_core.arrays import compute_mean_and_std
from nnpiv_core.errors import accepts_keyword
from nnpiv_core.protocols import Array, BoundClassification, BoundRegression, Response


class OracleAdapter(BaseEstimator):
    """An oracle that wraps `estimator`, and exposes its parameters without a prefix."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        has_params = deep and hasattr(self.estimator, "get_params")
        return {"estimator": self.estimator} | (self.estimator.get_params() if has_params else {})

    def set_params(self, **params: Any) -> Self:
        if "estimator" not in self.estimator.get_params():
            self.estimator = params.pop("estimator", self.estimator)
            params = {key.removeprefix("estimator__"): value for key, value in params.items()}
        self.estimator.set_params(**params)
        return self


class ScikitRegression(OracleAdapter):
    """A regression oracle that fits a reseeded clone of `estimator` to each target."""

    def bind(self, X: Array, weights: Array | None) -> BoundRegression:
        def respond(target: Array, seed: int) -> Response:
            model = _fit_clone(self.estimator, X, target, weights, seed)
            return Response(model, model.predict(X))

        return respond


class ScikitClassification(OracleAdapter):
    """The same for weighted classification. A regressor's predictions are thresholded at 0.5."""

    def bind(self, X: Array) -> BoundClassification:
        def respond(labels: Array, weights: Array, seed: int) -> Response:
            model = _fit_clone(self.estimator, X, labels.astype(int), weights, seed)
            predictor = Thresholded(model)
            return Response(predictor, predictor.predict(X))

        return respond


class SignClassification(OracleAdapter):
    """The sign of the regression oracle `estimator`, fitted to labels of -1 and 1."""

    def __getattr__(self, name: str) -> Any:
        is_forwarded = name in ("constrained", "needs_dummies", "params")
        return getattr(self.estimator, name) if is_forwarded else self.__getattribute__(name)

    def bind(self, X: Array) -> BoundClassification:
        def respond(labels: Array, weights: Array, seed: int) -> Response:
            # A regression oracle takes positive weights and a standardized target.
            weights = np.maximum(weights, 1e-12)
            mean, std = compute_mean_and_std(labels, weights)
            score, fitted = self.estimator.bind(X, weights)((labels - mean) / std, seed)
            cut = (0.5 - mean) / std
            return Response(Thresholded(score, cut), np.heaviside(np.asarray(fitted) - cut, 0.0))

        return respond


@dataclass(frozen=True)
class Thresholded:
    """1 where `score` predicts more than `cut`, and 0 elsewhere. NaN stays NaN."""

    score: Any
    cut: float = 0.5

    def predict(self, X: Array) -> Array:
        return np.heaviside(np.asarray(self.score.predict(X), dtype=float) - self.cut, 0.0)


def get_weight_keyword(estimator: Any) -> str | None:
    """The keyword under which `fit` takes sample weights without metadata routing, if it does."""
    if hasattr(estimator, "steps"):
        name, final_step = estimator.steps[-1]
        keyword = get_weight_keyword(final_step)
        return keyword and f"{name}__{keyword}"
    if not accepts_keyword(estimator.fit, "sample_weight"):
        return None
    if "sample_weight" in signature(estimator.fit).parameters:
        return "sample_weight"
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    if inner is not None:
        return get_weight_keyword(inner)  # A search forwards its keywords.
    members = [member for _, member in getattr(estimator, "estimators", ())]
    members.append(getattr(estimator, "final_estimator", None))
    keywords = {get_weight_keyword(member) for member in members if hasattr(member, "fit")}
    return "sample_weight" if keywords <= {"sample_weight"} else None


def requests_weights(estimator: Any) -> bool:
    """Whether metadata routing is enabled, and would deliver `sample_weight` to some consumer."""
    if get_config()["enable_metadata_routing"]:
        with suppress(NotImplementedError):
            return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))
    return False


def fit_with_weights(model: Any, X: Any, y: Any, weights: Any, **keywords: Any) -> None:
    """Route `weights` by the model's metadata requests, or without routing if any is unset."""
    if weights is not None:
        if requests_weights(model):
            with suppress(UnsetMetadataPassedError):
                model.fit(X, y, sample_weight=weights, **keywords)
                return
        keywords[get_weight_keyword(model) or "sample_weight"] = weights
    with config_context(enable_metadata_routing=False if keywords else None):
        model.fit(X, y, **keywords)


def _fit_clone(estimator: Any, X: Array, target: Array, weights: Array | None, seed: int) -> Any:
    model = clone(estimator, safe=False)
    if hasattr(model, "get_params"):
        names = [name for name in model.get_params() if name.split("__")[-1] == "random_state"]
        model.set_params(**dict.fromkeys(names, seed))
    fit_with_weights(model, X, target, weights)
    return model
