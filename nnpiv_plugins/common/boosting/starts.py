"""What boosting starts from: every column's line, and the splines that a target supports."""

from functools import cache, lru_cache

import numpy as np

from nnpiv_core.plugin import (
    Array,
    BasisOracle,
    Block,
    Response,
    compute_mean_and_std,
    get_varying_mask,
)
from nnpiv_plugins.common.bases.blocks import Expansion, make_linear_blocks
from nnpiv_plugins.common.boosting.additive import Additive
from nnpiv_plugins.common.linalg import get_nonbinary_mask
from nnpiv_plugins.common.screening import ColumnScreen

# A spline needs two rows for each of its eight features.
ROWS_PER_CURVE = 16
# Up to this many columns all get a spline, and half as many are searched for interactions.
MAX_UNSCREENED_COLUMNS = 32
# Strong curves hide weak ones, so the search is repeated on their residual.
MAX_SEARCHES = 3


class AdditiveStart:
    """An additive regression, with forward selection of the splines if the columns are many."""

    def __init__(self, X: Array, weights: Array, basis: BasisOracle) -> None:
        self.X, self.weights, self.basis = X, weights, basis
        self.screen, self.is_nonbinary = ColumnScreen(X, weights), get_nonbinary_mask(X)
        blocks = make_linear_blocks(X, weights, get_varying_mask(X))
        self.lines = Additive.from_blocks(blocks, X, weights, log_odds=0.0)
        # A game's targets change slowly, so the last few sets of columns recur.
        self.get_regression = lru_cache(MAX_SEARCHES + 1)(self._build_regression)
        self.get_feature = cache(self._build_feature)

    def fit(self, target: Array) -> Response:
        max_curves = len(target) // ROWS_PER_CURVE
        if self.is_nonbinary.sum() <= min(MAX_UNSCREENED_COLUMNS, max_curves):
            return self.get_regression(*np.flatnonzero(self.is_nonbinary).tolist())(target)
        response, selected = self.lines(target), np.empty(0, dtype=int)
        for _ in range(MAX_SEARCHES):
            ratios = self.screen.test_curves((target - response.fitted)[:, None])
            ratios[selected] = 0
            if not len(new := np.argsort(-ratios)[: np.sum(ratios > 1)]):
                break
            selected = np.append(selected, new)[:max_curves]
            response = self.get_regression(*sorted(selected.tolist()))(target)
        return response

    def find_interacting_feature(self, residual: Array) -> Response | None:
        """The line or smoothest spline feature whose slope varies most significantly, if any."""
        residuals, columns = residual[:, None], np.arange(self.X.shape[1])
        if len(columns) > (count := MAX_UNSCREENED_COLUMNS // 2):
            columns = np.sort(self.screen.rank_columns(residuals)[:count])
        ratios = self.screen.test_products(residuals, columns, np.ones_like(self.is_nonbinary), 2)
        if ratios.max() <= 1:
            return None
        totals = np.sum(ratios**2, axis=(2, 3))
        # A lone pair's two features tie, and rounding must not choose between them.
        is_curve, index = divmod(int((totals / totals.max()).round(3).argmax()), len(columns))
        return self.get_feature(int(columns[index]), bool(is_curve))

    def _build_regression(self, *columns: int) -> Additive:
        if not (blocks := self._make_splines(*columns)):
            return self.lines
        log_odds = np.log(self.is_nonbinary.sum())  # About one of the curves is expected to matter.
        return self.lines.concatenate(Additive.from_blocks(blocks, self.X, self.weights, log_odds))

    def _build_feature(self, column: int, is_curve: bool) -> Response:
        """The feature, with mean zero and unit variance."""
        line = make_linear_blocks(self.X, self.weights, np.arange(self.X.shape[1]) == column)
        [block] = (is_curve and self._make_splines(column)) or line
        values = block.transform(self.X)[:, 0]
        mean, std = compute_mean_and_std(values, self.weights)
        function = Expansion(-mean / std, ((block, np.eye(block.size)[0] / std),))
        return Response(function, (values - mean) / std)

    def _make_splines(self, *columns: int) -> list[Block]:
        indices = np.array(columns, dtype=int)
        make_blocks = self.basis.bind_basis(self.X[:, indices], self.weights, indices >= 0)
        return [block.reading(indices) for block in make_blocks(self.X[:, :0], 0)]
