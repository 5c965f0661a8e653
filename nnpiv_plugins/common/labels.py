"""Vectors of integer labels, such as clusters and the levels of fixed effects."""

import numpy as np
from scipy.sparse import csc_array

from nnpiv_core.plugin import Array


def cross_labels(first: Array, second: Array) -> Array:
    """A consecutive label for each distinct pair of labels."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def make_indicator_matrix(labels: Array, multipliers: Array) -> csc_array:
    """The matrix that sums rows, times their multipliers, by label."""
    n = len(labels)
    return csc_array((multipliers, labels, np.arange(n + 1)), (labels.max() + 1, n))


def sum_by_label(columns: Array, labels: Array) -> Array:
    """The sum of each label's rows."""
    return make_indicator_matrix(labels, np.ones(len(labels))) @ columns
