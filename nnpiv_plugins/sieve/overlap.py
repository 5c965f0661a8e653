"""Extrapolation to combinations of treatment and covariates outside the data's support.

An additive fit is identified there by its components. An interaction is not, and its extrapolation
is unbounded. The fit is therefore used only inside the convex hull of the data (King and Zeng), and
is extended linearly in the treatment.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from nnpiv_core.plugin import TINY, Array, Predictor, compute_mean_and_std
from nnpiv_plugins.common.linear.column_roles import center_columns
from nnpiv_plugins.common.linear.differences import FiniteDifferences
from nnpiv_plugins.common.linear.stage import LinearStage

# The hull encloses whole cells of this width, in standard deviations, so no vertex is a data row.
CELL_WIDTH = 0.02


@dataclass(frozen=True)
class WithinHull:
    """A function that is linear in one column outside a hull. It is part of the save format.

    Attributes:
        function: The function inside the hull.
        column: The treatment's column index.
        index: Coefficients such that `X @ index` predicts the treatment from the covariates.
        floor: The vertices of the lower hull, as a row of `X @ index` and a row of treatments.
        ceiling: The vertices of the upper hull, in the same layout.
        slope: The slope outside the hull.
    """

    function: Predictor
    column: int
    index: Array
    floor: Array
    ceiling: Array
    slope: float

    def predict(self, X: Array) -> Array:
        index, clipped = X @ self.index, X.copy()
        low, high = (np.interp(index, *vertices) for vertices in (self.floor, self.ceiling))
        clipped[:, self.column] = X[:, self.column].clip(low, high)
        distance = X[:, self.column] - clipped[:, self.column]
        return self.function.predict(clipped) + self.slope * distance


def restrict_to_hull(function: Predictor, stage: LinearStage, column: int) -> Predictor:
    """Extend `function` outside the hull with the slope `E[s]^3 / E[s^2]`, for slopes s inside.

    That is the mean slope, shrunk by the factor `E[s]^2 / E[s^2]`.
    """
    X, weights, treatment = stage.X, stage.weights, stage.X[:, column]
    index = np.zeros(X.shape[1])
    index[stage.exogenous] = center_columns(X, weights, stage.exogenous).regress(treatment)
    predicted = X @ index
    stds = [
        compute_mean_and_std(series, weights)[1] for series in (predicted, treatment - predicted)
    ]
    is_binary = np.isin(treatment, (treatment.min(), treatment.max())).all()
    if is_binary or min(stds) < 1e-8 * max(stds):
        return function
    points = np.column_stack([predicted, treatment - predicted]) / stds
    cells = np.round(points[ConvexHull(points).vertices] / CELL_WIDTH)
    corners = np.vstack([cells + offset for offset in product((-0.5, 0.5), repeat=2)])
    predicted, residual = (corners * CELL_WIDTH * stds).T
    treatment, vertices = predicted + residual, ConvexHull(corners).vertices
    # The vertices are in counterclockwise order, so the index increases along the lower hull.
    next_vertices = np.roll(vertices, -1)
    increments = (predicted[next_vertices] - predicted[vertices]) / stds[0]
    boundaries = []
    for sign in (-1, 1):
        edge_mask = sign * increments < -1e-9
        rows = np.union1d(vertices[edge_mask], next_vertices[edge_mask])
        rows = rows[np.argsort(predicted[rows])]
        boundaries.append(np.array([predicted[rows], treatment[rows]]))

    differences = FiniteDifferences(X, weights, np.array([column]))
    values = function.predict(differences.points)
    (mean,) = differences.compute_mean_slopes(values)
    (mean_square,) = differences.compute_mean_slopes(values, power=2)
    return WithinHull(
        function, column, index, boundaries[0], boundaries[1], float(mean**3 / (mean_square + TINY))
    )
