"""One call of `debias`: reading the data, and dispatching each target to its score."""

import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnpiv_core.plugin import MIN_ROWS, Array, Table, check_same_index, draw_seed, read_vector
from nnpiv_plugins.common.controls.reporting import measure_strength
from nnpiv_plugins.common.copied_rows import report_copied_rows
from nnpiv_plugins.common.cross_fitting import CrossFitting
from nnpiv_plugins.common.sample import Sample
from nnpiv_plugins.common.sample_checks import check_sample
from nnpiv_plugins.inference.assumptions import describe_assumptions
from nnpiv_plugins.inference.compliers import build_reduced_forms, compute_ratio, remove_constraints
from nnpiv_plugins.inference.data import InferenceData, Pilot
from nnpiv_plugins.inference.dependence import report_dependent_columns
from nnpiv_plugins.inference.estimands import Estimand, group_by_key, read_estimands
from nnpiv_plugins.inference.functionals import TargetFunctional
from nnpiv_plugins.inference.identification import (
    check_coefficients,
    check_covariate,
    check_variation,
)
from nnpiv_plugins.inference.local_coefficients import estimate_local_coefficients
from nnpiv_plugins.inference.monotonicity import project_on_constraints
from nnpiv_plugins.inference.overlap import compute_overlap_bias
from nnpiv_plugins.inference.pilots import cross_fit_pilot
from nnpiv_plugins.inference.populations import check_population, needs_separate_fit
from nnpiv_plugins.inference.results import Inference, SampleIndex
from nnpiv_plugins.inference.scores import Estimates, WeightsModel, evaluate_score
from nnpiv_plugins.inference.targets import LATE, Coefficient, Conditional, Derivative, DoseResponse
from nnpiv_plugins.inference.windows import WindowFactory


