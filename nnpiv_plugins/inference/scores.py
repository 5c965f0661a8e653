"""The debiased score `m(u) - sum over moments of share * q * residual`, and its errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import TINY, Array, DebiasingWeights, ResolvedOracle
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.reporting import describe_restrictions
from nnpiv_plugins.common.linear.balance import Balance, Population
from nnpiv_plugins.common.parallel.threads import limit_blas_threads
from nnpiv_plugins.common.weights import Functional, Representer, WeightsRequest
from nnpiv_plugins.inference.data import InferenceData, Pilot
from nnpiv_plugins.inference.estimands import Estimand
from nnpiv_plugins.inference.functionals import AdjointFunctional, TargetFunctional
from nnpiv_plugins.inference.labels import Label
from nnpiv_plugins.inference.small_samples import (
    cap_dof_by_window,
    compute_dof_and_shrinkage,
    compute_event_sizes,
    compute_inflation,
)
from nnpiv_plugins.inference.uncertainty import ScoreDerivative, VarianceComponents

# A target is not identified if a slope's imbalance has a t statistic above this.
IMBALANCE_T_THRESHOLD = 4.0
# The floor on standard errors, relative to max |Y|. Without it a constant Y could be significant.
RELATIVE_ERROR_FLOOR = 1e-13


@dataclass(frozen=True)
class WeightsModel:
    """The solver for the weights, and the settings that go into each `WeightsRequest`.

    A linear basis cannot represent a heterogeneous effect, so if `basis` is None a conditional
    target uses `conditional_basis`.
    """

    solver: DebiasingWeights
    candidates: Sequence[ResolvedOracle]
    basis: ResolvedOracle | None
    curvature: float
    conditional_basis: ResolvedOracle | None
    repeat_index: int = 0


@dataclass(frozen=True)
class Weights:
    """One moment's q after exact balancing. `bias` and `imbalance` are `VarianceComponents`'."""

    values: Array
    bias: Array
    balance: Balance
    functional: Functional
    imbalance: Array
    controls: ControlSet


class Estimates(NamedTuple):
    """The estimates of the targets that share one set of weights."""

    labels: tuple[Label, ...]
    values: Array
    errors: VarianceComponents
    controls: Mapping[str, ControlSet] = frozendict()
    notes: tuple[str, ...] = ()

    @classmethod
    def average(cls, repeats: Sequence[Estimates]) -> Estimates:
        """The mean over random repeats, with the variance of that mean as a further error."""
        first, values = repeats[0], np.array([repeat.values for repeat in repeats])
        deviations = (values - values.mean(axis=0)) / len(values)
        errors = replace(
            first.errors,
            influence=np.mean([repeat.errors.influence for repeat in repeats], axis=0),
            split_errors=np.vstack([first.errors.split_errors, deviations]),
        )
        return first._replace(values=values.mean(axis=0), errors=errors)

    def expand_rows(self, rows: Array, subset: InferenceData, data: InferenceData) -> Estimates:
        """Index the errors by the rows of `data`, of which the mask `rows` selected `subset`."""
        factor = np.sqrt(subset.clusters.correction / data.clusters.correction)
        influence = np.zeros((len(rows), len(self.values)))
        influence[rows] = factor * self.errors.influence
        derivatives = tuple(
            item._replace(rows=rows, q=factor * item.q, inflation=factor * item.inflation)
            for item in self.errors.derivatives
        )
        errors = replace(self.errors, influence=influence, derivatives=derivatives)
        return self._replace(errors=errors, controls=frozendict())


@limit_blas_threads(1)  # As in the folds, so that rounding does not depend on the core count.
def evaluate_score(
    data: InferenceData,
    estimands: Sequence[Estimand],
    pilot: Pilot,
    model: WeightsModel,
    rng: np.random.Generator,
) -> tuple[Estimates, Weights]:
    """`E_n[m(u)] - sum over moments of E_n[share q r]`, for the pilot u with residuals r; g's q."""
    functional = data.make_functional(estimands)
    weights = _solve_weights(data, functional, pilot, model, rng)
    game, values = data.game, pilot.average_over_splits()
    residuals = game.residuals(pilot.values)
    by_split = game.weights @ pilot.plug_ins / len(game)
    for name, q in weights.items():
        rows = q.balance.population.inside
        by_split -= residuals[name][:, rows] * q.balance.stage.weights @ q.values / rows.sum()
    estimates = by_split.mean(axis=0)

    # The estimates are invariant to the linear terms, so those are refitted on all rows.
    scores, derivatives, corrections = np.zeros_like(functional.ones), [], []
    for name in game.inputs:
        q, moment = weights[name], game.moments[name]
        rows, inflation = q.balance.population.inside, compute_inflation(q.balance.stage)
        slopes, control_fit = q.balance.fit(-moment.residual(values)[rows])
        values[name] = values[name] + game.inputs[name] @ slopes + control_fit
        residual = -moment.residual(values)[rows]
        if name == data.last_unknown:
            refitted = functional.rows(slopes.__rmatmul__) + functional.ones * control_fit[:, None]
            scores += functional.center_scores(pilot.plug_ins.mean(axis=0) + refitted, estimates)
        direct_q = q.functional.ones[rows] * (name == data.last_unknown)
        inflated_q = direct_q + (moment.share[rows, None] * q.values - direct_q) * inflation
        scores[rows] += inflated_q * residual[:, None]
        derivatives.append(_compute_score_derivative(q, residual, inflation))
        corrections.append(compute_dof_and_shrinkage(q.balance))
    dofs, shrinkages = zip(*corrections, strict=True)
    has_events = np.ptp(data.stages["g"].moment.target) > 0
    error_floor = RELATIVE_ERROR_FLOOR * np.abs(game.moments["g"].target).max()
    rounding = error_floor * weights["g"].values.std(axis=0)
    approximation_errors = map(_estimate_approximation_error, weights.values())
    errors = VarianceComponents(
        influence=game.weights[:, None] * scores / len(game),
        split_errors=np.vstack(
            [(by_split - estimates) / len(by_split), rounding, *approximation_errors]
        ),
        bias=np.vstack([q.bias for q in weights.values()]),
        imbalance=np.vstack([q.imbalance for q in weights.values()]),
        derivatives=tuple(derivatives),
        dof=cap_dof_by_window(min(dofs) * has_events, estimands),
        shrinkage=max(shrinkages),
    )
    labels = tuple(estimand.label for estimand in estimands)
    controls = {name: q.controls for name, q in weights.items()}
    stages = {name: selected.linear for name, selected in controls.items()}
    notes = tuple(describe_restrictions(data.sample.problem, stages, controls))
    return Estimates(labels, estimates, errors, controls, notes), weights["g"]


