"""Products `f(x) g(y) h(z)` of free functions, which need not show in any one or two columns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.special import ndtr

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    TINY,
    Array,
    Block,
    BoundBasis,
    Scaler,
    get_varying_mask,
    thin_rows,
)
from nnpiv_plugins.common.linalg import compute_column_moments, compute_whitener
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.design import MAX_CACHED_CELLS, Design
from nnpiv_plugins.common.linear.linear_game import add_constant
from nnpiv_plugins.common.screening import (
    MAX_PRODUCT_FACTORS,
    ColumnScreen,
    ProductCandidate,
    compute_z_statistic,
    get_critical_value,
)

# Products model a few strong interactions. The other bases model anything more diffuse.
MAX_PRODUCTS = 3
# A factor's jumps. Each sweep of alternating least squares may add one.
MAX_JUMPS = 4
# A factor's smooth part. Amplitudes that fall as this power of the frequency allow a narrow bump.
COSINE_COUNT, AMPLITUDE_EXPONENT = 12, -1.5
# A jump that is supported by fewer rows fits outliers.
MIN_JUMP_ROWS = 5


@dataclass(frozen=True)
class ProductTangents:
    """For each factor, its basis times the other factors: the tangent space of the product.

    As controls, these leave an error of second order in the factors' estimation errors. The class
    is part of the save format.
    """

    scaler: Scaler
    thresholds: Array
    coefficients: Array

    def compute_factors(self, X: Array) -> list[Array]:
        return list(map(np.matmul, self._compute_bases(X), self.coefficients, strict=True))

    def _compute_bases(self, X: Array) -> list[Array]:
        pairs = zip(self.scaler.transform(X).T, self.thresholds, strict=True)
        return [np.column_stack([_compute_curves(x), x[:, None] > cuts]) for x, cuts in pairs]

    def transform(self, X: Array) -> Array:
        bases = self._compute_bases(X)
        factors = list(map(np.matmul, bases, self.coefficients, strict=True))
        return np.hstack(
            [basis * _multiply_others(factors, index)[:, None] for index, basis in enumerate(bases)]
        )


class ProductSearch:
    """Finds the most significant products of the columns of X, and fits their factors."""

    def __init__(self, X: Array, weights: Array, clusters: Clusters) -> None:
        self.screen = ColumnScreen(X, weights)
        self.X, self.clusters = X, clusters.select_rows(self.screen.rows)

    def propose_controls(self, residuals: Array) -> list[Block]:
        """For each residual, a block for its best product. The first also gets its best column.

        A single factor locates a jump exactly, where a tree's bins do not.
        """
        screen, blocks = self.screen, {}
        pairs = [(residual, screen.find_product(residual)) for residual in residuals.T]
        pairs.append((residuals[:, 0], screen.find_curve(residuals[:, 0])))
        for residual, candidate in pairs:
            if self._test(candidate, residual) > 1 and candidate.columns not in blocks:
                blocks[candidate.columns] = self._fit_block(candidate, residual)
        return list(blocks.values())

    def iter_products(self, residual: Array, column_mask: Array) -> Iterator[Block]:
        """Matching pursuit. A product has up to three factors, or four if one is the modifier.

        The modifier is the column in `column_mask` that best predicts the residual's magnitude.
        """
        screen, weights = self.screen, self.screen.weights
        additive = screen.basis[
            :, screen.rank_columns(residual[:, None])[: MAX_PRODUCT_FACTORS // 2]
        ]
        span = add_constant(np.concatenate(additive).T)
        for _ in range(MAX_PRODUCTS):
            residual = Design.from_matrix(span, weights).residualize(residual)
            ranked = screen.rank_columns(residual[:, None])
            modifier = int(ranked[column_mask[ranked]][0])
            candidates = screen.find_product(residual), screen.find_product(residual, modifier)
            best = max(candidates, key=lambda candidate: self._test(candidate, residual))
            if self._test(best, residual) <= 1:
                return
            # Where columns are correlated, the rough part of one's curve resembles a product.
            columns = [(x - x.mean()) / x.std() for x in self.X.T[list(best.columns)]]
            curves = Design.from_matrix(np.hstack([*map(_compute_curves, columns)]), weights)
            span = np.hstack([span, curves.to_dense()])
            if self._test(best, curves.residualize(residual)) <= 1:
                continue
            block = self._extend_block(self._fit_block(best, residual), residual, curves)
            if column_mask[list(block.columns)].any():
                # The factors were fitted to these rows, so Akaike's penalty is added.
                yield replace(
                    block, rivals=block.rivals * np.exp(COSINE_COUNT * len(block.columns))
                )
            span = np.hstack([span, block.transform(self.X)])

    def _extend_block(self, block: Block, residual: Array, curves: Design) -> Block:
        """Add a factor if the product's coefficient varies with another column, as in a box."""
        tangents: Any = block.features
        factors = tangents.compute_factors(self.X[:, block.columns])
        product = np.prod(factors, axis=0)
        span = Design.from_matrix(block.transform(self.X), curves.weights).concatenate(curves)
        remainder = span.residualize(residual)
        (column,), factor, test_count = self.screen.find_curve(remainder * product)
        candidate = ProductCandidate(
            (*block.columns, column), np.vstack([factors, factor]), test_count
        )
        if column in block.columns or self._test(candidate, remainder) <= 1:
            return block
        candidate.factors[-1] = 1
        return replace(self._fit_block(candidate, residual), rivals=block.rivals * test_count)

    def _test(self, candidate: ProductCandidate, residual: Array) -> float:
        """The squared z statistic over its critical value."""
        scores = self.screen.weights * residual[self.screen.rows] * candidate.factors.prod(axis=0)
        z = compute_z_statistic(scores, self.clusters)
        return float(z**2 / get_critical_value(candidate.test_count))

    def _fit_block(self, candidate: ProductCandidate, residual: Array) -> Block:
        (columns, factors, test_count), rows = candidate, self.screen.rows
        X = self.X[:, columns][rows]
        tangents = _fit_factors(X, self.screen.weights, residual[rows], list(factors))
        return Block("product", columns, tangents, tangents.coefficients.size, test_count)


