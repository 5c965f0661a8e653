"""Gaussian-kernel oracles on Nystrom features."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from nnpiv_core.plugin import (
    SMALL_SUBSAMPLE,
    TINY,
    Array,
    Block,
    BoundBasis,
    check_count,
    check_positive,
    get_varying_mask,
    thin_rows,
)
from nnpiv_plugins.common.bases.oracles import BasisClassification, BasisRegression
from nnpiv_plugins.common.bases.scales import NormalScale
from nnpiv_plugins.common.labels import sum_by_label
from nnpiv_plugins.common.linalg import get_nonbinary_mask
from nnpiv_plugins.common.screening import get_critical_value
from nnpiv_plugins.kernel.metric import compute_gaussian_kernel, learn_metric, sample_points

# Enough quantile bins to show one or two turning points.
BIN_COUNT = 8
# Each centre is the mean of this many neighbouring rows, so that a saved model holds none of them.
ROWS_PER_CENTER = 5


@dataclass(frozen=True)
class GaussianFeatures:
    """`exp(-|point - centre|^2) @ mixing`. It is part of the save format.

    The point is `(normal_scale(x) - location) / scale @ metric`. A step that is None is left out.
    """

    location: Array
    scale: Array
    centers: Array
    mixing: Array
    normal_scale: NormalScale | None = None
    metric: Array | None = None

    def map_points(self, X: Array) -> Array:
        X = X if self.normal_scale is None else self.normal_scale.transform(X)
        points = (X - self.location) / self.scale
        return points if self.metric is None else points @ self.metric

    def transform(self, X: Array) -> Array:
        return compute_gaussian_kernel(self.map_points(X), self.centers) @ self.mixing


@dataclass(repr=False, eq=False)
class Kernel:
    """Kernel ridge regression on top of the linear terms.

    It reads the columns' normal scores. Its length scale is short in the directions in which the
    target is nonlinear, and long in the others.

    Args:
        n_components: The number of Nystrom centres, at most one for every ten rows.
        length_scale: Multiplies every column's scale.
        max_columns: How many columns the kernel reads. It takes the most predictive.
    """

    needs_dummies: ClassVar[bool] = False

    n_components: int = 50
    length_scale: float = 1.8
    max_columns: int = 12

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        n_centers = min(check_count("n_components", self.n_components), max(len(X) // 10, 3))
        length_scale = check_positive("length_scale", self.length_scale)
        max_columns = check_count("max_columns", self.max_columns)
        rows = thin_rows(len(X), 2 * SMALL_SUBSAMPLE)
        usable = np.flatnonzero(get_varying_mask(X[rows]))

        def make_blocks(screening_targets: Array, seed: int) -> list[Block]:
            if not column_mask[usable].any():
                return []
            columns = usable
            if len(usable) > max_columns:
                ranked = usable[
                    _rank_columns(X[rows][:, usable], screening_targets[rows], weights[rows])
                ]
                best_masked = ranked[column_mask[ranked]][0]
                columns = np.sort([best_masked, *ranked[ranked != best_masked][: max_columns - 1]])
            normal_scale = NormalScale.from_columns(X[rows][:, columns])
            scores = normal_scale.transform(X[rows][:, columns])
            location = scores.mean(axis=0)
            # A rare dummy's rows would lie many standard deviations from all the others.
            scale = np.where(
                get_nonbinary_mask(scores), scores.std(axis=0), np.ptp(scores, axis=0) / 2
            )
            points = (scores - location) / scale
            metric = learn_metric(points, screening_targets[rows], length_scale)
            centers, mixing = _fit_nystrom(points @ metric, n_centers)
            kernel = GaussianFeatures(location, scale, centers, mixing, normal_scale, metric)
            size = mixing.shape[1]
            return [Block("kernel", tuple(columns.tolist()), kernel, size)] * bool(size)

        return make_blocks


class KernelRegression(Kernel, BasisRegression):
    """See `Kernel` for the parameters."""


class KernelClassification(Kernel, BasisClassification):
    """The sign of the same fit."""


def _fit_nystrom(points: Array, n_centers: int) -> tuple[Array, Array]:
    """Centres, and the mixing that gives the kernel's principal components, smoothest first."""
    seeds = sample_points(points, n_centers)
    # Rounding makes ties independent of the columns' units. The keys break them by row index, at a
    # third of the cost of a stable argsort.
    keys = np.rint(1e6 * cdist(seeds, points)).astype(int) * len(points) + np.arange(len(points))
    neighbors = np.sort(keys)[:, :ROWS_PER_CENTER] % len(points)
    centers = points[neighbors].mean(axis=1)
    eigenvalues, axes = np.linalg.eigh(compute_gaussian_kernel(centers, centers))
    is_retained = eigenvalues > 1e-10
    root = axes[:, is_retained] / np.sqrt(eigenvalues[is_retained])
    # Applying root to the covariance instead would square the rounding error.
    features = compute_gaussian_kernel(points, centers) @ root
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(features.T)))
    retained = np.flatnonzero(variances > max(1e-5 * variances[-1], 1e-20))[::-1]
    return centers, root @ axes[:, retained]


def _rank_columns(X: Array, targets: Array, weights: Array) -> Array:
    """The column indices, by the largest share of a target's variance between quantile bins.

    Net of the linear terms, a dummy's share is insignificant. Such dummies are ranked by their
    share of the target's absolute value, which an interaction changes.
    """
    responses = np.hstack([targets, np.abs(targets)])
    responses -= np.average(responses, axis=0, weights=weights)
    weighted, variances, shares = weights[:, None] * responses, weights @ responses**2 + TINY, []
    for x in X.T:
        bins = np.searchsorted(np.unique(np.sort(x)[:: len(x) // BIN_COUNT + 1]), x)
        between = 1 / (np.bincount(bins, weights) + TINY) @ sum_by_label(weighted, bins) ** 2
        shares.append((between / variances).reshape(2, -1).max(axis=1))
    signed, absolute = np.round(shares, 9).T
    signed *= get_nonbinary_mask(X) | (len(X) * signed > get_critical_value(X.shape[1]))
    return np.lexsort([-absolute, -signed])
