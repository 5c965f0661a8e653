"""Resolving what a user put in a slot: "auto", a backend's name, an oracle or an estimator."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

from sklearn import linear_model
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from nnpiv_core.defaults import ENSEMBLE_BACKEND
from nnpiv_core.errors import check_keywords, format_unknown_name, is_auto
from nnpiv_core.oracles import scikit
from nnpiv_core.oracles.scikit import ScikitClassification, ScikitRegression, SignClassification
from nnpiv_core.registry.catalog import get_catalog, load_factory

ADAPTERS = {"regression": ScikitRegression, "classification": ScikitClassification}
LINEAR_MODELS = {
    linear_model.LinearRegression,
    linear_model.BayesianRidge,
    linear_model.Ridge,
    linear_model.RidgeCV,
    linear_model.Lasso,
    linear_model.LassoCV,
    linear_model.ElasticNet,
    linear_model.ElasticNetCV,
}


def make_oracle(backend: str, role: str, **params: Any) -> Any:
    """Build a backend's oracle, to put in a slot.

    Args:
        backend: A name from `list_backends()`.
        role: `"regression"` or `"classification"`. By default, a regression's sign classifies.
        **params: The backend's own parameters.
    """
    manifest = get_catalog().find_manifest("backend", backend)
    if role not in manifest.factories:
        if role == "classification" and "regression" in manifest.factories:
            return _make_classifier(make_oracle(backend, "regression", **params))
        kind = f"role for the backend {backend!r}:"
        raise ValueError(format_unknown_name(kind, role, manifest.factories))
    factory = load_factory(manifest, manifest.factories[role])
    check_keywords(factory, params, f"parameter of {backend}")
    oracle = factory(**params)
    return oracle if hasattr(oracle, "bind") or role not in ADAPTERS else ADAPTERS[role](oracle)


@dataclass(frozen=True)
class ResolvedOracle:
    """A resolved slot. It holds the oracle itself, so workers need not look up names.

    Attributes:
        name: The parameter, such as `"adversary"`.
        source: The backend's name or the object's class, for messages.
        oracle: An object with `bind`.
        user_supplied: Whether the user supplied a scikit-learn-style estimator.
        is_free: Whether trial fits showed that it can rise and fall in every column.
    """

    name: str
    source: str
    oracle: Any
    user_supplied: bool = False
    is_free: bool = False

    def __str__(self) -> str:
        return f"{self.name} ({self.source})"

    def wraps_estimator(self) -> bool:
        return isinstance(self.oracle, ScikitRegression | ScikitClassification)

    def may_be_monotone(self) -> bool:
        is_unknown = self.wraps_estimator() or getattr(self.oracle, "constrained", False)
        return is_unknown and not self.is_free

    def needs_dummies(self) -> bool:
        """Whether the oracle expects every category as dummies. The default is True."""
        return getattr(self.oracle, "needs_dummies", True)

    def list_positional_params(self) -> list[str]:
        """The keys of the oracle's `params` that refer to columns by position."""
        params = getattr(self.oracle, "params", None)
        pairs = params.items() if isinstance(params, dict) else ()
        return [
            key for key, value in pairs if "constraints" in key or isinstance(value, list | tuple)
        ]

    def is_linear(self) -> bool:
        """Whether it holds one of scikit-learn's linear models, or an oracle that sets `linear`."""
        model = self.oracle.estimator if self.wraps_estimator() else self.oracle
        return type(model) in LINEAR_MODELS or getattr(model, "linear", False) is True

    def takes_weights(self) -> bool:
        if not self.wraps_estimator():
            return True
        model = self.oracle.estimator
        return bool(scikit.get_weight_keyword(model)) or scikit.requests_weights(model)

    def require_weights(self) -> None:
        if not self.takes_weights():
            raise TypeError(
                f"The {self} cannot take sample_weight, which this fit needs. "
                "Use an estimator whose fit has a sample_weight argument."
            )


@dataclass(frozen=True)
class GameOracles:
    """The learner of each unknown, and the critic of each moment."""

    learners: dict[str, ResolvedOracle]
    critics: dict[str, ResolvedOracle]

    def takes_all_columns(self) -> bool:
        """Whether some slot depends on the column layout: a user's model, or a constraint."""
        return any(
            slot.user_supplied or slot.list_positional_params() for slot in self.list_oracles()
        )

    def list_oracles(self) -> list[ResolvedOracle]:
        return [*self.learners.values(), *self.critics.values()]


def resolve_oracle(
    name: str, value: Any, role: str, backend: str = ENSEMBLE_BACKEND
) -> ResolvedOracle:
    """The oracle that plays `role` in the slot `name`."""
    value = backend if is_auto(value) else value
    if isinstance(value, str):
        return ResolvedOracle(name, value, make_oracle(value, role))
    source = type(value).__name__
    # A meta-estimator may have no `predict` until it is fitted.
    is_predictor = isinstance(value, BaseEstimator) and (
        is_regressor(value) or is_classifier(value)
    )
    if isinstance(value, type) or not (
        is_predictor or hasattr(value, "bind") or hasattr(value, "predict")
    ):
        raise TypeError(
            f"{name} must be 'auto', a backend's name, an oracle, or an estimator instance with "
            f"fit and predict; got {value!r}."
        )
    if hasattr(value, "bind"):
        if not _supports_role(value, role):
            if not _supports_role(value, "regression"):
                raise TypeError(f"{name} needs a {role} oracle; got {source}.")
            value = _make_classifier(value)
        return ResolvedOracle(name, source, value)
    if role == "regression" and isinstance(value, BaseEstimator) and is_classifier(value):
        raise TypeError(f"{name} needs a regressor; got the classifier {source}.")
    return ResolvedOracle(name, source, ADAPTERS[role](value), user_supplied=True)


def _make_classifier(regression: Any) -> Any:
    is_scikit = isinstance(regression, ScikitRegression)
    return (
        ScikitClassification(regression.estimator) if is_scikit else SignClassification(regression)
    )


def _supports_role(oracle: Any, role: str) -> bool:
    """Whether `bind` takes the role's arguments. Only a regression oracle's takes `weights`."""
    bind = signature(oracle.bind)
    try:
        bind.bind(*range(1 + (role == "regression")))
    except TypeError:
        return False
    return role == "regression" or "weights" not in bind.parameters