@dataclass(frozen=True)
class ProductBasis:
    """A `BasisOracle` of the products that a target supports, beyond its additive terms.

    `clusters` are those of the rows that it is bound to. With None, the rows are independent.
    """

    clusters: Clusters | None = None

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        if get_varying_mask(X).sum() < 2:
            return lambda screening_targets, seed: []
        clusters = self.clusters or Clusters(None, len(X))
        X = X[rows := thin_rows(len(X), min(LARGE_SUBSAMPLE, MAX_CACHED_CELLS // X.shape[1]))]
        search = ProductSearch(X, weights[rows], clusters.select_rows(rows))
        return lambda screening_targets, seed: [
            *search.iter_products(target, column_mask) for target in screening_targets[rows].T
        ]


def _fit_factors(X: Array, weights: Array, target: Array, factors: list[Array]) -> ProductTangents:
    """Alternating least squares from `factors`. Each is a smooth curve plus significant jumps.

    Smooth additive terms are refitted too, since a residual lacks the product's additive part.
    """
    scaler = Scaler(np.arange(X.shape[1]), *compute_column_moments(X, weights))
    columns, root_weights = scaler.transform(X).T, np.sqrt(weights)
    curves, target = list(map(_compute_curves, columns)), root_weights * target
    additive = root_weights[:, None] * (np.hstack(curves) if len(curves) > 1 else X[:, :0])
    additive = additive @ compute_whitener(additive.T @ additive)
    thresholds = np.full((len(columns), MAX_JUMPS), np.inf)
    orders, coefficients = np.argsort(columns), [np.empty(0)] * len(columns)
    for sweep in range(MAX_JUMPS + 1):
        for index, (x, order) in enumerate(zip(columns, orders, strict=True)):
            multipliers = root_weights * _multiply_others(factors, index)
            rows = (array[order] for array in (x, curves[index], multipliers, target))
            _update_jumps(thresholds[index, : sweep + 1], *rows)
            basis = np.column_stack([curves[index], x[:, None] > thresholds[index]])
            design = multipliers[:, None] * basis
            overlap, additive_scores = additive.T @ design, additive.T @ target
            # A ridge worth one row bounds a factor where the others are near zero.
            gram = design.T @ design - overlap.T @ overlap + np.eye(design.shape[1])
            solution = np.linalg.solve(gram, design.T @ target - overlap.T @ additive_scores)
            target = target - additive @ (additive_scores - overlap @ solution)
            factor = basis @ solution
            scale = np.sqrt(np.mean(factor**2)) + TINY
            factors[index], coefficients[index] = factor / scale, solution / scale
        if sweep and np.isinf(thresholds[:, sweep - 1]).all():
            break
    return ProductTangents(scaler, thresholds, np.array(coefficients))


def _update_jumps(
    thresholds: Array, x: Array, curves: Array, multipliers: Array, target: Array
) -> None:
    """Set each threshold c in turn to where `multipliers * (x > c)` most improves the fit.

    x is sorted. A gain under `2 log n`, the largest of n null statistics, gives c = infinity.
    """
    smooth, is_gap = multipliers[:, None] * curves, np.diff(x) > 0
    smooth = smooth @ compute_whitener(smooth.T @ smooth)
    squares = multipliers * multipliers

    def sum_below(columns: Array) -> Array:
        return np.cumsum(multipliers[:-1] * columns[:-1].T, axis=-1)

    overlaps = sum_below(smooth)
    smooth_norms = np.cumsum(squares[:-1]) - np.vecdot(overlaps.T, overlaps.T)
    smooth_residual = target - smooth @ (smooth.T @ target)
    for index in range(len(thresholds)):
        thresholds[index] = np.inf
        steps = multipliers[:, None] * (x[:, None] > thresholds[np.isfinite(thresholds)])
        sizes = np.sum(steps**2, axis=0)
        steps -= smooth @ (smooth.T @ steps)
        steps = steps @ compute_whitener(steps.T @ steps, sizes)
        residual = smooth_residual - steps @ (steps.T @ smooth_residual)
        norms = smooth_norms - np.sum(sum_below(steps) ** 2, axis=0)
        is_split = is_gap & (norms > MIN_JUMP_ROWS * squares.mean())
        gains = np.divide(sum_below(residual) ** 2, norms, out=np.zeros(len(norms)), where=is_split)
        if gains[best := gains.argmax()] <= 2 * np.log(len(x)) * residual.var():
            return
        thresholds[index] = x[best : best + 2].mean()


def _compute_curves(x: Array) -> Array:
    """A line, and cosines of the normal probability of the standardized column x."""
    amplitudes = np.arange(1, COSINE_COUNT + 1) ** AMPLITUDE_EXPONENT
    cosines = chebvander(np.cos(np.pi * ndtr(x)), COSINE_COUNT)[:, 1:] * amplitudes
    return np.column_stack([np.ones(len(x)), x, cosines])


def _multiply_others(factors: list[Array], index: int) -> Array:
    return np.asarray(prod(factors[:index] + factors[index + 1 :], start=np.ones(len(factors[0]))))
