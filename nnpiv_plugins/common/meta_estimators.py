"""Reducing a pipeline or a search that contains an adapter to that adapter."""

from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from nnpiv_core.plugin import draw_seed, fit_with_weights, make_generator
from nnpiv_plugins.common.adapters import Adapter


def find_adapter(estimator: Any) -> Adapter | None:
    """`estimator` if it is an adapter, or the adapter inside its pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return find_adapter(estimator[-1])
    if hasattr(estimator, "cv") and hasattr(estimator, "refit"):
        return find_adapter(estimator.estimator)
    return estimator if isinstance(estimator, Adapter) else None


def unwrap_adapter(
    estimator: Any, random_state: Any, X: Any, y: Any, sample_weight: Any = None
) -> tuple[Any, dict[str, Any]]:
    """`Adapter.unwrap`, after fitting copies of any enclosing transformers and searches to X."""
    if isinstance(estimator, Adapter):
        return estimator.unwrap(X, y, sample_weight)
    seed = draw_seed(make_generator(random_state))
    if isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            X = _clone_with_default_seed(estimator[:-1], seed).fit_transform(X, y)
        return unwrap_adapter(estimator[-1], seed, X, y, sample_weight)
    search, keywords = _clone_with_default_seed(estimator, seed), {}
    if get_routing_for_object(search.cv).consumes("split", ["groups"]):
        if (groups := unwrap_adapter(search.estimator, seed, X, y)[1].get("groups")) is None:
            raise ValueError(f"cv={search.cv!r} needs cluster labels. Set the adapter's groups.")
        keywords["groups"] = groups.values[:, 0]
    fit_with_weights(search, X, y, sample_weight, **keywords)
    best = clone(estimator.estimator).set_params(**clone(search.best_params_, safe=False))
    return unwrap_adapter(best, seed, X, y, sample_weight)


def _clone_with_default_seed(estimator: Any, seed: int) -> Any:
    """A copy in which each nested `random_state` that is None is `seed`."""
    seeds = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    }
    return clone(estimator).set_params(**seeds)
