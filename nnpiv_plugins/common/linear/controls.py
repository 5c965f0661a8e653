"""Linear controls that stay accurate when the covariates' Gram matrix is numerically singular.

A column's unique variance is the fraction `1 - R^2` that the other columns do not explain. For the
cube of a calendar year it is under 1e-10, and a cubic trend must control for exactly that part. For
float32 proportions that sum to one it is about as large, but is rounding error, whose coefficient
would be huge. The conditioning of the explaining columns separates the cases: powers of a variable
with coefficient of variation e have unique variances 1, e^2, e^4 and so on, so a collinear power is
explained by columns that are nearly collinear too. Rounded proportions are not.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotri, dpotrs, dpstrf

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects

# A column with less unique variance counts as collinear: it is too near `RANK_TOLERANCE`.
MIN_UNIQUE_VARIANCE = 1e-8
# Residuals computed on the rows have twice the digits of a Gram matrix. A relative sum of squares
# below this is rounding error.
RESIDUAL_TOLERANCE = 1e-24
# A collinear column's unique variance, over the square of that of the columns that explain it, is
# at least 1e-3 for powers. For rounding error it is about 1e-14, or 1e-8 if fixed effects absorb
# 99.9% of the columns.
MIN_VARIANCE_RATIO = 1e-5


class LinearControls(NamedTuple):
    """The demeaned covariates, with each collinear column residualized on the others.

    Attributes:
        design: The covariates times `mixing`, which have the same span.
        mixing: A square matrix, or None for the identity.
    """

    design: Design
    mixing: Array | None = None

    @classmethod
    def from_design(cls, demeaned: Design, effects: FixedEffects) -> LinearControls:
        """Orthogonalize covariates `demeaned` by `effects`. Each iteration recovers one power."""
        controls = cls(demeaned)
        while demeaned.width > 1 and (
            refined := _orthogonalize_collinear_columns(controls.design, effects, demeaned.sizes)
        ):
            controls = cls(refined.design, controls.to_covariate_slopes(refined.mixing))
        return controls

    def transform(self, covariates: Array) -> Array:
        """The design's columns on any rows, before demeaning."""
        return covariates if self.mixing is None else covariates @ self.mixing

    def to_covariate_slopes(self, coefficients: Any) -> Array:
        """Convert coefficients on the design to slopes on the original covariates."""
        return coefficients if self.mixing is None else self.mixing @ coefficients

    def regress(self, target: Array) -> Array:
        return self.to_covariate_slopes(self.design.regress(target))


def _orthogonalize_collinear_columns(
    columns: Design, effects: FixedEffects, original_sizes: Array
) -> LinearControls | None:
    """Residualize collinear powers on the independent columns. None if there is no such power."""
    gram, sizes = columns.gram, columns.sizes.copy()
    scale = np.divide(1, np.sqrt(sizes), out=np.zeros(len(sizes)), where=sizes > 0)
    factor, pivots, rank, _ = dpstrf(gram * scale * scale[:, None], tol=MIN_UNIQUE_VARIANCE)
    if rank in (0, columns.width):
        return None
    independent, collinear = np.split(pivots - 1, [rank])
    cholesky, mixing = factor[:rank, :rank] / scale[independent], np.eye(columns.width)
    combinations, products = mixing[:, collinear], gram[:, collinear]
    for _ in range(2):  # One step of iterative refinement.
        combinations[independent] -= dpotrs(cholesky, products[independent])[0]
        residuals = columns.right_multiply(combinations).absorb_effects(effects)
        is_signal = residuals.squares > RESIDUAL_TOLERANCE * original_sizes[collinear]
        if not is_signal.any():
            return None
        products = columns.compute_cross_products(residuals)
    # The independent columns' variance inflation factors, weighted by their squared loadings.
    loadings = combinations[independent] * scale[collinear] / scale[independent, None]
    inflation = (np.diag(dpotri(cholesky)[0]) * sizes[independent]) @ loadings**2
    is_signal &= residuals.squares * inflation**2 > MIN_VARIANCE_RATIO * sizes[collinear]
    if not is_signal.any():
        return None
    mixing[:, collinear[is_signal]] = combinations[:, is_signal]
    sizes[collinear[is_signal]] = residuals.squares[is_signal]
    transformed = columns.right_multiply(mixing).absorb_effects(effects)
    return LinearControls(
        Design(transformed.columns, transformed.width, transformed.weights, sizes), mixing
    )
