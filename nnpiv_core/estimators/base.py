"""What every estimator shares: the two `fit` signatures, prediction and the summary."""

import copy
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from nnpiv_core.data.problem import Problem, nested_problem, one_stage_problem
from nnpiv_core.data.repeats import merge_duplicate_rows
from nnpiv_core.data.schema import Schema
from nnpiv_core.data.table import Table
from nnpiv_core.defaults import CANDIDATES, FIT_DIAGNOSTICS
from nnpiv_core.errors import check_keywords
from nnpiv_core.estimators.summary import summarize_fit
from nnpiv_core.execution import use_safe_joblib_backend
from nnpiv_core.model import FittedFunction
from nnpiv_core.oracles.slots import ResolvedOracle, resolve_oracle
from nnpiv_core.protocols import Array
from nnpiv_core.registry.catalog import make_estimator
from nnpiv_core.registry.exports import load_export
from nnpiv_core.report import Report
from nnpiv_core.saving import Saveable


class GameEstimator(Saveable):
    """The base of all estimators. A subclass implements `_solve`.

    There is no `score`: prediction error would reward the confounded fit.

    Attributes:
        functions_: The fitted g, and h if the problem is nested.
        history_: Arrays with one entry for each round or epoch.
        slopes_: For each of T (or A and B), each treatment's `mean` slope under the fit, and its
            slope under `tsls` and `ols`. Only the first ten treatments have an entry.
        instrument_strength_: Likewise, each treatment's robust first-stage F statistic, clustered
            by `groups`. Below 10, `fit` warns with `WeakInstrumentWarning`.
        notes_: The summary's notes on the data, such as each `DataWarning`.
        absorbs: Whether the class honours a moment's `absorbed` labels. If not, `fit` rejects them.
        n_samples_: The number of rows used.
        outcome_levels_: The two labels of Y that are coded 0 and 1, or nothing if Y is numeric.
    """

    absorbs: ClassVar[bool] = False
    # A clone that is fitted to a fold skips the data checks, which run on the full sample.
    _in_fold = False
    # The bias of `debias` is this fit's error times that of the weights, so the fit may stop early.
    _is_pilot = False
    # Any controls that `_solve` selects, for the diagnostics. They hold data, so `fit` drops them.
    _controls: Mapping[str, Any] = frozendict()

    random_state: Any
    functions_: dict[str, FittedFunction]
    history_: dict[str, Array]
    notes_: tuple[str, ...]

    def summary(self) -> Report:
        """Each treatment's mean slope beside 2SLS and OLS, then the fit's size and choices."""
        check_is_fitted(self, "functions_")
        return summarize_fit(self)

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        """Check the parameters, then set `functions_`, `history_` and any other fitted attribute.

        It runs on a shallow copy that carries `fit`'s keywords, so it must not mutate in place.
        """
        raise NotImplementedError

    @use_safe_joblib_backend()
    def _fit(
        self, build: Callable[..., Problem], overrides: dict[str, Any], absorb: Any = None
    ) -> Self:
        """`build(compact=...)` validates the data."""
        check_keywords(type(self), overrides, f"keyword for {type(self).__name__}.fit:")
        check_absorbs(self, absorb)
        fitted = copy.copy(self)
        fitted.__dict__.update(overrides)
        problem = fitted._read_problem(build)
        if not self._in_fold:
            problem.check_levels()
        fitted.n_samples_, fitted.outcome_levels_ = len(problem.game), problem.outcome_levels
        problem = merge_duplicate_rows(problem) if fitted._takes_weights() else problem
        diagnose_fit = load_export("nnpiv_core.plugin", FIT_DIAGNOSTICS)
        with nullcontext() if self._in_fold else diagnose_fit(fitted, problem, absorb is not None):
            fitted._solve(problem, make_generator(fitted.random_state))
        fitted.__dict__.pop("_controls", None)
        # One assignment, so that an error or an interrupt leaves the estimator unchanged.
        self.__dict__ = vars(fitted) | {name: getattr(self, name) for name in overrides}
        return self

    def _read_problem(self, build: Callable[..., Problem]) -> Problem:
        return build(compact=self._is_compact())

    def _is_compact(self) -> bool:
        """Whether `_solve` takes a problem whose many-level categories have no dummies."""
        return False

    def _takes_weights(self) -> bool:
        """Whether `_solve` honours unequal weights, so that copies of a row can be merged."""
        return True

    def _is_linear(self) -> bool:
        """Whether the user has restricted the unknowns to linear functions."""
        return False

    def _get_candidates(self) -> list[ResolvedOracle]:
        """The backends that supply nonlinear controls and first stages."""
        return [resolve_oracle("backends", name, "regression") for name in CANDIDATES]

    def _get_monotone_signs(self, T: Table | Schema) -> dict[int, int]:
        """By column index, whether g must be increasing (1) or decreasing (-1)."""
        return {}

    def _get_fitted_function(self, name: str) -> FittedFunction:
        check_is_fitted(self, "functions_")
        return self.functions_[name]


