"""Cross-fitted, doubly robust estimates of linear functionals."""

from dataclasses import replace
from typing import Any

from nnpiv_core.plugin import (
    WEIGHTS_BACKEND,
    WEIGHTS_BASIS,
    BasisOracle,
    GameEstimator,
    ResolvedOracle,
    Saveable,
    check_absorbs,
    check_positive,
    is_auto,
    is_nested,
    make_generator,
    make_oracle,
    resolve_estimator,
)
from nnpiv_plugins.common.adapters import expand_estimator_name
from nnpiv_plugins.common.cross_fitting import CrossFitting
from nnpiv_plugins.common.meta_estimators import find_adapter, unwrap_adapter
from nnpiv_plugins.inference.analysis import Analysis
from nnpiv_plugins.inference.external_estimators import (
    ExternalNested,
    ExternalOneStage,
    FitsAndPredicts,
)
from nnpiv_plugins.inference.results import Inference
from nnpiv_plugins.inference.scores import WeightsModel


def debias(
    estimator: Any,
    target: Any,
    Z: Any,
    T: Any,
    Y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    absorb: Any = None,
    population: Any = None,
    n_folds: int = 5,
    n_repeats: int = 1,
    basis: Any = "auto",
    curvature: float = 1.0,
    weights: Any = "auto",
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> Inference:
    """Estimate `E[m(g)]` by the mean of the score `m(g) + q(Z) (Y - g)`, with g cross-fitted.

    The weights q are learned from the data. The estimate is consistent if either g or q is.

    Args:
        estimator: A one-stage estimator or its name, or None for `NPIV()`. It is copied.
            A backend's name means `NPIV` with that backend alone. Or an adapter, with its frame
            and its outcome passed as Z and T. A pipeline or a search around an adapter is fitted
            once, on all rows, and targets refer to the columns that reach the adapter.
        target: `Coefficient`, `LATE`, `AverageDerivative`, `Mean`, `Contrast`, `DoseResponse`,
            `Derivative`, `Conditional` or your own `Target`; or a list or a dict of them.
        Z: The instruments, and any exogenous covariates.
        T: The inputs of g.
        Y: The outcome.
        sample_weight: A non-negative weight for each row.
        groups: A column of cluster labels, or two for two-way clustering.
        absorb: One or more columns of labels, whose levels each have a fixed effect.
        population: A binary mask of the rows that the targets average over. By default, all.
        n_folds: The number of folds. Each costs one fit, shared by all targets.
        n_repeats: How many random splits to average over.
        basis: What q is built from: `"linear"`, or a backend or oracle that provides a basis.
            `"auto"` is `"spline"`, or `"linear"` if the estimator's own learners are linear.
        curvature: The assumption on smoothness. The bias bound allows for curves this many times
            as large as those that the data show, or as 0.25 residual standard deviations.
        weights: The backend that solves for q: a name, or an object with `represent`.
        random_state: Seeds the splits, and the estimator if it has no seed of its own. An adapter's
            seed is the default.
        n_jobs: How many folds to fit at once. The result does not depend on it.
        verbose: Whether to show a progress bar.
    """
    data = {
        "Z": Z,
        "T": T,
        "Y": Y,
        "sample_weight": sample_weight,
        "groups": groups,
        "absorb": absorb,
    }
    notes = []
    if (adapter := find_adapter(estimator)) is not None:
        if not (Y is None and groups is None and absorb is None):
            raise TypeError(
                "With an adapter, call debias(adapter, target, frame, y), and name the columns for "
                "groups and absorb in the adapter."
            )
        if adapter is not estimator:
            notes.append(
                f"The {type(estimator).__name__} was fitted once, on all rows. Targets refer to "
                "the columns that reach its adapter, in their units there."
            )
        random_state = adapter.random_state if random_state is None else random_state
        estimator, data = unwrap_adapter(estimator, random_state, Z, T, sample_weight)
    elif Y is None:
        raise TypeError("debias needs Z, T and Y, unless the estimator is an adapter.")
    estimator = _resolve_pilot_estimator(estimator, nested="D" in data)
    check_absorbs(estimator, data.get("absorb"))
    cross_fitting = CrossFitting(n_folds, n_repeats, n_jobs, verbose, is_pilot=True)
    model = _build_weights_model(estimator, basis, curvature, weights)
    analysis = Analysis(estimator, model, cross_fitting, make_generator(random_state))
    result = analysis.estimate_targets(target, data, population)
    return replace(result, notes=(*result.notes, *notes))


def debias_nested(
    estimator: Any,
    target: Any,
    A: Any,
    B: Any,
    C: Any,
    D: Any,
    Y: Any,
    W: Any = None,
    subsetted: bool = False,
    subset_ind1: Any = None,
    subset_ind2: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    population: Any = None,
    n_folds: int = 5,
    n_repeats: int = 1,
    basis: Any = "auto",
    curvature: float = 1.0,
    weights: Any = "auto",
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
) -> Inference:
    """Estimate `E[m(h)]` by the mean of the score `m(h) + eta(C) (W g - h) + a(D) (Y - g)`.

    The data are those of a nested `fit`, and the other arguments those of `debias`. The default
    estimator is `NestedNPIV()`. Targets name columns of B, and ignore the subsets.
    """
    data = {"A": A, "B": B, "C": C, "D": D, "Y": Y, "W": W, "sample_weight": sample_weight}
    data |= {"subsetted": subsetted, "subset_ind1": subset_ind1, "subset_ind2": subset_ind2}
    data["groups"] = groups
    estimator = _resolve_pilot_estimator(estimator, nested=True)
    cross_fitting = CrossFitting(n_folds, n_repeats, n_jobs, verbose, is_pilot=True)
    model = _build_weights_model(estimator, basis, curvature, weights)
    analysis = Analysis(estimator, model, cross_fitting, make_generator(random_state))
    return analysis.estimate_targets(target, data, population)


def _resolve_pilot_estimator(estimator: Any, nested: bool) -> Any:
    estimator = expand_estimator_name(estimator, nested)
    if find_adapter(estimator) is not None:
        raise TypeError("For an adapter, call debias(adapter, target, frame, y).")
    if isinstance(estimator, FitsAndPredicts) and not isinstance(estimator, Saveable | type):
        return (ExternalNested if nested else ExternalOneStage)(estimator)
    estimator = resolve_estimator(estimator)
    if is_nested(estimator) != nested:
        problem, function = ("one-stage", "debias") if nested else ("nested", "debias_nested")
        raise TypeError(f"{type(estimator).__name__} solves a {problem} problem. Use {function}.")
    return estimator


def _build_weights_model(
    estimator: GameEstimator, basis: Any, curvature: float, weights: Any
) -> WeightsModel:
    if isinstance(weights, str):
        weights = make_oracle(WEIGHTS_BACKEND if is_auto(weights) else weights, "weights")
    if not hasattr(weights, "represent"):
        raise TypeError(
            "weights must name a backend that supplies debiasing weights, or have a method "
            f"represent; got {type(weights).__name__}. For weights on rows, use sample_weight."
        )
    basis, candidates = _resolve_basis(basis, estimator), []
    if basis is not None:
        candidates = estimator._get_candidates()
        candidates += [basis] * all(candidate.source != basis.source for candidate in candidates)
    curvature = check_positive("curvature", curvature, or_zero=True)
    conditional_basis = _resolve_basis(WEIGHTS_BASIS, estimator)
    return WeightsModel(weights, candidates, basis, curvature, conditional_basis)


def _resolve_basis(basis: Any, estimator: GameEstimator) -> ResolvedOracle | None:
    if is_auto(basis):
        basis = "linear" if estimator._is_linear() else WEIGHTS_BASIS
    if isinstance(basis, str) and basis == "linear":
        return None
    oracle = make_oracle(basis, "regression") if isinstance(basis, str) else basis
    if not isinstance(oracle, BasisOracle):
        raise TypeError(f"basis must be 'linear' or provide a basis, like 'spline'; got {basis!r}.")
    source = basis if isinstance(basis, str) else type(basis).__name__
    return ResolvedOracle("basis", source, oracle)