@dataclass(frozen=True)
class Analysis:
    """The settings of one call of `debias` or `debias_nested`."""

    estimator: Any
    model: WeightsModel
    cross_fitting: CrossFitting
    rng: np.random.Generator

    def estimate_targets(
        self, target: Any, arguments: dict[str, Any], population: Any
    ) -> Inference:
        data, estimands, population = self._read_data(target, arguments, population)
        coefficients, lates = (
            [estimand for estimand in estimands if isinstance(estimand.requested, target_type)]
            for target_type in (Coefficient, LATE)
        )
        functionals = [estimand for estimand in estimands if estimand not in coefficients + lates]
        notes = check_sample(data.sample.problem, data.stages, "absorb" in data.sample.arguments)
        notes += report_copied_rows(data.sample.problem)
        for first, *_ in group_by_key(functionals, lambda estimand: estimand.intervened.tobytes()):
            notes += report_dependent_columns(data.table, first.intervened)
        notes += tuple(_describe_level_orders(coefficients + lates, data.table))
        if self.model.basis is not None:
            notes += tuple(describe_assumptions(data, functionals, self.model.curvature))
        check_population(data, coefficients + lates, population)
        is_separate = needs_separate_fit(data, functionals, population)

        parts = [
            *self._estimate_coefficients(data, coefficients),
            *_estimate_on_rows(
                self._estimate_functionals, data, functionals, population | (not is_separate)
            ),
            *_estimate_on_rows(self._estimate_lates, data, lates, population),
        ]
        controls = next((part.controls for part in parts if part.controls), {})
        measure_strength(data.sample.problem, data.stages, controls)
        notes += tuple(dict.fromkeys(note for part in parts for note in part.notes))
        rows = SampleIndex(data.non_singleton_mask, data.clusters, data.hash_columns())
        result = Inference.join([_build_result(part, rows) for part in parts])
        result = result.take([result.names.index(estimand.label.name) for estimand in estimands])
        several = isinstance(target, list | tuple | dict | DoseResponse | Derivative | Conditional)
        result = replace(result, several=several, notes=notes)
        if levels := data.sample.problem.outcome_levels:
            result = result.add_direction(f", outcome {levels[1]} against {levels[0]}")
        signs = self.estimator._get_monotone_signs(data.table)
        return project_on_constraints(result, estimands, signs)

    def _read_data(
        self, target: Any, arguments: dict[str, Any], population: Any
    ) -> tuple[InferenceData, list[Estimand], Array]:
        nested = "D" in arguments
        needs_dummies = any(candidate.needs_dummies() for candidate in self.model.candidates)
        compact = not (arguments.get("subsetted") or needs_dummies)
        data = InferenceData(Sample.from_arguments(nested, **arguments, compact=compact))
        mask = _read_population(population, arguments, data.sample.problem.rows)
        estimands = read_estimands(target, WindowFactory(data.table, data.game, mask))
        for estimand in estimands:
            if nested and isinstance(estimand.requested, Coefficient | LATE):
                raise TypeError(
                    f"The target {estimand.label.name!r} is for one-stage problems. Use debias."
                )
        if any(_uses_coded_column(estimand, data) for estimand in estimands):
            data = InferenceData(Sample.from_arguments(nested, **arguments))
        return data, estimands, mask

    def _estimate_coefficients(
        self, data: InferenceData, estimands: list[Estimand]
    ) -> Iterator[Estimates]:
        """The weights balance all of a partially linear g, so the pilot estimate is zero."""
        pooled = [estimand for estimand in estimands if estimand.window is None]
        yield from self._estimate_pooled_coefficients(data, pooled)
        for group in group_by_key(
            [estimand for estimand in estimands if estimand.window],
            lambda item: (id(item.target), id(item.condition), _has_kernel_window(item)),
        ):
            check_covariate(data, group)
            functional = data.make_functional(group)
            if _has_kernel_window(group[0]):
                yield Estimates.average(
                    [
                        self._estimate_local_coefficients(data, functional, model)
                        for model in self._list_coefficient_models()
                    ]
                )
                continue
            for estimand, rows in zip(group, functional.windows.T > 0, strict=True):
                subset = data.select_rows(rows)
                [estimates] = self._estimate_pooled_coefficients(
                    subset, [replace(estimand, window=None)]
                )
                yield estimates.expand_rows(rows, subset, data)

    def _list_coefficient_models(self) -> list[WeightsModel]:
        """A `Coefficient` has no folds, so each of `n_repeats` is another search for controls."""
        indices = range(self.cross_fitting.n_repeats if self.model.candidates else 1)
        return [replace(self.model, basis=None, repeat_index=index) for index in indices]

    def _estimate_pooled_coefficients(
        self, data: InferenceData, estimands: list[Estimand]
    ) -> Iterator[Estimates]:
        pilot = Pilot.make_zero(data.game, len(estimands))
        repeats = [
            list(map(check_coefficients, self._evaluate_scores(data, estimands, pilot, model)))
            for model in self._list_coefficient_models()
        ]
        return map(Estimates.average, zip(*repeats, strict=True))

    def _estimate_local_coefficients(
        self, data: InferenceData, functional: TargetFunctional, model: WeightsModel
    ) -> Estimates:
        pilot = Pilot.make_zero(data.game, 1)
        estimand = replace(functional.estimands[0], window=None)
        pooled, q = evaluate_score(data, [estimand], pilot, model, self.rng)
        local = estimate_local_coefficients(q, check_coefficients(pooled).errors, functional)
        return local._replace(controls=pooled.controls, notes=pooled.notes)

    def _estimate_functionals(
        self, data: InferenceData, estimands: list[Estimand]
    ) -> Iterator[Estimates]:
        if not estimands:
            return
        basis = self.model.basis
        for first, *_ in group_by_key(estimands, lambda estimand: id(estimand.target)):
            check_variation(data, first)
        overlap_bias = np.zeros((0, len(estimands)))
        if basis is not None:
            overlap_bias = compute_overlap_bias(data, estimands)
        pilot = cross_fit_pilot(
            self.estimator, data, estimands, basis, self.cross_fitting, self.rng
        )
        names, first = [estimand.label.name for estimand in estimands], estimands[0]
        # A LATE's terms are regressions, so without a condition no curvature is unidentified.
        has_curvature_bias = first.condition is not None or not isinstance(first.requested, LATE)
        for estimates in self._evaluate_scores(data, estimands, pilot, self.model):
            indices = [names.index(label.name) for label in estimates.labels]
            bias = np.vstack([estimates.errors.bias * has_curvature_bias, overlap_bias[:, indices]])
            yield estimates._replace(errors=replace(estimates.errors, bias=bias))

    def _estimate_lates(
        self, data: InferenceData, estimands: list[Estimand]
    ) -> Iterator[Estimates]:
        for group in _group_windows(estimands):
            contrast, samples = build_reduced_forms(data, group[0].requested)
            check_covariate(data, group)
            contrasts = [replace(estimand, target=contrast) for estimand in group]
            analysis = replace(self, estimator=remove_constraints(self.estimator))
            [reduced_form], [first_stage] = (
                analysis._estimate_functionals(InferenceData(sample, stratified=True), contrasts)
                for sample in samples
            )
            yield compute_ratio(reduced_form, first_stage, data.make_functional(group))

    def _evaluate_scores(
        self, data: InferenceData, estimands: list[Estimand], pilot: Pilot, model: WeightsModel
    ) -> Iterator[Estimates]:
        """Targets share weights if they change the same covariates and have the same condition."""

        def get_weights_key(index: int) -> tuple[bytes, int]:
            intervened = data.get_intervened_mask([estimands[index]])
            covariates = intervened & data.stages[data.last_unknown].exogenous
            return covariates.tobytes(), id(estimands[index].condition)

        seed = draw_seed(self.rng)
        for indices in group_by_key(range(len(estimands)), get_weights_key):
            group, rng = [estimands[index] for index in indices], np.random.default_rng(seed)
            yield evaluate_score(data, group, pilot.select_targets(indices), model, rng)[0]


