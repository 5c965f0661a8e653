"""A prior on nonlinear terms that the pilot may omit, and the weights that balance them."""

from collections import Counter
from functools import partial

import numpy as np
from scipy.special import expit, exprel

from nnpiv_core.plugin import TINY, Array, Block
from nnpiv_plugins.common.bases.blocks import compute_features, get_block_indices
from nnpiv_plugins.common.bases.evidence import compute_posterior, make_groups, tune_variances
from nnpiv_plugins.common.bases.regression import (
    BayesianRidge,
    compute_score_variances,
    scale_to_unit_rms,
    set_design_effects,
)
from nnpiv_plugins.common.linear.balance import Balance
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.jackknife import compute_jackknife_correction
from nnpiv_plugins.common.linear.smoothers import Smoother
from nnpiv_plugins.common.weights import WeightsRequest

# The lower bound on a nonlinear term's prior standard deviation, relative to the residual's.
MIN_PRIOR_STD = 0.25
# A moved column's values are split into this many segments, each of which is tested for one jump.
JUMP_CANDIDATES = 6


class CurvaturePrior:
    """Features with coefficients `N(0, tau s^2)`, where s is the residual standard deviation.

    Args:
        request: The functionals to represent.
        balance: The controls and slopes that are balanced exactly.
        blocks: The features.
        raw: The features evaluated on the stage's rows.
        regressors: `raw` with the controls and the treatments partialled out.
        smoother: The features' first stage, or None if they are exogenous.
    """

    def __init__(
        self,
        request: WeightsRequest,
        balance: Balance,
        blocks: list[Block],
        raw: Design,
        regressors: Design,
        smoother: Smoother | None,
    ) -> None:
        self.request, self.balance, self.stage = request, balance, balance.stage
        self.blocks, self.raw, self.regressors, self.smoother = blocks, raw, regressors, smoother
        stage, is_independent = self.stage, ~regressors.get_collinear_mask()
        self.target_means = request.functional.means(partial(compute_features, blocks), raw.width)
        self.residual = balance.compute_residual(stage.moment.target - request.pilot)
        self.noise_variance = stage.compute_variance(self.residual)

        min_variances = MIN_PRIOR_STD**2 * _allocate_prior_shares(
            blocks, request.moved, request.given
        )
        variances = np.maximum(min_variances, self._estimate_ols_variances())
        fitted, information = regressors, regressors.gram * is_independent * is_independent[:, None]
        if smoother is not None:
            projected = smoother.basis.compute_cross_products(regressors) * is_independent
            fitted, information = smoother.basis.right_multiply(projected), projected.T @ projected
            variances = np.maximum(
                variances, self._estimate_iv_variances(smoother, projected, fitted)
            )
        self.prior_variances = request.curvature**2 * variances
        # Dependence between rows divides the information by the design effect.
        scaled_residual = scale_to_unit_rms(self.residual, stage.weights)[:, None]
        robust_variance = (
            compute_score_variances(fitted, scaled_residual, stage.clusters)[:, 0] @ variances
        )
        self.design_effect = max(robust_variance / (fitted.squares @ variances + TINY), 1)
        self.posterior = compute_posterior(information / self.design_effect, self.prior_variances)

    def compute_imbalance(self, q: Array) -> Array:
        """`E_n[m(f)] - E_n[q f]`, by feature and target."""
        return self.target_means - self.raw.compute_cross_products(q) / len(q)

    def compute_correction(self, q: Array) -> Array:
        """The leave-out first stage of the function that maximizes q's bias under the prior."""
        imbalance, root = self.compute_imbalance(q), self.posterior.covariance_root
        correction = self._fit_first_stage(root @ (root.T @ imbalance))
        if not self.request.given.any():
            return correction
        # If q is concentrated on rows whose noise variance is r times the mean, the posterior
        # precision `I + 1 / tau` becomes `I + r / tau`.
        squares = self.stage.weights[:, None] * (q + correction) ** 2
        local_variances = self.residual**2 @ squares / (squares.sum(axis=0) + TINY)
        variance_ratios = np.clip(local_variances / self.noise_variance, 1e-3, 1)
        active = self.prior_variances > 0
        scaled_root = root[active].T / self.prior_variances[active]
        penalties, eigenvectors = np.linalg.eigh(scaled_root @ root[active])
        gains = 1 / (1 - penalties.clip(0, 1)[:, None] * (1 - variance_ratios))
        return self._fit_first_stage(
            root @ eigenvectors @ (gains * (eigenvectors.T @ root.T @ imbalance))
        )

    def _fit_first_stage(self, coefficients: Array) -> Array:
        stage, smoother = self.stage, self.smoother
        scale = ~self.regressors.get_collinear_mask()[:, None] * (len(stage.X) / self.design_effect)
        curve = self.regressors @ (coefficients * scale)
        if smoother is None:
            return curve
        overidentifying_dof = smoother.dof - self.posterior.dof.sum() - 1
        return stage.residualize(
            smoother.fit(curve)
            - compute_jackknife_correction(stage, smoother, curve, overidentifying_dof)
        )

    def compute_bias(self, q: Array) -> Array:
        """`s sqrt(tau) * imbalance`: the prior standard deviation of each feature's bias.

        The residual contains the omitted terms, so the standard error already includes the
        imbalance due to sampling error. Its square S has mean V, and is taken to be exponential, so
        the squared bias B is reduced to `E[max(B - S, 0)] = B - V (1 - exp(-B / V))`.
        """
        stage, root = self.stage, self.posterior.covariance_root
        imbalance = self.compute_imbalance(q)
        bias = np.sqrt(self.noise_variance * self.prior_variances)[:, None] * imbalance
        if self.smoother is not None and self.request.moved.any():
            curves = {block.columns[0] for block in self.blocks if len(block.columns) == 1}
            jumps = [self._compute_jump_bias(q, j) for j in sorted(curves) if self.request.moved[j]]
            bias = np.vstack([bias, self._compute_pilot_bias(q, imbalance), *jumps])
        bias = np.vstack([bias, self._compute_extrapolation_bias()])
        omitted_share = min(np.sum(root * (self.regressors.gram @ root)) / len(q), 1)
        scores = stage.residualize(q) * (stage.weights * self.residual / len(q))[:, None]
        sampling_variance = omitted_share * stage.clusters.compute_sum_variance(scores)
        ratios = np.sum(bias**2, axis=0) / (sampling_variance + TINY**0.5)
        return bias * np.sqrt(1 - exprel(-ratios))

    def _compute_jump_bias(self, q: Array, column: int) -> Array:
        """`sqrt(P) J * imbalance`, for each candidate step of height J and probability P.

        The candidates are the peaks of the cumulative sum of the non-IV regression's residuals, in
        the order of `column`. The odds are Schwarz's, `exp(t^2 / 2) / sqrt(n)` for a t statistic t,
        for as much of the step as the pilot has. Otherwise its location costs another `1 / n`.
        """
        stage, x = self.stage, self.stage.X[:, column]
        residual = self.regressors.residualize(stage.ols_residual)
        values, codes = np.unique(x, return_inverse=True)
        sums = np.abs(np.cumsum(np.bincount(codes, stage.weights * residual)))
        segments = np.array_split(np.arange(len(values)), min(JUMP_CANDIDATES, len(values)))
        cuts = values[[segment[sums[segment].argmax()] for segment in segments]]

        def compute_steps(X: Array) -> Array:
            return 1.0 * (X[:, column, None] > cuts)

        raw = Design.from_matrix(compute_steps(stage.X), stage.weights)
        steps = stage.partial_out(raw).partial_out(stage.treatments).partial_out(self.regressors)
        scales = ~steps.get_collinear_mask() / (steps.squares + TINY)
        heights, pilot_heights = (
            scales * steps.compute_cross_products(y) for y in (residual, self.request.pilot)
        )
        variances = compute_score_variances(steps, residual[:, None], stage.clusters)[:, 0]
        variances = np.maximum(scales**2 * variances, scales * stage.compute_variance(residual))
        log_odds, penalty = heights**2 / (2 * variances + TINY), np.log(len(x)) / 2
        squares = np.maximum(
            expit(log_odds - 3 * penalty) * heights**2,
            expit(log_odds - penalty) * heights * pilot_heights,
        )
        sizes = self.request.curvature * np.sqrt(squares)
        means = self.request.functional.means(compute_steps, len(cuts))
        return sizes[:, None] * (means - raw.compute_cross_products(q) / len(q))

    def _compute_extrapolation_bias(self) -> Array:
        """The bias from curvature outside a moved column's range, where the basis is linear.

        It is modelled as a quadratic in the distance to the range, with the prior variance of the
        column's smoothest feature.
        """
        request, variances = self.request, np.zeros(len(self.request.moved))
        for block, indices in zip(self.blocks, get_block_indices(self.blocks), strict=True):
            if len(block.columns) == 1 and request.moved[block.columns]:
                variances[block.columns] += (
                    self.noise_variance * self.prior_variances[indices].max()
                )
        if not len(columns := np.flatnonzero(variances)):
            return self.target_means[:0]
        X_moved = request.population.X[:, columns]
        low, high = X_moved.min(axis=0), X_moved.max(axis=0)

        def compute_squared_distances(X: Array) -> Array:
            X = X[:, columns]
            return np.hstack([low - X, X - high]).clip(0) ** 2

        means = request.functional.means(compute_squared_distances, 2 * len(columns))
        return np.sqrt(np.tile(variances[columns], 2))[:, None] * means

    def _compute_pilot_bias(self, q: Array, imbalance: Array) -> Array:
        """The pilot's contribution to the estimate from outside the basis, such as a step."""
        request = self.request
        contribution = request.pilot_means - (self.stage.weights * request.pilot) @ q / len(q)
        return contribution - self.regressors.regress(request.pilot) @ imbalance

    def _estimate_ols_variances(self) -> Array:
        """`E[theta^2 | data] / s^2` for each coefficient theta of the non-IV regression.

        That regression estimates `g + E[error | X]`, at a higher resolution than the instruments
        allow.
        """
        stage, target = self.stage, self.stage.ols_residual[:, None]
        regression = BayesianRidge(self.regressors, target, stage.clusters, stage.residual_dof)
        fit = regression.fit(make_groups(self.blocks))
        noise_variance = stage.compute_variance(regression.compute_residuals(fit)[:, 0])
        variances = noise_variance * np.sum(fit.covariance_root**2, axis=1)
        return (fit.weights[:, 0] ** 2 + variances) / self.noise_variance

    def _estimate_iv_variances(self, smoother: Smoother, projected: Array, fitted: Design) -> Array:
        """Each block's tau by marginal likelihood, from the target and the pilot's residual."""
        stage, groups, k = self.stage, make_groups(self.blocks), self.raw.width
        targets = np.column_stack(
            [self.balance.compute_residual(stage.moment.target), self.residual]
        )
        system = np.column_stack([projected, smoother.basis.compute_cross_products(targets)])
        moments = system.T @ system
        moments[k:, k:] += np.eye(2) * self.noise_variance * max(stage.residual_dof, 1)
        set_design_effects(groups, fitted, self.residual[:, None], stage.clusters, np.diag(moments))
        return tune_variances(moments, groups, np.zeros(k), stage.residual_dof + len(system))


def _allocate_prior_shares(blocks: list[Block], moved: Array, given: Array) -> Array:
    """Each feature's share of the minimum prior variance.

    Shares sum to 1 over blocks on the same moved or given columns, and over other blocks of one
    kind.
    """
    kinds = [
        block.columns
        if (moved | given)[list(block.columns)].all()
        else (block.kind, len(block.columns) > 1, given[list(block.columns)].any())
        for block in blocks
    ]
    counts = Counter(kinds)
    return np.repeat([1 / counts[kind] for kind in kinds], [block.size for block in blocks])
