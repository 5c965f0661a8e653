"""Candidate terms for g, from least squares with and without a control function.

Those regressions have a higher resolution than the instruments allow, but may be confounded. They
select the candidate terms, and their fitted curves become single features. The coefficients are
then estimated from the moment conditions.
"""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.bases.blocks import get_block_indices
from nnpiv_plugins.common.bases.evidence import ACTIVE_DOF, Group, Posterior, make_groups
from nnpiv_plugins.common.bases.terms import TermLibrary, Terms
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.control_function import ControlFunction
from nnpiv_plugins.common.screening import get_critical_value


@dataclass(frozen=True)
class Proposals:
    """The candidate terms, and curves that are linear combinations of them.

    Attributes:
        terms: The terms that a regression selects, and univariate terms with no multiplicity
            penalty.
        regressors: The treatments followed by the features, with the controls partialled out.
        groups: One per term, indexing `regressors`.
        curves: Coefficients on `regressors`. Each regression gives a column for each treatment's
            main effect, and one for all the interactions.
        controlled_mask: The columns of `curves` that rest on the control function.
        verdict: The result of the control function's tests, if one was tried.
        is_dependent: Whether one was tried, and failed the test of independence.
        residual: The residual of the regression without one.
    """

    terms: Terms
    regressors: Design
    groups: list[Group]
    curves: Array
    controlled_mask: Array
    verdict: str | None
    is_dependent: bool
    residual: Array

    @classmethod
    def from_regressions(
        cls, stage: LinearStage, library: TermLibrary, model: ControlFunction | None
    ) -> Proposals:
        """Regress with no control function, and with `model`, if there is one."""
        treatments, p, plain = stage.treatments, stage.treatments.width, ControlFunction.omit(stage)
        model = model or plain
        models = [plain, model] if model.is_independent else [plain]
        terms = library.propose_terms(models[-1].target[:, None])
        features = terms.make_design(stage.X).materialize(stage.partial_out)
        fits = [_regress(each, terms, features) for each in models]
        del features  # Release the feature matrix.

        is_credible = model.is_credible(fits[-1].residual)
        fits = fits[: 1 + is_credible]
        curves = np.hstack([fit.curves for fit in fits])
        controlled_mask = np.arange(curves.shape[1]) >= fits[0].curves.shape[1]
        # An interaction's linear component is arbitrary, so it is removed to identify the slopes.
        is_interaction = curves[~terms.expand_mask(terms.univariate_mask)].any(axis=0)
        dof = np.max([terms.sum_by_block(fit.dof) for fit in fits], axis=0)
        log_odds = np.array([group.exclusion_log_odds for group in make_groups(terms.blocks)])
        is_active = dof + terms.sum_by_block(curves.any(axis=1)) > 0
        is_candidate = is_active | (terms.univariate_mask & (log_odds == 0))
        # A term that a regression selects has paid its multiplicity penalty.
        log_odds[dof > ACTIVE_DOF] = 0
        curves, terms = curves[terms.expand_mask(is_candidate)], terms.select(is_candidate)
        controlled = terms.make_design(stage.X).materialize(stage.partial_out)
        curves = np.vstack([-treatments.regress(controlled @ curves) * is_interaction, curves])
        groups = [
            Group(p + indices, group_log_odds)
            for indices, group_log_odds in zip(
                get_block_indices(terms.blocks), log_odds[is_candidate], strict=True
            )
        ]
        regressors = treatments.concatenate(controlled).materialize()
        is_dependent = not (model is plain or model.is_independent)
        verdict = None if model is plain else model.describe(is_credible)
        return cls(
            terms,
            regressors,
            groups,
            curves,
            controlled_mask,
            verdict,
            is_dependent,
            fits[0].residual,
        )


class CurveFit(NamedTuple):
    """One regression's significant curves, each feature's degrees of freedom, and its residual."""

    curves: Array
    dof: Array
    residual: Array


def _regress(model: ControlFunction, terms: Terms, features: Design) -> CurveFit:
    """Fit the additive terms, then all. The last fit's design effects come from residuals."""
    regression, model_groups = model.make_regression(features)
    term_groups, k = make_groups(terms.blocks), features.width
    groups = term_groups + model_groups
    regression.estimate_design_effects(groups, regression.targets)
    additive = regression.solve([*compress(term_groups, terms.univariate_mask), *model_groups])
    regression.estimate_design_effects(
        groups, regression.compute_residuals(regression.solve(groups))
    )
    fit = regression.solve(groups)
    residual = regression.compute_residuals(fit)[:, 0]
    additive = fit if terms.univariate_mask.all() else additive
    curves = _extract_curves(terms, additive.weights[:k, 0], fit)
    explained = np.sum(curves * (regression.features.gram[:k, :k] @ curves), axis=0)
    threshold = get_critical_value(dof=2) * model.stage.compute_variance(residual)
    if model.is_independent:  # The moments may not test these curves, so Schwarz's criterion does.
        dof = np.where(curves != 0, fit.dof[:k, None], 0).sum(axis=0)
        error = model.stage.treatments.residualize(
            model.stage.target - features @ fit.weights[:k, 0]
        )
        threshold = np.log(len(error)) * dof.clip(1) * model.stage.compute_variance(error)
    is_significant = explained > threshold
    return CurveFit(curves[:, is_significant], fit.dof[:k], residual)


def _extract_curves(terms: Terms, additive: Array, fit: Posterior) -> Array:
    """Coefficients on the features: a column per main effect, and one for the interactions."""
    columns = sorted({block.columns for block in compress(terms.blocks, terms.univariate_mask)})
    masks = (terms.expand_mask([block.columns == key for block in terms.blocks]) for key in columns)
    curves, k = [additive * mask for mask in masks], len(additive)
    if fit.prior_variances[:k][~terms.expand_mask(terms.univariate_mask)].any():
        curves.append(fit.weights[:k, 0] - additive)
    return np.reshape(curves, (len(curves), k)).T