def _solve_weights(
    data: InferenceData,
    targets: TargetFunctional,
    pilot: Pilot,
    model: WeightsModel,
    rng: np.random.Generator,
) -> dict[str, Weights]:
    """The last moment's q represents the targets, and an earlier one's the later corrections."""
    game, values = data.game, pilot.average_over_splits()
    pilot_means = game.weights @ pilot.plug_ins.mean(axis=0) / len(game)
    is_conditional = targets.estimands[0].condition is not None
    weights: dict[str, Weights] = {}
    functional: Functional = targets
    for name, moment in reversed([*game.moments.items()]):
        X, rows = game.inputs[name], moment.share > 0
        if weights:
            adjoint = np.zeros_like(functional.ones)
            for later_name, q in weights.items():
                later, later_rows = game.moments[later_name], q.balance.population.inside
                multipliers = later.coefficients[name] * later.share
                adjoint[later_rows] -= multipliers[later_rows, None] * q.values
            functional = AdjointFunctional(adjoint, X, game.weights)
            pilot_means = (game.weights * values[name]) @ adjoint / len(game)
        target = -moment.residual({**values, name: 0.0})[rows]
        intervened = data.get_intervened_mask(targets.estimands, name)
        request = WeightsRequest(
            data.stages[name].treat_as_endogenous(intervened).with_target(target),
            functional,
            Population(X, game.weights, rows),
            intervened,
            data.get_conditioning_mask(targets.estimands, name),
            data.count_strata(name),
            values[name][rows],
            pilot_means,
            model.candidates,
            model.basis or (model.conditional_basis if is_conditional else None),
            model.curvature,
            model.repeat_index,
        )
        weights[name] = _solve_balanced_weights(request, model.solver, rng)
    return weights


