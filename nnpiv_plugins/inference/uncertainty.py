"""The components of an estimate's error, and the score test that inverts to its confidence set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.linear.clusters import Clusters

# Events are few if the score's skewness exceeds this, where a 5% t test has a size of 6.5%.
SKEWNESS_THRESHOLD = 0.25


class ScoreDerivative(NamedTuple):
    """The derivative of one moment's scores in the hypothesized value. Columns are targets.

    If a target is larger by d, its unknown shifts by `d direction / sum(q direction)`, so each
    row's score changes in proportion to its term of that sum.

    Attributes:
        rows: A mask of the moment's rows.
        q: Their weights, as they multiply a residual in the influence.
        direction: On the same rows.
        inflation: The small-sample factor in q.
        pair_errors: The error from pairs of rows, through each other's leave-out first stages.
        pair_derivative: The same with each target's direction substituted for the residual.
        event_sizes: For each target, `mu_3 / mu_2` of the residual, which is about 1 for rare
            binary events and 0 if it is symmetric.
    """

    rows: Array
    q: Array
    direction: Array
    inflation: float
    pair_errors: Array
    pair_derivative: Array
    event_sizes: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The errors of estimates that share one set of weights. Columns are targets.

    Attributes:
        influence: Each row's contribution to the error.
        split_errors: Independent errors from random splits, rounding, and approximate controls.
        bias: Independent components of the bias from curvature, in standard deviations.
        imbalance: The coefficient on each slope that is not identified.
        derivatives: One for each moment.
        dof: The degrees of freedom of each variance. Zero makes a set unbounded.
        shrinkage: The factor by which the controls and effects have reduced the variance.
    """

    influence: Array
    split_errors: Array
    bias: Array
    imbalance: Array
    derivatives: tuple[ScoreDerivative, ...]
    dof: Array
    shrinkage: float


class Source(NamedTuple):
    """One set of errors, with each target's loadings on them.

    Attributes:
        errors: The errors.
        loadings: The gradient of each target in their estimates.
        denominator_loadings: That of the logarithm of its denominator, or zero if it has none.
    """

    errors: VarianceComponents
    loadings: Array
    denominator_loadings: Array


