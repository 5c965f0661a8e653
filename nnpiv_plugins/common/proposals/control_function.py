"""A control function: the part of the error that the first stage's residual V predicts.

Given it, the treatment is exogenous, so least squares resolves g as finely as if nothing were
confounded. The model is `E[error | V, Z] = b' V + h(v) + v s(Z)`, where `v = b' V`. With s = 0 it
is that of Newey, Powell and Vella (1999). The last term, after Kim and Petrin (2011), has mean zero
given Z, and admits errors whose scale or correlation depends on the instruments. The model is an
assumption, so the moment conditions must test any fit that rests on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnpiv_core.plugin import LARGE_SUBSAMPLE, TINY, Array, make_oracle, thin_rows
from nnpiv_plugins.common.bases.blocks import make_design, make_linear_blocks
from nnpiv_plugins.common.bases.evidence import Group, make_groups
from nnpiv_plugins.common.bases.regression import BayesianRidge, scale_to_unit_rms
from nnpiv_plugins.common.bases.terms import MAX_SCREENING_TARGETS
from nnpiv_plugins.common.boosting.regression import START_PARAMS
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.iv import solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import ColumnScreen

# Independence is rejected at this multiple of the critical value. `v s(Z)` absorbs the rest.
DEPENDENCE_RATIO = 2.0
# The prior log odds that the model is valid, once it passes its tests.
PRIOR_LOG_ODDS = 2.0
CONTROLLED_NAME, PLAIN_NAME = "the control function", "least squares"


@dataclass(frozen=True)
class ControlFunction:
    """The terms of the model, with the stage's controls partialled out.

    Attributes:
        stage: The stage whose error is modelled.
        unpenalized: The treatments, then V.
        features: The terms of h and of `v s(Z)`, orthogonal to `unpenalized`.
        groups: The features' penalty groups.
        screen: Tests of curves in the first stages.
        dependence: v's `_measure_dependence`.
    """

    stage: LinearStage
    unpenalized: Design
    features: Design
    groups: Sequence[Group] = ()
    screen: ColumnScreen | None = None
    dependence: float = np.inf

    @classmethod
    def omit(cls, stage: LinearStage) -> ControlFunction:
        """No control: the regression that ignores the instruments."""
        return cls(stage, stage.treatments, stage.treatments.take(np.arange(0)))

    @classmethod
    def from_first_stage(cls, stage: LinearStage, fitted: Array) -> ControlFunction | None:
        """None if `fitted`, which has the controls partialled out, leaves no residual."""
        treatments, weights = stage.treatments, stage.weights
        residuals = make_first_stage_residuals(stage, fitted)
        if residuals.get_collinear_mask().all():
            return None
        V, unpenalized = residuals.to_dense(), treatments.concatenate(residuals)
        slopes = unpenalized.regress(stage.target)[treatments.width :]
        v = scale_to_unit_rms(V @ slopes, weights)
        prediction = (stage.X[:, ~stage.exogenous] - V) @ slopes
        # The fitted columns have the covariates partialled out.
        screen = ColumnScreen(
            np.column_stack([prediction, fitted[:, :MAX_SCREENING_TARGETS]]), weights
        )

        # With a single column in Z, the prediction would repeat it.
        Z = stage.Z if stage.Z.shape[1] == 1 else np.column_stack([stage.Z, prediction])
        if Z.shape[1] > MAX_MODELED_COLUMNS:
            products = v * unpenalized.residualize(stage.target)
            ratios = ColumnScreen(Z, weights).test_curves(products[:, None])
            Z = Z[:, np.sort(np.argsort(-ratios.round(3), kind="stable")[:MAX_MODELED_COLUMNS])]
        features, groups = _make_features(v, Z, weights)
        features = features.materialize(lambda raw: stage.partial_out(raw).partial_out(unpenalized))
        return cls(stage, unpenalized, features, groups, screen, _measure_dependence(screen, v))

    @property
    def name(self) -> str:
        return CONTROLLED_NAME if self.groups else PLAIN_NAME

    @property
    def is_independent(self) -> bool:
        """False for a censored or discrete treatment, for which the model is only a guess."""
        return self.dependence < DEPENDENCE_RATIO

    @property
    def target(self) -> Array:
        """The outcome's residual on the unpenalised terms."""
        return self.unpenalized.residualize(self.stage.target)

    def is_credible(self, noise: Array) -> bool:
        """Whether v is independent, and a linear g's error, less the fit's `noise`, is not.

        If a transform of the treatment has the additive first stage, the model fits that transform
        as a false curve. The linear error is then independent of Z, though v may seem so too.
        """
        if self.screen is None or not self.is_independent:
            return False
        stage, explained = self.stage, self.stage.target - noise
        error = explained - stage.treatments @ solve_iv(stage.treatments, stage.fitted, explained)
        return _measure_dependence(self.screen, error) > self.dependence + 1

    def describe(self, is_credible: bool) -> str:
        """The result of the model's tests, for the summary."""
        verb = "passes" if self.is_independent else "fails"
        premise = f"the first stage's residual {verb} a test of independence from the instruments"
        return premise + ", but so does a linear g's error" * (self.is_independent != is_credible)

    def make_regression(self, features: Design) -> tuple[BayesianRidge, list[Group]]:
        """The regression on g's `features`, then on the model's own; and the latter's groups."""
        stage, unpenalized = self.stage, self.unpenalized
        regression = BayesianRidge(
            features.partial_out(unpenalized).concatenate(self.features),
            self.target[:, None],
            stage.clusters,
            stage.residual_dof - unpenalized.width,
        )
        offset = features.width
        return regression, [replace(group, indices=offset + group.indices) for group in self.groups]

    def fit_values(self, features: Design, groups: list[Group]) -> Array:
        """The model's values, from a joint fit with g's `features`."""
        regression, own_groups = self.make_regression(features)
        fit, stage = regression.fit([*map(replace, groups), *own_groups]), self.stage
        curve_weights, own_weights = np.split(fit.weights[:, 0], [features.width])
        slopes = self.unpenalized.regress(stage.target - features @ curve_weights)
        slopes[: stage.treatments.width] = 0
        return np.asarray(self.unpenalized @ slopes + self.features @ own_weights)


