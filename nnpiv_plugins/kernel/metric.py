"""Learning the directions in which a kernel should vary.

A pilot fit's gradients show where its target is nonlinear. The metric becomes a root of their
covariance, and the pilot is fitted again. This is the recursive feature machine of Radhakrishnan,
Beaglehole, Pandit and Belkin.
"""

import numpy as np

from nnpiv_core.plugin import TINY, Array
from nnpiv_plugins.common.linear.linear_game import add_constant
from nnpiv_plugins.common.screening import get_critical_value

# The pilot need only find directions, so it is small and is refitted once.
METRIC_UPDATES, PILOT_CENTERS = 2, 40
# The pilot's candidate penalties, relative to its largest eigenvalue.
PENALTIES = np.geomspace(1e-7, 1, 15)
# The metric is the gradients' covariance to this power. Under 1/2, it is shrunk toward isotropy.
METRIC_EXPONENT = 0.35


def compute_gaussian_kernel(points: Array, centers: Array) -> Array:
    """`exp(-|point - centre|^2)` for each pair, as one matrix product."""
    left = np.column_stack([points, np.vecdot(points, points), np.ones(len(points))])
    right = np.vstack([2 * centers.T, -np.ones(len(centers)), -np.vecdot(centers, centers)])
    exponent = left @ right
    return np.exp(exponent, out=exponent)


def sample_points(points: Array, count: int) -> Array:
    """The points at evenly spaced ranks along a fixed direction: a systematic sample.

    It depends on neither a seed nor the order of the rows.
    """
    order = np.argsort(
        (points @ np.sqrt(np.arange(points.shape[1]) + np.pi)).round(9), kind="stable"
    )
    count = min(count, len(points))
    ranks = np.arange(1, 2 * count, 2) * len(points) // (2 * count)
    return points.take(order[ranks], axis=0)


def learn_metric(points: Array, targets: Array, length_scale: float) -> Array:
    """The matrix that maps standardized points to the kernel's coordinates."""
    width = points.shape[1]
    metric = np.eye(width) / (length_scale * np.sqrt(width))
    linear_basis = np.linalg.svd(add_constant(points), full_matrices=False)[0]
    for _ in range(METRIC_UPDATES * (width > 1)):
        mapped = points @ metric
        center_count = min(PILOT_CENTERS, len(points) // 5)
        centers = sample_points(mapped, center_count)
        kernel = compute_gaussian_kernel(mapped, centers)
        if (pilot := _fit_pilot(kernel, linear_basis, targets)) is None:
            break
        covariance = np.zeros((width, width))
        for weights in pilot.T:
            gradients = kernel @ (weights[:, None] * centers) - (kernel @ weights)[:, None] * mapped
            covariance += np.cov(metric @ gradients.T)
        variances, axes = np.linalg.eigh(covariance)
        metric = axes * (variances.clip(0) + 1e-6 * variances[-1]) ** METRIC_EXPONENT @ axes.T
        metric /= length_scale * np.sqrt(np.sum((points @ metric).var(axis=0)))
    return metric


def _fit_pilot(kernel: Array, linear_basis: Array, targets: Array) -> Array | None:
    """Ridge weights by target, net of the linear terms; or None if none is significant.

    Each target has its own penalty. The test is the marginal likelihood ratio.
    """
    targets = targets - linear_basis @ (linear_basis.T @ targets)
    targets /= np.linalg.norm(targets, axis=0) + TINY
    linear = linear_basis.T @ kernel
    eigenvalues, axes = np.linalg.eigh(kernel.T @ kernel - linear.T @ linear)
    eigenvalues, scores = eigenvalues.clip(0), axes.T @ (kernel.T @ targets)
    penalties = (PENALTIES * eigenvalues[-1] + 1e-9)[:, None]
    residual_squares = np.maximum(1 - (1 / (eigenvalues + penalties)) @ scores**2, 1e-12)
    log_determinants = np.log1p(eigenvalues / penalties).sum(axis=1, keepdims=True)
    statistics = -len(kernel) * np.log(residual_squares) - log_determinants
    if statistics.max() <= get_critical_value(dof=2):
        return None
    return np.asarray(axes @ (scores / (eigenvalues + penalties[statistics.argmax(axis=0)]).T))