class Uncertainty:
    """The errors of differentiable functions of estimates."""

    def __init__(
        self, sources: Sequence[Source], clusters: Clusters, non_singleton_mask: Array
    ) -> None:
        sources = [source for source in sources if np.any(source[1:])] or sources
        self.sources = [(errors, loadings) for errors, loadings, _ in sources]
        self._denominators = [(errors, loadings) for errors, _, loadings in sources]
        self._clusters, self._mask = clusters, non_singleton_mask
        self._derivatives = [
            (derivative, loadings)
            for errors, loadings in self.sources
            for derivative in errors.derivatives
        ]
        self.influence, self._independent_errors, self._bias = _combine_errors(self.sources)
        self.bias_covariance = self._bias.T @ self._bias
        dof = np.vstack(
            [np.where(loadings, errors.dof[:, None], np.inf) for errors, loadings in self.sources]
        ).min(axis=0)
        self.has_variance, self.dof = dof > 0, dof.clip(1, len(self.influence))

    @cached_property
    def covariance(self) -> Array:
        """Of the sampling errors. If a two-way variance is negative, the larger one-way matrix."""
        covariance, *one_way_covariances = (
            self._independent_errors.T @ self._independent_errors + row_covariance
            for row_covariance in self._clusters.compute_covariances(self.influence, self._mask)
        )
        if np.diag(covariance).min() < 0:
            covariance = max(one_way_covariances, key=np.trace)
        return np.asarray(covariance)

    @cached_property
    def identified(self) -> Array:
        """Whether each combination's coefficients on the unidentified slopes cancel."""
        imbalance_remains = [
            np.abs(errors.imbalance @ loadings) > 1e-6 * (abs(errors.imbalance) @ abs(loadings))
            for errors, loadings in self.sources
        ]
        return np.asarray(~np.vstack(imbalance_remains).any(axis=0))

    @cached_property
    def quadratics(self) -> Array:
        """(v, c, w) by clustering and target: at `estimate + d` the variance is `v - 2cd + wd^2`.

        It is computed under the null hypothesis, as in the Anderson-Rubin test. For a ratio
        `r = a / b` the hypothesis is `a - (r + d) b = 0`, so b's relative error is part of the
        slope in d (Fieller).
        """
        row_slopes, pair_slopes = self._compute_score_slopes()
        influence, *other_slopes = _combine_errors(self._denominators)
        row_slopes += influence
        errors, slopes = np.vstack([self._independent_errors, self._bias]), np.vstack(other_slopes)
        slopes[: len(pair_slopes)] += pair_slopes
        independent_terms = np.sum([errors**2, errors * slopes, slopes**2], axis=1)
        k = row_slopes.shape[1]
        scores = np.hstack([self.influence, row_slopes])
        row_terms = [
            [np.diag(covariance)[:k], np.diag(covariance, k), np.diag(covariance)[k:]]
            for covariance in self._clusters.compute_covariances(scores, self._mask)
        ]
        shrinkage = max(errors.shrinkage for errors, _ in self.sources)
        return independent_terms + shrinkage * np.array(row_terms)

    @cached_property
    def _test_quadratics(self) -> Array:
        """`quadratics`, and `V(d) / 2 + b d` for each sign of d: the variance if events are few.

        Shifting a row's mean by one unit adds `mu_3 / mu_2` to its variance, as in Wilson's
        interval. So `b = sum of J_i^3 / sum of J_i^2`, where `J_i = q_i mu_3 / mu_2` is the
        influence of one event, and the upper sum is over the rows where it has the sign of d.
        `b / sqrt(V)` is the skewness. Halving V makes a 95% set continuous at its threshold.
        """
        event_influence = np.zeros_like(self.influence)
        for derivative, loadings in self._derivatives:
            event_influence[derivative.rows] += derivative.q * derivative.event_sizes @ loadings
        squares = event_influence**2
        fractions = squares / (squares.sum(axis=0) + TINY)
        threshold = SKEWNESS_THRESHOLD * np.sqrt(self.quadratics[:, 0].max(axis=0))
        candidates = [self.quadratics]
        for clip in (np.minimum, np.maximum):
            b = np.sum(fractions * clip(event_influence, 0), axis=0)
            candidates.append((self.quadratics - np.outer([0, 1, 0], b * (abs(b) > threshold))) / 2)
        return np.vstack(candidates)

    def compute_statistics(self, offsets: Array) -> Array:
        """`|d| / sqrt(v - 2 c d + w d^2)`, for each hypothesis `target = estimate + d`."""
        v, c, w = self._test_quadratics.transpose(1, 0, 2)
        variances = np.max(v - 2 * c * offsets + w * offsets**2, axis=0).clip(TINY)
        return np.abs(offsets) / np.sqrt(variances) * (self.identified & self.has_variance)

    def compute_acceptance_region(self, index: int, critical: float) -> list[tuple[float, float]]:
        """The intervals of offsets d at which target `index` has a statistic under `critical`."""
        if not (self.identified[index] and self.has_variance[index]):
            return [(-np.inf, np.inf)]
        quadratics = critical**2 * self._test_quadratics[:, :, index]
        intervals = sorted(*_solve_quadratic_inequality(1 - w, c, -v) for v, c, w in quadratics)
        merged = intervals[:1]
        for low, high in intervals[1:]:
            if low <= merged[-1][1]:
                low, high = merged[-1][0], max(merged.pop()[1], high)
            merged.append((low, high))
        return merged

    def _compute_score_slopes(self) -> tuple[Array, Array]:
        """Minus the derivatives in d of each row's influence, and of each moment's pair errors."""
        row_slopes, pair_slopes = np.zeros_like(self.influence), []
        total = np.zeros(self.influence.shape[1])
        for derivative, loadings in self._derivatives:
            products = (derivative.q @ loadings) * (derivative.direction @ loadings)
            row_slopes[derivative.rows] += products
            total += products.sum(axis=0) / derivative.inflation
            pair_slopes.append(np.sum(loadings * (derivative.pair_derivative @ loadings), axis=0))
        total = np.where(total == 0, np.inf, total)
        return row_slopes / total, np.array(pair_slopes) / total


def _combine_errors(
    sources: Sequence[tuple[VarianceComponents, Array]],
) -> tuple[Array, Array, Array]:
    """The influence, the errors independent of it (the pairs', then the splits'), and the bias."""
    influence = sum(errors.influence @ loadings for errors, loadings in sources)
    pair_errors = [
        derivative.pair_errors @ loadings
        for errors, loadings in sources
        for derivative in errors.derivatives
    ]
    split_errors = [errors.split_errors @ loadings for errors, loadings in sources]
    bias = [errors.bias @ loadings for errors, loadings in sources]
    return np.asarray(influence), np.vstack(pair_errors + split_errors), np.vstack(bias)


def _solve_quadratic_inequality(a: float, b: float, c: float) -> list[tuple[float, float]]:
    """The intervals of d on which `a d^2 + 2 b d + c <= 0`."""
    if (discriminant := b**2 - a * c) < 0:
        return [(-np.inf, np.inf)] * bool(a < 0)
    low, high = sorted(float((-b + sign * discriminant**0.5) / (a or TINY)) for sign in (-1, 1))
    return [(low, high)] if a >= 0 else [(-np.inf, low), (high, np.inf)]
