"""Score tests of whether a term would improve a fit, all at one level."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from nnpiv_core.plugin import LARGE_SUBSAMPLE, TINY, Array, thin_rows
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.design import MAX_CACHED_CELLS

SIGNIFICANCE_LEVEL = 0.05
# Powers of a column's hyperbolic tangent, the smoothest shapes first. They follow three turns.
POWERS = (2, 1, 3, 4)
# A search of all pairs reads as many rows as this many multiplications allow.
MAX_MULTIPLICATIONS = 2 * 10**9
# The search of triples is cubic in the number of factors.
MAX_PRODUCT_FACTORS = 40


def get_critical_value(test_count: int = 1, dof: int = 1) -> float:
    """For the largest of `test_count` chi-squared statistics, by Bonferroni's inequality."""
    return float(chdtri(dof, SIGNIFICANCE_LEVEL / max(test_count, 1)))


def compute_z_statistic(scores: Array, clusters: Clusters) -> Array:
    """`sum s / sqrt(Var(sum s))`, with a clustered variance, for a vector or for each column."""
    return np.asarray(scores.sum(axis=0) / np.sqrt(clusters.compute_sum_variance(scores) + TINY))


class ProductCandidate(NamedTuple):
    """The column indices, each factor's values, and the number of products that were tested."""

    columns: tuple[int, ...]
    factors: Array
    test_count: int


