"""A transformation that makes a skewed or heavy-tailed column approximately normal."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from nnpiv_core.plugin import TINY, Array

# The standard normal quantiles to match. More extreme ones would depend on only a few rows.
NORMAL_SCORES = np.linspace(-2.5, 2.5, 21)
# Candidate widths, as multiples of the range between the column's 7th and 93rd percentiles.
WIDTH_GRID = np.geomspace(1e-3, 10, 25)


@dataclass(frozen=True)
class NormalScale:
    """`asinh((x - origin) / width)` for each column. It is part of the save format.

    This is Johnson's family: the identity for a large width, and a logarithm for a small one. It
    gives smooth normal scores that extend past the data, and never stretches a bounded column.
    """

    origin: Array
    width: Array

    @classmethod
    def from_columns(cls, X: Array) -> NormalScale:
        """Choose the parameters that maximize each column's normal Q-Q correlation."""
        ordered = np.sort(X, axis=0)
        quantiles = ordered[np.round(ndtr(NORMAL_SCORES) * (len(X) - 1)).astype(int)]
        pairs = [
            _fit_origin_and_width(q, x[0], x[-1])
            for q, x in zip(quantiles.T, ordered.T, strict=True)
        ]
        return cls(*np.array(pairs).T)

    def transform(self, X: Array) -> Array:
        return np.arcsinh((X - self.origin) / self.width)


def _fit_origin_and_width(quantiles: Array, low: float, high: float) -> tuple[float, float]:
    span = quantiles[-5] - quantiles[4] or quantiles[-1] - quantiles[0] or high - low or 1.0
    values, value_indices = np.unique(quantiles, return_inverse=True)
    if len(values) < 5:
        return quantiles[len(NORMAL_SCORES) // 2], WIDTH_GRID[-1] * span
    scores = np.bincount(value_indices, NORMAL_SCORES) / np.bincount(value_indices)
    origins = np.array([*quantiles[[10, 7, 13, 4, 16, 0, 20]], low, high])
    transformed = np.arcsinh((values - origins[:, None, None]) / (span * WIDTH_GRID[:, None]))
    transformed -= transformed.mean(axis=-1, keepdims=True)
    correlations = (
        transformed @ (scores - scores.mean()) / (np.linalg.norm(transformed, axis=-1) + TINY)
    )
    # The quantiles cannot show a narrower bend at an extreme, and it would be extrapolated steeply.
    gaps = np.abs(values - origins[:, None]).min(axis=1, keepdims=True)
    correlations[span * WIDTH_GRID < np.minimum(gaps, span) / 2] = -np.inf
    origin, width = np.unravel_index(correlations.round(9).argmax(), correlations.shape)
    return float(origins[origin]), float(span * WIDTH_GRID[width])
