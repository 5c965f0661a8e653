"""An oracle's proposal for g: its least-squares fit to the outcome, net of a control function."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    Array,
    BasisOracle,
    Predictor,
    ResolvedOracle,
    Response,
    ValidatedRegression,
    WeightedSum,
    get_varying_mask,
    make_oracle,
    resolve_oracle,
    thin_rows,
)
from nnpiv_plugins.common.bases.blocks import Expansion, make_linear_blocks
from nnpiv_plugins.common.bases.evidence import Group, make_groups
from nnpiv_plugins.common.bases.oracles import fit_ridge
from nnpiv_plugins.common.bases.products import ProductBasis
from nnpiv_plugins.common.bases.regression import scale_to_unit_rms
from nnpiv_plugins.common.bases.terms import TermLibrary
from nnpiv_plugins.common.boosting.regression import START_PARAMS
from nnpiv_plugins.common.half_samples import HalfSampleRegression, get_oracle_weights
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.control_function import ControlFunction
from nnpiv_plugins.common.screening import compute_z_statistic, get_critical_value

type Splines = tuple[Design, list[Group]]
"""Features that stand in for g while a control function is fitted, and their groups."""


class Candidate(NamedTuple):
    """A target for the learner, the function already removed from it, and that function's size."""

    target: Array
    offset: Response = Response(WeightedSum(), np.zeros(1))
    parameter_count: int = 0


class Proposal(NamedTuple):
    """A proposed curve.

    Attributes:
        predictor: The fit to all rows.
        products: The part of it that is not the learner's.
        out_of_fold: The cross-fitted values.
        calibration: The outcome's coefficient on those values. It is small if they are noisy.
        model: The control function that the fit rests on.
        is_credible: Whether the model passes its tests.
    """

    predictor: Predictor
    products: Predictor
    out_of_fold: Array
    calibration: float
    model: ControlFunction
    is_credible: bool