class ColumnScreen:
    """Tests each column's curve, and each pair's product, against some residuals.

    A column's basis is its line and then `POWERS`, orthogonalised. That is much quicker to build
    than a spline. `residuals` has a row for each row of X, and a column for each target.
    """

    def __init__(self, X: Array, weights: Array) -> None:
        self.rows = thin_rows(len(X), min(LARGE_SUBSAMPLE, MAX_CACHED_CELLS // X.shape[1]))
        self.weights, self.basis = weights[self.rows], _build_basis(X[self.rows])

    def test_curves(self, residuals: Array) -> Array:
        """`max over r of |Q' r|^2 / var(r)` for each column's basis Q, over its critical value.

        That is Benjamini and Hochberg's, which falls as more columns are significant.
        """
        by_target = np.sum((self.basis @ self._standardize(residuals)) ** 2, axis=0)
        statistics, ranks = by_target.max(axis=1), np.arange(1, len(by_target) + 1)
        critical_values = chdtri(len(POWERS), SIGNIFICANCE_LEVEL * ranks / len(ranks))
        passed = critical_values[np.sort(statistics)[::-1] > critical_values]
        return np.asarray(statistics / passed.min(initial=critical_values[0]))

    def rank_columns(self, residuals: Array) -> Array:
        """The column indices by `test_curves`. An interaction shows in a residual's magnitude."""
        statistics = self.test_curves(np.hstack([residuals, np.abs(residuals)]))
        return np.argsort(-statistics.round(3), kind="stable")

    def test_products(self, residuals: Array, columns: Array, mask: Array, size: int) -> Array:
        """`(sum a b r)^2 / sum (a b r)^2` over its critical value, with the largest over r.

        a and b run over the first `size` basis functions of two different `columns`, of which one
        is in `mask`. The result's axes are a's function, a's column, b's function and b's column.
        """
        limit = MAX_MULTIPLICATIONS // (size * len(columns)) ** 2
        rows = thin_rows(len(self.weights), limit)
        features = np.concatenate(self.basis[:size, columns][:, :, rows]) * len(self.weights) ** 0.5
        statistics = np.zeros((len(features), len(features)))
        for residual in self._standardize(residuals)[rows].T:
            scores = features * residual
            variances = scores**2 @ (features**2).T + 1e-6 * len(residual)
            np.maximum(statistics, (scores @ features.T) ** 2 / variances, out=statistics)
        is_tested = (columns[:, None] != columns) & (mask[columns, None] | mask[columns])
        is_tested = np.tile(is_tested, (size, size)) & (statistics > 0)
        critical_value = get_critical_value(residuals.shape[1] * int(is_tested.sum()) // 2)
        return np.reshape(statistics * is_tested / critical_value, (size, len(columns)) * 2)

    def score_columns(self, residuals: Array, mask: Array) -> Array:
        """Each column's largest test ratio: of its curves, or of a product with one in `mask`."""
        return np.maximum(
            self.test_curves(np.hstack([residuals, np.abs(residuals)])),
            self.test_products(residuals, np.arange(len(mask)), mask, 1).max(axis=(0, 2, 3)),
        )

    def find_curve(self, residual: Array) -> ProductCandidate:
        """The basis function most correlated with `residual`."""
        scores = np.abs(self.basis @ self._standardize(residual[:, None]))[:, :, 0]
        function, column = np.unravel_index(scores.argmax(), scores.shape)
        factors = self.basis[function, [column]].astype(float)
        return ProductCandidate((int(column),), factors, scores.size)

    def find_product(self, residual: Array, modifier: int | None = None) -> ProductCandidate:
        """The most significant product of two or three columns, times the `modifier` column.

        Each factor is a column's first or second basis function.
        """
        columns, scores = np.arange(self.basis.shape[1]), self._standardize(residual[:, None])[:, 0]
        if len(columns) > MAX_PRODUCT_FACTORS // 2:
            ratios = self.score_columns(residual[:, None], columns >= 0)
            columns = np.argsort(-ratios.round(3), kind="stable")[:MAX_PRODUCT_FACTORS]
        if modifier is not None:
            line = self.basis[0, modifier] * len(self.weights) ** 0.5
            columns, scores = columns[columns != modifier], scores * line
        factors = np.concatenate(self.basis[:2, columns]) * len(self.weights) ** 0.5
        used = np.flatnonzero(factors.any(axis=1))[:MAX_PRODUCT_FACTORS]
        # The first factor is a constant, so that pairs are among the triples.
        owners = np.append(-1, np.tile(columns, 2)[used])
        factors = np.vstack([np.ones_like(factors[0]), factors[used]])
        rows = thin_rows(len(self.weights), MAX_MULTIPLICATIONS // len(factors) ** 3 * 3)
        sample, scores = factors[:, rows], scores[rows]
        statistics, squares = np.zeros((len(factors),) * 3), sample**2
        for first, factor in enumerate(sample):
            later = slice(first + 1, None)
            products = sample[later] * (factor * scores)
            variances = products**2 @ squares[later].T + 1e-6 * len(scores)
            statistics[first, later, later] = (products @ sample[later].T) ** 2 / variances
        statistics *= (owners[:, None] < owners) & (owners[:, None, None] != owners)
        statistics *= (owners[:, None] != owners)[:, :, None]
        test_count = int(np.count_nonzero(statistics))
        best = np.array(np.unravel_index(statistics.argmax(), statistics.shape))
        selected = {int(owners[index]): factors[index] for index in best if index}
        selected |= {} if modifier is None else {modifier: line}
        values = (
            [selected[column] for column in sorted(selected)] if test_count else [0 * factors[0]]
        )
        return ProductCandidate(tuple(sorted(selected)), np.array(values, float), test_count)

    def _standardize(self, residuals: Array) -> Array:
        centered = residuals[self.rows] - self.weights @ residuals[self.rows] / self.weights.sum()
        scores = self.weights[:, None] * centered
        return np.asarray(scores / (np.sqrt(np.mean(scores**2, axis=0)) + TINY), np.float32)


def _build_basis(X: Array) -> Array:
    """By function, column and row: Gram-Schmidt on a constant, the line and the powers."""
    # The tangent's scale comes from quantiles, or a few outliers would flatten all other rows.
    low, median, high = np.quantile(X[thin_rows(len(X))], [1 / 6, 1 / 2, 5 / 6], axis=0)
    stds = X.std(axis=0) + TINY
    lines = np.ascontiguousarray(((X - median) / stds).T, np.float32)
    scales = np.divide(2 * stds, high - low, out=np.ones_like(stds), where=high > low)
    bounded = np.tanh(lines * scales.clip(max=1e30).astype(np.float32)[:, None])
    basis: list[Array] = []
    for function in (lines, *(bounded**power for power in POWERS)):
        function = function - function.mean(axis=1, keepdims=True)
        for earlier in basis:
            function -= earlier * np.vecdot(earlier, function)[:, None]
        # A column with few values spans few functions, and the rest is rounding error.
        norms = np.linalg.norm(function, axis=1, keepdims=True)
        basis.append(function / np.where(norms > 1e-4 * len(X) ** 0.5, norms, np.inf))
    return np.array(basis)