def make_first_stage_residuals(stage: LinearStage, fitted: Array) -> Design:
    """`V = D - fitted`. A column that is negligible beside its treatment counts as collinear."""
    V = stage.treatments.to_dense() - fitted
    return Design(V.__getitem__, V.shape[1], stage.weights, stage.treatments.sizes)


def _measure_dependence(screen: ColumnScreen, residual: Array) -> float:
    """The statistic for a curve in the residual's scale or skew, over its critical value."""
    scaled = residual / (residual.std() + TINY)
    return float(screen.test_curves(np.column_stack([np.abs(scaled), np.tanh(scaled)])).max())


def _make_features(v: Array, Z: Array, weights: Array) -> tuple[Design, list[Group]]:
    """A spline in v, and v times a line and a spline in each column of Z."""
    inputs, rows = np.column_stack([v, Z]), thin_rows(len(v), LARGE_SUBSAMPLE)
    column_masks = np.eye(inputs.shape[1], dtype=bool)
    splines = make_oracle("spline", "regression", **START_PARAMS)
    make_blocks = splines.bind_basis(inputs[rows], weights[rows], column_masks.any(axis=0))
    blocks = make_blocks(v[rows, None], 0)
    blocks += [*make_linear_blocks(inputs, weights, mask) for mask in column_masks[1:]]
    is_product = [block.columns != (0,) for block in blocks]
    feature_mask = np.repeat(is_product, [block.size for block in blocks])
    basis = make_design(blocks, inputs, weights)

    def compute_columns(rows: slice) -> Array:
        return basis.columns(rows) * np.where(feature_mask, v[rows, None], 1)

    groups = [
        group if is_searched else replace(group, exclusion_log_odds=0.0)
        for group, is_searched in zip(make_groups(blocks), is_product, strict=True)
    ]
    return Design(compute_columns, basis.width, weights), groups
