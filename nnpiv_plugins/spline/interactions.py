"""Finding the pairs of columns whose splines interact."""

import numpy as np

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.linear.linear_game import add_constant
from nnpiv_plugins.spline.marginals import Marginal

# The search is quadratic in the columns. An interaction usually shows in the smoothest features.
MAX_PAIRED_COLUMNS, PAIRED_FEATURES = 40, 3


class InteractionScreen:
    """Ranks pairs by the robust t statistic of their products on an additive fit's residual.

    It uses the splines' own features, which find weaker interactions than `ColumnScreen`'s do.
    """

    def __init__(self, X: Array, weights: Array, marginals: dict[int, Marginal]) -> None:
        self.features = {
            j: np.hstack(
                [part.transform(X[:, [j]]) for part in (marginal.line, marginal.nonlinear)]
            )
            for j, marginal in marginals.items()
        }
        leading = [features[:, :PAIRED_FEATURES] for features in self.features.values()]
        self.columns = np.repeat(list(marginals), [features.shape[1] for features in leading])
        self.leading, self.weights = np.hstack(leading), weights

    def find_pairs(self, targets: Array, column_mask: Array) -> list[tuple[int, int]]:
        """The significant pairs with a column in `column_mask`, the most significant first."""
        is_tested = self._select_features(targets, column_mask)
        leading, columns = self.leading[:, is_tested], self.columns[is_tested]
        additive = add_constant(np.hstack([self.features[j] for j in np.unique(columns)]))
        scaled = additive * np.sqrt(self.weights)[:, None]
        gram, weighted = scaled.T @ scaled, self.weights[:, None] * targets
        gram += 1e-8 * np.diag(np.diag(gram))
        fitted = additive @ np.linalg.solve(gram, additive.T @ weighted)
        statistics, squares = np.zeros((len(columns), len(columns))), leading**2
        for residual in (weighted - self.weights[:, None] * fitted).T:
            scores, magnitudes = leading * residual[:, None], squares * np.abs(residual)[:, None]
            variances = magnitudes.T @ magnitudes + 1e-12 * len(leading)
            np.maximum(statistics, (scores.T @ leading) ** 2 / variances, out=statistics)
        is_pair = (columns[:, None] < columns) & (column_mask[columns, None] | column_mask[columns])
        # The largest of m null statistics is about 2 log m.
        critical_value = 2 * np.log(targets.shape[1] * max(is_pair.sum(), 1)) + 2
        is_significant = is_pair & (statistics > critical_value)
        order = np.argsort(-statistics[is_significant], kind="stable")
        return list(dict.fromkeys(map(tuple, columns[np.argwhere(is_significant)[order]].tolist())))

    def _select_features(self, targets: Array, column_mask: Array) -> Array:
        """A mask of the features of the masked columns, then of the largest main effects."""
        weighted = self.weights[:, None] * (targets - targets.mean(axis=0))
        scores = (self.leading.T @ weighted) ** 2 / (np.sum(weighted**2, axis=0) + TINY)
        totals, columns = np.bincount(self.columns, scores.max(axis=1)), np.unique(self.columns)
        ranked = columns[np.lexsort([-totals[columns], ~column_mask[columns]])]
        return np.isin(self.columns, ranked[:MAX_PAIRED_COLUMNS])
