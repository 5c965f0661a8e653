"""The published updates: against the NNPIV package's output, a naive twin and their theory."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from nnpiv_core import (
    Ensemble2IV,
    Ensemble2IVL2,
    EnsembleIV,
    EnsembleIVL2,
    EnsembleIVStar,
    simulate,
)

REGRESSOR = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20)
CLASSIFIER = DecisionTreeClassifier(max_depth=3, min_samples_leaf=20)
GRID = np.linspace(-2, 2, 9)[:, None]
ROW_INDEX = np.arange(400)
SUBSETS = {
    "W": 1 + (ROW_INDEX % 5) / 10,
    "subsetted": True,
    "subset_ind1": ROW_INDEX % 3 > 0,
    "subset_ind2": ROW_INDEX % 2 > 0,
}
AVERAGING = {"alpha": 5, "solver": "averaging", "center": None}

# The predictions of NNPIV 1.0.0 on GRID.
# fmt: off
REFERENCE_PREDICTIONS = {
    EnsembleIV: np.array([-2, -2, -2, -6, -10, -10, -2, 10, 14]) / 15,
    EnsembleIVStar: np.array([-2, -2, -2, -2, -10, -6, -2, 2, 18]) / 15,
    EnsembleIVL2: [-0.0568746646] * 3 + [-0.1433652007] * 3
    + [-0.1319963767, 0.2236670252, 0.3183462836],
    Ensemble2IVL2: [
        [-0.0528263732, -0.0310415919, -0.0282258908, -0.0134413553, -0.0134413553,
         -0.0092656562, 0.0306542051, 0.0125224184, 0.0130066327],
        [-0.2796736601] * 2 + [-0.0744375704] + [0.0019341928] * 4 + [0.1082984258] * 2,
    ],
}
# fmt: on


@pytest.mark.parametrize(
    "estimator",
    [
        EnsembleIV(REGRESSOR, CLASSIFIER, 2, 15, center=None),
        EnsembleIVStar(REGRESSOR, CLASSIFIER, 2, 15, center=None),
        EnsembleIVL2(REGRESSOR, REGRESSOR, 15, **AVERAGING),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_one_stage_updates_match_the_nnpiv_package(estimator):
    predicted = estimator.fit(*simulate.single("abs", n=400).data).predict(GRID)
    np.testing.assert_allclose(predicted, REFERENCE_PREDICTIONS[type(estimator)], rtol=0, atol=1e-9)


def test_nested_ridge_update_matches_the_nnpiv_package():
    estimator = Ensemble2IVL2(REGRESSOR, REGRESSOR, REGRESSOR, 15, 3, **AVERAGING)
    estimator.fit(*simulate.nested("sigmoid", n=400, d=1).data, **SUBSETS)
    np.testing.assert_allclose(
        estimator.predict(GRID, GRID), REFERENCE_PREDICTIONS[Ensemble2IVL2], rtol=0, atol=1e-9
    )


def test_nested_bounded_update_matches_a_reference_implementation():
    A, B, C, D, Y = simulate.nested("sigmoid", n=400, d=1).data
    W, _, first, second = SUBSETS.values()

    def fit_critic(Z, residual, rows):
        return REGRESSOR.fit(Z[rows], residual[rows]).predict(Z) * rows / rows.mean()

    def fit_learner(X, direction):
        if (direction >= 0).all() or (direction <= 0).all():
            return np.full(409, 2.0 if (direction >= 0).all() else -2.0)
        CLASSIFIER.fit(X, direction >= 0, sample_weight=np.abs(direction))
        return np.where(CLASSIFIER.predict(np.r_[X, GRID]), 2.0, -2.0)

    g = h = np.zeros(409)
    for rounds in (3, 15):
        g_members, h_members = [], []
        for _ in range(rounds):
            f1, f2 = fit_critic(D, g[:400] - Y, first), fit_critic(C, h[:400] - W * g[:400], second)
            g_members.append(fit_learner(A, W * f2 - f1))
            h_members.append(fit_learner(B, -f2))
            g, h = np.mean(g_members, axis=0), np.mean(h_members, axis=0)

    estimator = Ensemble2IV(REGRESSOR, CLASSIFIER, CLASSIFIER, 2, 15, 3, center=None)
    predicted = estimator.fit(A, B, C, D, Y, **SUBSETS).predict(GRID, GRID)
    np.testing.assert_allclose(predicted, [h[400:], g[400:]], atol=1e-9)


class CellMeans(BaseEstimator):
    """Weighted cell means. For binary labels, thresholding at 0.5 gives the exact classifier."""

    def fit(self, X, y, sample_weight=None):
        cell = X[:, 0].astype(int)
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        totals = np.maximum(np.bincount(cell, weights), 1e-300)
        self.means_ = np.bincount(cell, weights * y) / totals
        return self

    def predict(self, X):
        return self.means_[X[:, 0].astype(int)]


@pytest.mark.parametrize("seed", range(3))
def test_duality_gap_is_log_t_over_t_with_exact_best_responses(seed):
    rng = np.random.default_rng(seed)
    z, u = rng.integers(4, size=600), rng.normal(size=600)
    t = np.where(np.abs(u) > 1, (z + np.sign(u)) % 4, z).astype(int)
    Y, bound = np.cos(t) + 0.5 * u, 2.0
    solution = np.linalg.solve(np.eye(4)[z].T @ np.eye(4)[t], np.eye(4)[z].T @ Y)
    assert np.abs(solution).max() < bound  # So the game's value is zero, and the payoff is the gap.

    estimator = EnsembleIV(CellMeans(), CellMeans(), bound, 512, center=None).fit(z, t, Y)
    gaps, rounds = estimator.history_["payoff"][1:], np.arange(1, 513)
    assert (gaps <= 8 * bound**2 * (np.log(rounds) + 1) / rounds).all()
    assert gaps[256:].max() < gaps[16:32].max() / 8
    np.testing.assert_allclose(estimator.predict(np.arange(4)), solution, atol=0.05)
