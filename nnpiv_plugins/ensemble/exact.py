"""Detection of a user's estimator that is least squares on a fixed basis."""

import numpy as np

from nnpiv_core.plugin import Array, ResolvedOracle, Response, ValidatedRegression, get_varying_mask

PROJECTION_TOLERANCE = 1e-9
# Each dimension costs one fit. Above this rank, the corrective loop is faster.
MAX_RANK = 300


def recover_basis(
    slot: ResolvedOracle, X: Array, weights: Array, rng: np.random.Generator
) -> list[Response] | None:
    """Responses that span the oracle's class, or None if it is not a projection of low rank.

    Each fit to random noise adds one dimension of a projection's range. The rank limit excludes an
    interpolating estimator, which is the identity projection.
    """
    regress = ValidatedRegression(slot, X, weights, rng, standardize=False)
    n, root_weights = len(weights), np.sqrt(weights)
    max_rank = min(MAX_RANK, n // 4)
    noise = rng.normal(size=(2, n))
    fitted = regress(noise[0]).fitted
    if np.ptp(fitted) <= PROJECTION_TOLERANCE and get_varying_mask(X).any():
        return None  # A penalised estimator may fit a constant to noise, though not to a signal.
    fitted_norm = np.linalg.norm(root_weights * fitted)
    cross_product = abs(weights @ (fitted * (noise[0] - fitted)))
    is_orthogonal = cross_product <= PROJECTION_TOLERANCE * fitted_norm**2
    if not is_orthogonal or fitted_norm**2 > 2 * max_rank + 30:
        return None
    additivity_error = regress(noise.sum(axis=0)).fitted - fitted - regress(noise[1]).fitted
    if np.linalg.norm(root_weights * additivity_error) > 1e-6 * fitted_norm:
        return None

    basis: list[Response] = []
    orthonormal = np.empty((n, 0))
    while len(basis) <= max_rank:
        basis.append(regress(rng.normal(size=n)))
        residual = root_weights * basis[-1].fitted
        for _ in range(2):  # Gram-Schmidt needs a second pass to reach rounding error.
            residual = residual - orthonormal @ (orthonormal.T @ residual)
        if np.linalg.norm(residual) <= 1e-6 * fitted_norm:
            # Two additional responses keep the basis well conditioned.
            return basis + [regress(rng.normal(size=n)) for _ in range(2)]
        orthonormal = np.column_stack([orthonormal, residual / np.linalg.norm(residual)])
    return None
