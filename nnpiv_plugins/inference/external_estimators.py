"""Wrappers that give another package's estimator the interface of `GameEstimator`."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any, Protocol, runtime_checkable

import numpy as np
from sklearn.base import clone

from nnpiv_core.plugin import (
    Array,
    Game,
    GameEstimator,
    NestedEstimator,
    OneStageEstimator,
    Problem,
    ResolvedOracle,
    accepts_keyword,
    draw_seed,
)
from nnpiv_plugins.common.centering.reduction import reduce
from nnpiv_plugins.common.stages import iter_stages


@runtime_checkable
class FitsAndPredicts(Protocol):
    """Anything with the one-stage or the nested `fit` and `predict`."""

    fit: Callable[..., Any]
    predict: Callable[..., Any]


class ExternalEstimator(GameEstimator):
    """Passes `estimator` numeric arrays, and only the optional arguments that the problem uses."""

    def __init__(self, estimator: Any, random_state: Any = None) -> None:
        self.estimator = estimator
        self.random_state = random_state

    @property
    def absorbs(self) -> bool:  # type: ignore[override]
        return getattr(self.estimator, "absorbs", False)

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        game, (fitted, options) = problem.game, self._prepare_fit(problem.game, rng)
        g_moment, A = game.moments["g"], game.inputs["g"]
        if "h" not in game.inputs:
            fitted.fit(g_moment.instruments, A, g_moment.target, **options)
            functions = {"g": _CallablePredictor(fitted.predict)}
        else:
            h_moment, B = game.moments["h"], game.inputs["h"]
            if (h_moment.coefficients["g"][h_moment.share > 0] != -1).any():
                options["W"] = -h_moment.coefficients["g"]
            if not (g_moment.share.all() and h_moment.share.all()):
                masks = {"subset_ind1": g_moment.share > 0, "subset_ind2": h_moment.share > 0}
                options |= {"subsetted": True, **masks}
            fitted.fit(A, B, h_moment.instruments, g_moment.instruments, g_moment.target, **options)
            functions = {
                "g": _CallablePredictor(
                    lambda X: fitted.predict(B[:1].repeat(len(X), axis=0), X)[1]
                ),
                "h": _CallablePredictor(fitted.predict),
            }
        self.functions_ = reduce(problem, None, standardize=False, prune=False).restore(functions)

    def _prepare_fit(self, game: Game, rng: np.random.Generator) -> tuple[Any, dict[str, Any]]:
        """A seeded copy of the estimator, and the keywords for its `fit`."""
        fitted = clone(self.estimator, safe=False)
        options: dict[str, Any] = {"sample_weight": game.weights} if np.ptp(game.weights) else {}
        if options and not accepts_keyword(fitted.fit, "sample_weight"):
            raise TypeError(f"{type(fitted).__name__}.fit takes no sample_weight.")
        if getattr(fitted, "random_state", 0) is None:
            fitted.random_state = draw_seed(rng)
        if game.clusters is not None and "groups" in signature(fitted.fit).parameters:
            options["groups"] = game.clusters
        if (absorbed := next(iter(game.moments.values())).absorbed) is not None:
            options["absorb"] = absorbed
        return fitted, options

    def _takes_weights(self) -> bool:
        return False


class ExternalOneStage(ExternalEstimator, OneStageEstimator):
    """For `E[g(T) - Y | Z] = 0`."""


class ExternalNested(ExternalEstimator, NestedEstimator):
    """For the nested problem."""


class SequentialEstimator(ExternalEstimator, NestedEstimator):
    """A one-stage estimator on the nested problem: a copy fits g, and then another fits h."""

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        game = problem.game
        functions: dict[str, _CallablePredictor] = {}
        stages = iter_stages(game, lambda name: functions[name].predict(game.inputs[name]))
        for name, stage, _ in stages:
            (fitted, options), moment = self._prepare_fit(stage, rng), stage.moments[name]
            if isinstance(fitted, GameEstimator):
                fitted._in_fold, fitted._is_pilot = True, self._is_pilot
            fitted.fit(moment.instruments, stage.inputs[name], moment.target, **options)
            functions[name] = _CallablePredictor(fitted.predict)
        self.functions_ = reduce(problem, None, standardize=False, prune=False).restore(functions)

    def _is_linear(self) -> bool:
        return isinstance(self.estimator, GameEstimator) and self.estimator._is_linear()

    def _get_candidates(self) -> list[ResolvedOracle]:
        is_native = isinstance(self.estimator, GameEstimator)
        return self.estimator._get_candidates() if is_native else super()._get_candidates()


@dataclass(frozen=True)
class _CallablePredictor:
    function: Callable[[Array], Any]

    def predict(self, X: Array) -> Array:
        return np.asarray(self.function(X), dtype=float).reshape(len(X))