class OneStageEstimator(GameEstimator):
    """Solves `E[g(T) - Y | Z] = 0`."""

    def fit(
        self,
        Z: Any,
        T: Any,
        Y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        absorb: Any = None,
        **params: Any,
    ) -> Self:
        """Estimate g.

        Args:
            Z: The instruments, and any exogenous covariates.
            T: The inputs of g: the treatments, and the same covariates.
            Y: The outcome.
            sample_weight: A non-negative weight for each row. Only their ratios matter.
            groups: A column of cluster labels, or two for two-way clustering.
            absorb: One or more columns of labels, whose levels each have a fixed effect. `predict`
                then gives g, with the mean effect as its level.
            **params: Constructor arguments to use for this fit alone.
        """
        build = partial(one_stage_problem, Z, T, Y, sample_weight, groups=groups, absorb=absorb)
        return self._fit(build, params, absorb)

    @use_safe_joblib_backend()
    def predict(self, T: Any) -> Array:
        """g(T), in Y's units."""
        return self._get_fitted_function("g").predict(T)


class NestedEstimator(GameEstimator):
    """Solves `E[g(A) - Y | D] = 0` and `E[h(B) - W g(A) | C] = 0`."""

    def fit(
        self,
        A: Any,
        B: Any,
        C: Any,
        D: Any,
        Y: Any,
        W: Any = None,
        subsetted: bool = False,
        subset_ind1: Any = None,
        subset_ind2: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Estimate g and h.

        Args:
            A: The inputs of g.
            B: The inputs of h.
            C: The instruments for B.
            D: The instruments for A.
            Y: The outcome.
            W: What multiplies g in the second moment: a column or a number. The default is 1.
            subsetted: Whether each moment holds only on its own rows.
            subset_ind1: A binary mask of the first moment's rows.
            subset_ind2: The same for the second moment. The default is the other rows.
            sample_weight: A non-negative weight for each row. Only their ratios matter.
            groups: A column of cluster labels, or two for two-way clustering.
            **params: Constructor arguments to use for this fit alone.
        """
        data = A, B, C, D, Y, W, subsetted, subset_ind1, subset_ind2, sample_weight
        return self._fit(partial(nested_problem, *data, groups=groups), params)

    @use_safe_joblib_backend()
    def predict(self, B: Any, A: Any = None) -> Any:
        """h(B), or the pair `(h(B), g(A))` if A is given."""
        h = self._get_fitted_function("h").predict(B)
        return h if A is None else (h, self._get_fitted_function("g").predict(A))


def resolve_estimator(estimator: Any) -> Any:
    """Return an estimator instance unchanged, or build one from its name in the registry."""
    if isinstance(estimator, str):
        return make_estimator(estimator)
    if not isinstance(estimator, GameEstimator):
        raise TypeError(
            f"estimator must be an instance of an IV estimator, or its name; got {estimator!r}."
        )
    return estimator


def check_absorbs(estimator: Any, absorb: Any) -> None:
    """Raise if `absorb` is given to an estimator that does not set `absorbs`."""
    if absorb is not None and not getattr(estimator, "absorbs", False):
        name = type(getattr(estimator, "estimator", estimator)).__name__
        raise TypeError(
            f"{name} cannot absorb fixed effects. Use NPIV or an ensemble "
            "estimator, or give the effects as a categorical column of both Z and T."
        )


def make_generator(random_state: Any) -> np.random.Generator:
    """A generator seeded from a `random_state` argument.

    It is not `default_rng(random_state)` itself, whose draws may be the user's simulated data.
    """
    try:
        return np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
    except (TypeError, ValueError) as error:
        raise type(error)(
            "random_state must be None, a non-negative integer or a NumPy generator; "
            f"got {random_state!r}."
        ) from None


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """An unfitted copy, whose `random_state` is `seed` if it was None."""
    cloned = clone(estimator)
    if cloned.random_state is None:
        cloned.set_params(random_state=seed)
    return cloned


def is_nested(estimator: Any) -> bool:
    """Whether an estimator's `fit` is that of the nested problem."""
    return isinstance(estimator, NestedEstimator) or "D" in signature(estimator.fit).parameters
