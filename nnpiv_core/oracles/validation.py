"""Wrappers for bound oracles, which draw seeds, standardize targets and validate outputs."""

import numpy as np
from sklearn import config_context, get_config

from nnpiv_core.arrays import compute_mean_and_std, get_varying_mask
from nnpiv_core.errors import OracleError
from nnpiv_core.model import WeightedSum
from nnpiv_core.oracles.slots import ResolvedOracle
from nnpiv_core.protocols import Array, Response


class ValidatedRegression:
    """Least squares on fixed rows. Oracles see targets with mean zero and unit variance.

    Unless `standardize`, a user's own estimator sees the unscaled targets.
    """

    def __init__(
        self,
        slot: ResolvedOracle,
        X: Array,
        weights: Array,
        rng: np.random.Generator,
        standardize: bool = True,
    ) -> None:
        self.slot, self.rng, self.unscaled = slot, rng, slot.user_supplied and not standardize
        self.weights = weights / weights.mean() if np.ptp(weights) else None
        if self.weights is not None:
            slot.require_weights()
        is_constant = not get_varying_mask(X).any() and not self.unscaled
        self.oracle = None if is_constant else slot.oracle.bind(X, self.weights)
        self.config = get_config()  # It is thread-local, and the calls may run in other threads.

    def __call__(self, target: Array) -> Response:
        mean, std = compute_mean_and_std(target, self.weights)
        if self.unscaled and target.any():
            mean, std = 0.0, 1.0
        if self.oracle is None or not std:
            return _make_constant_response(mean, len(target))
        with config_context(**self.config):
            predictor, fitted = self.oracle((target - mean) / std, draw_seed(self.rng))
        fitted = validate_fitted_values(self.slot, fitted, len(target))
        return Response(WeightedSum(mean, ((std, predictor),)), mean + std * fitted)


class ValidatedClassification:
    """Maximise `E_n[direction * u(X)]` over functions u with values -1 and 1."""

    def __init__(
        self, slot: ResolvedOracle, X: Array, weights: Array, rng: np.random.Generator
    ) -> None:
        slot.require_weights()
        self.slot, self.weights, self.rng = slot, weights, rng
        self.oracle = slot.oracle.bind(X) if get_varying_mask(X).any() else None

    def __call__(self, direction: Array) -> Response:
        weighted = self.weights * direction
        if self.oracle is None or weighted.min() >= 0 or weighted.max() <= 0:
            return _make_constant_response(1.0 if weighted.sum() >= 0 else -1.0, len(direction))
        weights = np.abs(weighted)
        labels = (direction >= 0).astype(float)
        predictor, fitted = self.oracle(labels, weights / weights.mean(), draw_seed(self.rng))
        fitted = validate_fitted_values(self.slot, fitted, len(direction))
        if (fitted * (1 - fitted)).any():
            raise OracleError(f"the {self.slot} returned labels other than 0 and 1.")
        return Response(WeightedSum(-1.0, ((2.0, predictor),)), 2 * fitted - 1)


def validate_fitted_values(slot: ResolvedOracle, fitted: Array, n_rows: int) -> Array:
    """An oracle's values as a float vector, or an error that names the slot."""
    fitted = np.asarray(fitted, dtype=float)
    if fitted.shape not in ((n_rows,), (n_rows, 1)):
        raise OracleError(f"the {slot} returned the shape {fitted.shape}; expected ({n_rows},).")
    if not np.isfinite(fitted).all():
        raise OracleError(f"the {slot} returned NaN or inf.")
    return fitted.reshape(n_rows)


def _make_constant_response(value: float, n_rows: int) -> Response:
    return Response(WeightedSum(value), np.full(n_rows, value))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 1))
