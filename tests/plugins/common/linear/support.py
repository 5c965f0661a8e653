"""Dense reference implementations of absorbing fixed effects."""

import numpy as np


def make_dummies(labels):
    return np.hstack([column[:, None] == np.unique(column) for column in labels.T]).astype(float)


def compute_dense_residual(columns, controls, weights):
    root_weights = np.sqrt(weights)[:, None]
    return columns - controls @ np.linalg.lstsq(root_weights * controls, root_weights * columns)[0]
