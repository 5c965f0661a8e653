"""Both oracles, as ridge regressions on a few cosines of each column."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from nnpiv_core.plugin import Array, BoundClassification, BoundRegression, Response


def make_cosine_basis(X: Array, n_terms: int) -> Array:
    """A constant and `n_terms` cosines of each column. Columns arrive standardized."""
    angles = np.pi * (1 + np.tanh(0.6 * X)) / 2
    return np.column_stack([np.ones(len(X)), *(np.cos(k * angles) for k in range(1, n_terms + 1))])


@dataclass
class CosineSeries:
    """The predictor. It pickles, and holds no training rows."""

    n_terms: int
    coefficients: Array
    as_labels: bool = False

    def predict(self, X: Array) -> Array:
        values = make_cosine_basis(X, self.n_terms) @ self.coefficients
        return values > 0 if self.as_labels else values


@dataclass(repr=False, eq=False)
class CosineRegression(BaseEstimator):  # BaseEstimator lets a search set the fields.
    n_terms: int = 4

    def bind(self, X: Array, weights: Array | None) -> BoundRegression:
        basis = make_cosine_basis(X, self.n_terms)
        smoother = _compute_smoother(basis, weights)  # It is the same for every target.

        def respond(target: Array, seed: int) -> Response:
            coefficients = smoother @ target
            return Response(CosineSeries(self.n_terms, coefficients), basis @ coefficients)

        return respond


@dataclass(repr=False, eq=False)
class CosineClassification(BaseEstimator):
    n_terms: int = 4

    def bind(self, X: Array) -> BoundClassification:
        basis = make_cosine_basis(X, self.n_terms)

        def respond(labels: Array, weights: Array, seed: int) -> Response:
            coefficients = _compute_smoother(basis, weights) @ (2 * labels - 1)
            return Response(
                CosineSeries(self.n_terms, coefficients, True), basis @ coefficients > 0
            )

        return respond


def _compute_smoother(basis: Array, weights: Array | None) -> Array:
    weighted = basis.T if weights is None else basis.T * weights
    return np.linalg.solve(weighted @ basis + np.eye(basis.shape[1]), weighted)
