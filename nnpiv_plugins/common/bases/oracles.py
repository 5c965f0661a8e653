"""Oracles that solve penalised least squares over a basis. Subclasses define `bind_basis`."""

import numpy as np
from sklearn.base import BaseEstimator

from nnpiv_core.plugin import (
    Array,
    Block,
    BoundBasis,
    BoundClassification,
    BoundRegression,
    Response,
    Thresholded,
)
from nnpiv_plugins.common.bases.blocks import (
    Expansion,
    compute_features,
    count_features,
    make_linear_blocks,
)
from nnpiv_plugins.common.bases.evidence import compute_posterior, make_groups, tune_variances
from nnpiv_plugins.common.linalg import compute_gram, count_effective_rows


class BasisRegression(BaseEstimator):
    """Linear terms plus the blocks of `bind_basis`, with penalties tuned to each target."""

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        raise NotImplementedError

    def bind(self, X: Array, weights: Array | None) -> BoundRegression:
        row_weights = np.ones(len(X)) if weights is None else weights
        propose_blocks = _bind_with_linear_terms(self, X, row_weights)

        def compute_response(target: Array, seed: int) -> Response:
            function = fit_ridge(propose_blocks(target[:, None], seed), X, target, row_weights)
            return Response(function, function.predict(X))

        return compute_response


class BasisClassification(BaseEstimator):
    """The sign of a weighted `BasisRegression` on labels of -1 and 1."""

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        raise NotImplementedError

    def bind(self, X: Array) -> BoundClassification:
        propose_blocks = _bind_with_linear_terms(self, X, np.ones(len(X)))

        def compute_response(labels: Array, weights: Array, seed: int) -> Response:
            signs = 2 * labels - 1
            score = fit_ridge(propose_blocks((weights * signs)[:, None], seed), X, signs, weights)
            predictor = Thresholded(score, 0.0)
            return Response(predictor, predictor.predict(X))

        return compute_response


def fit_ridge(blocks: list[Block], X: Array, target: Array, weights: Array) -> Expansion:
    """`(G'WG + diag(1 / tau))^-1 G'Wy` on centered features G, with tau from `tune_variances`."""

    def compute_columns(rows: slice) -> Array:
        return np.column_stack(
            [np.ones(len(X[rows])), compute_features(blocks, X[rows]), target[rows]]
        )

    moments = compute_gram(compute_columns, weights / weights.mean(), count_features(blocks))
    n_rows = count_effective_rows(weights)
    means = moments[0, 1:]
    moments = n_rows * (moments[1:, 1:] - np.outer(means, means))
    prior_variances = tune_variances(
        moments, make_groups(blocks), np.zeros(count_features(blocks)), n_rows - 1
    )
    slopes = compute_posterior(moments, prior_variances).weights[:, 0]
    return Expansion.from_weights(means[-1] - means[:-1] @ slopes, blocks, slopes)


def _bind_with_linear_terms(
    oracle: BasisRegression | BasisClassification, X: Array, weights: Array
) -> BoundBasis:
    column_mask = np.ones(X.shape[1], dtype=bool)
    linear_blocks = make_linear_blocks(X, weights, column_mask)
    bound_basis = oracle.bind_basis(X, weights, column_mask)
    return lambda screening_targets, seed: linear_blocks + bound_basis(screening_targets, seed)