def _estimate_on_rows(
    estimate: Callable[[InferenceData, list[Estimand]], Iterator[Estimates]],
    data: InferenceData,
    estimands: list[Estimand],
    rows: Array,
) -> Iterator[Estimates]:
    """Apply `estimate` to the `rows` alone, whose effects may differ in unobserved ways."""
    if rows.all() or not estimands:
        yield from estimate(data, estimands)
        return
    subset, restricted = data.select_rows(rows), []
    for group in group_by_key(estimands, lambda estimand: id(estimand.condition)):
        condition = None if group[0].condition is None else group[0].condition[rows]
        for estimand in group:
            window = estimand.window
            window = window and window.select_rows(rows, subset.game.weights, condition)
            restricted.append(replace(estimand, window=window))
    for estimates in estimate(subset, restricted):
        yield estimates.expand_rows(rows, subset, data)


def _read_population(population: Any, arguments: dict[str, Any], used_rows: Array) -> Array:
    """The `population` mask on the rows with nonzero weight."""
    if population is None:
        return used_rows[used_rows]
    check_same_index(**arguments, population=population)
    values = read_vector("population", population).values[:, 0]
    if len(values) != len(used_rows) or not np.isin(values[used_rows], (0, 1)).all():
        raise ValueError(f"population must be a binary mask (0 or 1) of the {len(used_rows)} rows.")
    if (row_count := int(values[used_rows].sum())) < MIN_ROWS:
        raise ValueError(f"population selects {row_count} rows; it needs at least {MIN_ROWS}.")
    return np.asarray(values[used_rows] == 1)


def _uses_coded_column(estimand: Estimand, data: InferenceData) -> bool:
    """Whether it intervenes or conditions on a categorical column that has no dummy variables."""
    return any(
        estimand.intervened[index] or np.all(data.table.values[:, index] == estimand.condition)
        for index in data.schema.coded
    )


def _has_kernel_window(estimand: Estimand) -> bool:
    return estimand.window is not None and estimand.window.offsets is not None


def _group_windows(estimands: list[Estimand]) -> list[list[Estimand]]:
    """Groups of estimands with the same target and conditioning column."""
    return group_by_key(estimands, lambda estimand: (id(estimand.target), id(estimand.condition)))


def _describe_level_orders(estimands: list[Estimand], X: Table) -> Iterator[str]:
    """The reference level of each target on a categorical column, which a custom name may omit."""
    for estimand in {id(estimand.target): estimand for estimand in estimands}.values():
        name, requested = estimand.label.curve_name, estimand.requested
        if levels := X.levels.get(X.get_column_index(requested.column)):
            name = str(requested) if name.startswith(f"{requested}, ") else name
            yield f"{name} is the effect of {levels[1]!r} against {levels[0]!r}."


def _build_result(estimates: Estimates, rows: SampleIndex) -> Inference:
    sources = {uuid.uuid4().hex: (estimates.errors, np.eye(len(estimates.labels)))}
    return Inference(estimates.labels, estimates.values, sources, rows)
