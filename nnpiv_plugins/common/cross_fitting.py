"""Cross-fitting: training a copy of an estimator on the complement of each fold."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from nnpiv_core.plugin import (
    Array,
    UnknownKeywordError,
    accepts_keyword,
    check_absorbs,
    check_count,
    clone_with_seed,
    draw_seed,
    format_unknown_name,
    is_nested,
    nested_problem,
    one_stage_problem,
    resolve_estimator,
)
from nnpiv_plugins.common.controls.reporting import measure_strength
from nnpiv_plugins.common.copied_rows import cluster_copied_rows, report_copied_rows
from nnpiv_plugins.common.folds import assign_folds
from nnpiv_plugins.common.meta_estimators import find_adapter, unwrap_adapter
from nnpiv_plugins.common.parallel.tasks import run_tasks
from nnpiv_plugins.common.sample import Sample
from nnpiv_plugins.common.sample_checks import check_sample, make_linear_stages

FoldEvaluator = Callable[[Any, Array], Any]
"""Computes the result of a fold from the fitted estimator and the mask of the held-out rows."""


class Fold(NamedTuple):
    """The mask of the held-out rows, the evaluator's result, and the wall time of the fit."""

    held_out: Array
    evaluation: Any
    seconds: float


@dataclass(frozen=True)
class CrossFitting:
    """The settings of cross-fitting. `is_pilot` marks the fits as pilot estimates for `debias`."""

    n_folds: int
    n_repeats: int
    n_jobs: int | None
    verbose: bool | int
    is_pilot: bool = False

    def __post_init__(self) -> None:
        check_count("n_folds", self.n_folds, minimum=2)
        check_count("n_repeats", self.n_repeats)

    def fit_folds(
        self,
        estimators: Sequence[Any],
        sample: Sample,
        evaluate: FoldEvaluator,
        rng: np.random.Generator,
    ) -> list[list[Fold]]:
        """Each estimator's folds, ordered by split. All get the same folds and seeds."""
        game = cluster_copied_rows(sample.problem)
        splits = [assign_folds(game, self.n_folds, rng) for _ in range(self.n_repeats)]
        folds = [(split == k, draw_seed(rng)) for split in splits for k in range(self.n_folds)]
        tasks = [(estimator, *fold) for estimator in estimators for fold in folds]
        shared = sample, evaluate, self.is_pilot
        results = iter(run_tasks(_fit_fold, shared, tasks, self.n_jobs, "fits", self.verbose))
        return [[Fold(held_out, *next(results)) for held_out, _ in folds] for _ in estimators]

    def predict_out_of_fold(
        self, estimators: Sequence[Any], sample: Sample, rng: np.random.Generator
    ) -> list[tuple[dict[str, Array], float]]:
        """For each estimator, every unknown's out-of-fold values, and the mean time of a fit."""
        stages = make_linear_stages(sample.problem)
        check_sample(sample.problem, stages, "absorb" in sample.arguments)
        measure_strength(sample.problem, stages, {})
        report_copied_rows(sample.problem)
        results = []
        for folds in self.fit_folds(estimators, sample, sample.predict_unknowns, rng):
            values = {name: np.zeros(len(sample)) for name in sample.problem.inputs}
            for fold in folds:
                for name, predicted in fold.evaluation.items():
                    values[name][fold.held_out] += predicted / self.n_repeats
            results.append((values, float(np.mean([fold.seconds for fold in folds]))))
        return results


def read_estimator_and_sample(
    caller: Callable[..., Any],
    estimator: Any,
    data: tuple[Any, ...],
    keywords: dict[str, Any],
    random_state: Any = None,
) -> tuple[Any, Sample]:
    """Resolve an instance, a name or an adapter, and validate the arguments of its `fit`."""
    if (adapter := find_adapter(estimator)) is not None:
        reader: Callable[..., Any] = adapter.fit
    else:
        estimator = resolve_estimator(estimator)
        reader = nested_problem if is_nested(estimator) else one_stage_problem
    known = [
        name
        for function in (reader, caller)
        for name, parameter in signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name != "compact"
    ]
    if unknown := [keyword for keyword in keywords if keyword not in known]:
        raise UnknownKeywordError(
            format_unknown_name(f"keyword for {caller.__name__}:", unknown[0], known)
        )
    if adapter is not None:
        data, (estimator, keywords) = (), unwrap_adapter(estimator, random_state, *data, **keywords)
    check_absorbs(estimator, keywords.get("absorb"))
    return estimator, Sample.from_arguments(is_nested(estimator), *data, **keywords)


def _fit_fold(
    shared: tuple[Sample, FoldEvaluator, bool], estimator: Any, held_out: Array, seed: int
) -> tuple[Any, float]:
    sample, evaluate, is_pilot = shared
    estimator, keywords = clone_with_seed(estimator, seed), sample.get_fit_arguments(~held_out)
    estimator._in_fold, estimator._is_pilot = True, is_pilot
    if not accepts_keyword(estimator.fit, "groups"):
        keywords.pop("groups", None)
    data = [keywords.pop(name) for name in ("ABCDY" if "D" in keywords else "ZTY")]
    start = time.perf_counter()
    estimator.fit(*data, **keywords)
    seconds = time.perf_counter() - start
    return evaluate(estimator, held_out), seconds