@dataclass(frozen=True)
class Proposer:
    """`learner` proposes a curve if the out-of-fold fit of `pilot` is significant."""

    learner: ResolvedOracle
    pilot: ResolvedOracle
    rng: np.random.Generator

    def propose_with_control(
        self, stage: LinearStage, linear: LinearStage, X: Array
    ) -> tuple[Proposal | None, str | None]:
        """The control function's proposal; or that of least squares, and why it replaces the other.

        `stage` is `linear`, with any curve in the covariates among its controls.
        """
        if (model := self._fit_control_function(stage)) and model.is_independent:
            proposal = self.propose(model, linear, X, self._make_splines(stage, X, model.target))
            if proposal is None or proposal.is_credible:
                return proposal, None
        verdict = None if model is None else model.describe(is_credible=False)
        return self.propose(ControlFunction.omit(stage), linear, X), verdict

    def propose(
        self, model: ControlFunction, linear: LinearStage, X: Array, splines: Splines | None = None
    ) -> Proposal | None:
        """With `splines`, the `model` is fitted beside them, and again beside the pilot's curve."""
        if not get_varying_mask(X).any():
            return None
        stage, weights = model.stage, model.stage.weights
        control = 0.0 if splines is None else model.fit_values(*splines)
        residual = remove_trend(stage, outcome := stage.moment.target - control)
        candidates = [Candidate(residual), *self._list_alternatives(linear, X, outcome)]
        regression = HalfSampleRegression.from_stage(self.pilot, stage, X, self.rng)
        fits = [
            candidate.offset.fitted + regression.respond_clipped(candidate.target).fitted
            for candidate in candidates
        ]
        curves = remove_trend(stage, np.column_stack(fits))
        # An offset is fitted in sample, so Akaike's criterion corrects its optimism.
        optimism = 2 * np.array([candidate.parameter_count for candidate in candidates]) / len(X)
        best = int(np.argmin(weights @ (residual[:, None] - curves) ** 2 * (1 + optimism)))
        target, offset, _ = candidates[best]
        if splines is not None:
            features, groups = splines
            curve = Design.from_matrix(scale_to_unit_rms(curves[:, [best]], weights), weights)
            groups = [*groups, Group(np.array([features.width]))]
            change = control - model.fit_values(features.concatenate(curve), groups)
            residual, target = residual + remove_trend(stage, change), target + change
        z = compute_z_statistic(weights * curves[:, best] * residual, stage.clusters)
        if z <= get_critical_value() ** 0.5:
            return None
        rest = ValidatedRegression(
            self.learner, X, get_oracle_weights(self.learner, stage), self.rng
        )(target)
        predictor = WeightedSum.from_terms([(1.0, offset.predictor), (1.0, rest.predictor)])
        calibration = Design.from_matrix(curves[:, [best]], weights).regress(residual)[0]
        is_credible = model.is_credible(residual - calibration * curves[:, best])
        return Proposal(predictor, offset.predictor, fits[best], calibration, model, is_credible)

    def _list_alternatives(self, linear: LinearStage, X: Array, outcome: Array) -> list[Candidate]:
        """What the learner may fit more easily than the residual on the linear terms.

        A tree fits a jump more easily than a jump minus a line. Greedy learners miss products.
        """
        oracle = self.learner.oracle
        if getattr(oracle, "interacts", False):
            target = remove_trend(linear, outcome)
            if (products := fit_products(linear, X, target)) is None:
                return []
            parameter_count = sum(
                block.size for block, _ in products.terms if block.kind == "product"
            )
            offset = Response(products, products.predict(X))
            return [Candidate(target - offset.fitted, offset, parameter_count)]
        return (
            [] if isinstance(oracle, BasisOracle) else [Candidate(linear.effects.demean(outcome))]
        )

    def _fit_control_function(self, stage: LinearStage) -> ControlFunction | None:
        """The leading treatments' first stages are splines, whatever the critic."""
        slot, fitted = resolve_oracle("center", "spline", "regression"), stage.fitted.copy()
        regress = ValidatedRegression(slot, stage.Z, stage.weights, self.rng)
        for index, treatment in enumerate(stage.treatments.to_dense().T[:MAX_MODELED_COLUMNS]):
            fitted[:, index] += stage.residualize(regress(treatment - fitted[:, index]).fitted)
        return ControlFunction.from_first_stage(stage, fitted)

    def _make_splines(self, stage: LinearStage, X: Array, target: Array) -> Splines:
        slot, input_mask = resolve_oracle("center", "spline", "regression"), get_varying_mask(X)
        library = TermLibrary([slot], stage, X, input_mask, ~stage.exogenous, self.rng, 1)
        terms = library.propose_terms(target[:, None])
        return terms.make_design(X).materialize(stage.partial_out), make_groups(terms.blocks)


def remove_trend(stage: LinearStage, values: Array) -> Array:
    """The least-squares residual on the stage's controls and treatments."""
    return stage.treatments.residualize(stage.residualize(values))


def fit_products(stage: LinearStage, X: Array, target: Array) -> Expansion | None:
    """The products that `target` supports, fitted with their columns' curves; or None."""
    weights, mask = stage.weights, get_varying_mask(X)
    find_products = ProductBasis(stage.clusters).bind_basis(X, weights, mask)
    if not (blocks := find_products(target[:, None], 0)):
        return None
    columns, rows = (
        np.unique([*block.columns for block in blocks]),
        thin_rows(len(X), LARGE_SUBSAMPLE),
    )
    splines = make_oracle("spline", "regression", **START_PARAMS)
    make_blocks = splines.bind_basis(X[rows][:, columns], weights[rows], mask[columns])
    blocks += [block.reading(columns) for block in make_blocks(target[rows, None], 0)]
    return fit_ridge(make_linear_blocks(X, weights, mask) + blocks, X, target, weights)


def predict_at_first_stage(stage: LinearStage, predictor: Predictor) -> Array:
    """`predictor` with the treatments replaced by their first stages: Kelejian's instrument."""
    X = stage.X.copy()
    X[:, ~stage.exogenous] += stage.fitted - stage.treatments.to_dense()
    return predictor.predict(X)
