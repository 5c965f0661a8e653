"""Weights q that balance a stage's fixed effects, controls and treatments exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.iv import invert_iv_moments
from nnpiv_plugins.common.linear.jackknife import compute_jackknife_correction
from nnpiv_plugins.common.linear.stage import LinearStage


class Population(NamedTuple):
    """The rows that a target averages over. `inside` is a mask of those in the stage."""

    X: Array
    weights: Array
    inside: Array


class Balance:
    """Jackknife linear IV, and its adjoint: the weights q for which `E[q y]` reproduces it.

    Args:
        stage: The stage, with all its controls.
        population: The rows on which the linear fit is evaluated.
        nonlinear_part: The leave-out nonlinear part of each treatment's first stage.
        compute_controls: Maps X to columns that span the controls. By default, the covariates.

    Attributes:
        first_stages: One column for each treatment, residualized on the controls.
        jackknife_correction: The term that was subtracted from the 2SLS first stages.
        excess_dof: `K - p`, for K instruments and p treatments.
    """

    def __init__(
        self,
        stage: LinearStage,
        population: Population,
        nonlinear_part: Array | float = 0.0,
        compute_controls: Callable[[Array], Array] | None = None,
    ) -> None:
        self.stage, self.population = stage, population
        self.treatments, rank = stage.treatments.to_dense(), stage.treatments.whitener.shape[1]
        self.excess_dof = max(stage.projection.dof - rank, 0.0)
        self.jackknife_correction = compute_jackknife_correction(
            stage, stage.projection, self.treatments, self.excess_dof
        )
        self.jackknife_correction[:, stage.self_instrumented[~stage.exogenous]] = 0
        self.first_stages = stage.fitted + nonlinear_part
        if self.jackknife_correction.any():
            self.first_stages -= stage.residualize(self.jackknife_correction)
        if np.any(nonlinear_part):
            self.first_stages = stage.residualize(self.first_stages)

        self._inverse = invert_iv_moments(stage.treatments, self.first_stages)
        self._population_controls = None
        if not population.inside.all():
            X = population.X
            if compute_controls is None:
                basis = stage.covariates.transform(X[:, stage.exogenous])
            else:
                basis = compute_controls(X)
            basis = basis - np.average(basis[population.inside], axis=0, weights=stage.weights)
            stage_basis = Design.from_matrix(basis[population.inside], stage.weights)
            self._population_controls = basis @ stage_basis.regress(stage.controls)

    def fit(self, target: Array) -> tuple[Array, Array]:
        """The IV slopes (zero for covariates), and the controls' fit on the population."""
        stage, slopes = self.stage, np.zeros(self.stage.X.shape[1])
        slopes[~stage.exogenous] = (stage.weights * target) @ self.first_stages @ self._inverse
        remainder = target - stage.X @ slopes
        if self._population_controls is None:
            return slopes, remainder - stage.residualize(remainder)
        intercept = np.average(remainder, weights=stage.weights)
        return slopes, intercept + self._population_controls @ stage.controls.regress(remainder)

    def compute_residual(self, target: Array) -> Array:
        slopes, control_values = self.fit(target)
        return target - self.stage.X @ slopes - control_values[self.population.inside]

    def balance_controls(self, multipliers: Array) -> Array:
        """The minimum-norm q with `E[q c] = E_n[multiplier * c]` for each effect and control c."""
        stage, weights = self.stage, self.population.weights
        if self._population_controls is None:
            is_constant = not np.ptp(multipliers, axis=0).any()
            return multipliers if is_constant else multipliers - stage.residualize(multipliers)
        weighted = weights[:, None] * multipliers / len(weights)
        required_sums, whitener = self._population_controls.T @ weighted, stage.controls.whitener
        coefficients = whitener @ (whitener.T @ required_sums) * len(stage.X)
        return weighted.sum(axis=0) + stage.controls @ coefficients

    def compute_imbalance(self, q: Array, slope_means: Array) -> Array:
        """`slope_means - E[q D]`, by treatment and target."""
        stage = self.stage
        return slope_means - (stage.X.T @ (stage.weights[:, None] * q))[~stage.exogenous] / len(q)

    def balance_slopes(self, q: Array, slope_means: Array) -> Array:
        """`q + F lambda`, for first stages F, such that `E[q D] = slope_means`."""
        imbalance = self.compute_imbalance(q, slope_means)
        return q + self.first_stages @ self.solve_multipliers(imbalance)

    def solve_multipliers(self, imbalance: Array) -> Array:
        """`lambda = E[D F']^+ imbalance`, for treatments D and first stages F."""
        return self._inverse @ imbalance * len(self.stage.X)
