"""The treatments' first stage, with nonlinear terms selected by marginal likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from nnpiv_core.plugin import WEAK_F_THRESHOLD, Array
from nnpiv_plugins.common.bases.evidence import make_groups
from nnpiv_plugins.common.bases.regression import BayesianRidge
from nnpiv_plugins.common.bases.terms import MAX_SCREENING_TARGETS, TermLibrary
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS, center_columns
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.jackknife import fit_jackknife
from nnpiv_plugins.common.linear.smoothers import Smoother
from nnpiv_plugins.common.linear.stage import LinearStage


@dataclass(frozen=True)
class FirstStage:
    """`E[D | Z]`, with the controls partialled out.

    Attributes:
        fitted: The in-sample fit, which is a function of Z alone.
        nonlinear_part: The leave-out fit (by row or cluster) of the nonlinear terms; zero if weak.
        extra_instruments: Other functions of Z that may predict a function of D.
    """

    fitted: Array
    nonlinear_part: Array
    extra_instruments: Design

    @classmethod
    def from_stage(cls, stage: LinearStage, library: TermLibrary) -> FirstStage:
        """The linear first stage, plus a penalised regression of its residual."""
        linear, projection = stage.instruments, stage.projection
        treatments = stage.treatments.to_dense()
        fitted, nonlinear_part = stage.fitted, np.zeros_like(treatments)
        if not (endogenous := ~stage.self_instrumented[~stage.exogenous]).any():
            return cls(fitted, nonlinear_part, linear.take(np.arange(0)))
        residuals = (treatments - fitted) * endogenous
        screening_targets = residuals[:, endogenous][:, :MAX_SCREENING_TARGETS]
        terms = library.propose_terms(screening_targets)
        baseline = stage.Z.copy()
        baseline[:, stage.excluded] = predict_from_controls(
            stage, stage.Z[:, stage.excluded], linear
        )

        def make_instruments(make_features: Callable[[Array], Design]) -> Design:
            return isolate_excluded_variation(stage, make_features, stage.Z, baseline, linear)

        residual_dof = max(stage.residual_dof - projection.dof, 1)
        regression = BayesianRidge(
            make_instruments(terms.make_design), screening_targets, stage.clusters, residual_dof
        )
        fit = regression.fit(make_groups(terms.blocks))
        del regression  # Release its feature matrix.
        if len(active := np.flatnonzero(fit.prior_variances)):
            active_features = make_instruments(partial(terms.select_features, indices=active))
            smoother = Smoother(active_features.right_multiply(fit.covariance_root[active]))
            nonlinear_fit = smoother.fit(residuals)
            fitted = fitted + nonlinear_fit
            own_fit = smoother.compute_own_fit(residuals, stage.jackknife_units.primary_labels)
            nonlinear_part = nonlinear_fit - own_fit
            nonlinear_part *= _is_strong(stage, nonlinear_part, residuals)
        if linear.width > MAX_MODELED_COLUMNS:
            return cls(fitted, nonlinear_part, linear.take(np.arange(0)))
        # An instrument may affect only a treatment's variance, so all univariate terms are kept.
        univariate = terms.select(terms.univariate_mask)
        return cls(
            fitted, nonlinear_part, make_instruments(univariate.make_design).concatenate(linear)
        )

    def fit_jackknife(self, stage: LinearStage, mask: Array | slice = slice(None)) -> Design:
        """The leave-out first stages of the treatments in `mask`."""
        linear_part = fit_jackknife(stage, stage.treatments.to_dense()[:, mask])
        columns = linear_part + self.nonlinear_part[:, mask]
        sizes = stage.treatments.sizes[mask]
        return Design(columns.__getitem__, len(sizes), stage.weights, sizes)


def _is_strong(stage: LinearStage, fitted: Array, targets: Array) -> Array:
    """Whether each column of `fitted` exceeds `WEAK_F_THRESHOLD` as its target's instrument.

    Selection biases `fitted' target` upward, so it is capped at `fitted' fitted`.
    """
    weighted = stage.weights[:, None] * fitted
    signal = np.minimum(np.sum(weighted * targets, axis=0), np.sum(weighted * fitted, axis=0))
    return signal > np.sqrt(
        WEAK_F_THRESHOLD * stage.jackknife_units.compute_sum_variance(weighted * targets)
    )


def make_feature_instruments(
    stage: LinearStage, make_features: Callable[[Array], Design], fitted: Array
) -> Design:
    """The features of X with the treatments replaced by their first stages (Kelejian)."""
    X, treatments = stage.X.copy(), ~stage.exogenous
    X[:, treatments] = predict_from_controls(stage, X[:, treatments], stage.treatments)
    baseline = X.copy()
    X[:, treatments] += fitted
    return isolate_excluded_variation(stage, make_features, X, baseline)


def isolate_excluded_variation(
    stage: LinearStage,
    make_features: Callable[[Array], Design],
    values: Array,
    baseline: Array,
    spanned: Design | None = None,
) -> Design:
    """The features of `values`, residualized on the controls, those of `baseline`, and `spanned`.

    `baseline` is the prediction of `values` from the covariates alone. The residual thus varies
    only through the excluded instruments, and a nonlinear function of the covariates that the
    controls omit cannot act as an instrument.
    """
    predicted = (
        make_features(baseline).materialize(stage.partial_out) if stage.exogenous.any() else None
    )

    def residualize(columns: Design) -> Design:
        columns = stage.partial_out(columns)
        for regressors in filter(None, (predicted, spanned)):
            columns = columns.partial_out(regressors)
        return columns

    return make_features(values).materialize(residualize)


def predict_from_controls(stage: LinearStage, columns: Array, residuals: Design) -> Array:
    """`columns - residuals`: the fit of `columns` on the controls and the fixed effects.

    With more than `sqrt(n)` effects, each estimate depends on its rows' errors enough to bias an
    instrument. The fit is then projected on the controls and the level means of Z (Mundlak).
    """
    predicted = columns - residuals.to_dense()
    if stage.effects.rank**2 <= len(predicted):
        return predicted
    Z = center_columns(stage.Z, stage.weights).to_dense()
    regressors = stage.controls.concatenate(
        Design.from_matrix(Z - stage.effects.demean(Z), stage.weights)
    )
    return np.average(predicted, axis=0, weights=stage.weights) + regressors.project(predicted)