def _solve_balanced_weights(
    request: WeightsRequest, solver: DebiasingWeights, rng: np.random.Generator
) -> Weights:
    q, bias, balance, controls = Representer(*solver.represent(request, rng))
    ones = request.functional.ones
    shape = len(request.pilot), ones.shape[1]
    if np.shape(q) != shape or not np.isfinite(q).all():
        raise ValueError(f"{type(solver).__name__} must give finite weights of shape {shape}.")
    balance = balance or Balance(request.stage, request.population)
    q = balance.balance_controls(ones) + balance.stage.residualize(q)
    q = balance.balance_slopes(q, request.slope_means)
    imbalance, slope_bias = _split_imbalance(balance, q, request.slope_means, ones)
    bias = slope_bias if bias is None else np.vstack([bias, slope_bias])
    controls = controls or ControlSet(request.stage, request.stage)
    return Weights(q, bias, balance, request.functional, imbalance, controls)


def _estimate_approximation_error(q: Weights) -> Array:
    if not q.controls.is_confounded:
        return np.zeros(q.values.shape[1])
    target = q.balance.stage.moment.target
    residual = target - q.balance.stage.X @ q.balance.fit(target)[0]
    return q.controls.estimate_approximation_bias(q.values, residual)


def _split_imbalance(
    balance: Balance, q: Array, slope_means: Array, ones: Array
) -> tuple[Array, Array]:
    """`E_n[m(D)] - E_n[q D]` for unidentified slopes: the significant part, and the rest as bias.

    A target need not depend on those slopes, as with a redundant proxy. If the imbalance is not
    significant, the bias allows for a slope that would explain all of the stage's target.
    """
    stage, imbalance = balance.stage, balance.compute_imbalance(q, slope_means)
    squares = np.sum(imbalance**2, axis=0)
    imbalance *= squares > 1e-8 * (np.sum(slope_means**2, axis=0) + np.mean(ones**2, axis=0))
    if not imbalance.any():
        return imbalance, imbalance
    scores = stage.weights[:, None] * q * (balance.treatments @ imbalance)
    std_errors = np.sqrt(stage.clusters.compute_sum_variance(scores)) / len(q)
    significant = squares > IMBALANCE_T_THRESHOLD * std_errors
    max_slopes = np.sqrt(stage.weights @ stage.target**2 / (stage.treatments.squares + TINY))
    return imbalance * significant, max_slopes[:, None] * (imbalance * ~significant)


def _compute_score_derivative(q: Weights, residual: Array, inflation: float) -> ScoreDerivative:
    """The direction is q, with the treatments substituted for their first stages."""
    balance, stage = q.balance, q.balance.stage
    slope_q = q.values - balance.balance_controls(q.functional.ones)
    multipliers = balance.solve_multipliers(-balance.compute_imbalance(slope_q, np.zeros(1)))
    direction = q.values + (balance.treatments - balance.first_stages) @ multipliers
    weights = stage.weights[:, None] / len(residual) * inflation
    jackknife_terms = (
        weights * (balance.jackknife_correction @ multipliers) / np.sqrt(max(balance.excess_dof, 1))
    )
    return ScoreDerivative(
        balance.population.inside,
        weights * q.values,
        direction,
        inflation,
        residual @ jackknife_terms,
        jackknife_terms.T @ direction,
        compute_event_sizes(stage, q.values, residual),
    )
