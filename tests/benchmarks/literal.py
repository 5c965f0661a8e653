"""The speed baseline: the published ensemble updates, unoptimised, with scikit-learn's forests.

They take about as long as the NNPIV package, version 1.0.0, and have the same defects.
"""

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

PUBLISHED_PARAMS = {"max_depth": 2, "min_samples_leaf": 40, "min_impurity_decrease": 0.001}
BOUND = 4.0


def fit_forest(X, target):
    return RandomForestRegressor(n_estimators=40, **PUBLISHED_PARAMS).fit(X, target).predict


class AveragedLearner:
    """A running mean of learners. With `ridge` they are regressions, and otherwise classifiers."""

    def __init__(self, X, ridge):
        self.X, self.ridge, self.values = X, ridge, np.zeros(len(X))
        self.reset()

    def reset(self):
        self.members, self.direction_sum = [], np.zeros(len(self.X))

    def update(self, direction):
        self.direction_sum += direction
        count = len(self.members) + 1
        if self.ridge:
            member = fit_forest(self.X, self.direction_sum / count / (25 * len(self.X) ** -0.8))
        else:
            member = self._fit_classifier(direction)
        self.members.append(member)
        self.values = self.values + (member(self.X) - self.values) / count

    def _fit_classifier(self, direction):
        if not direction.any():
            return lambda X: np.full(len(X), BOUND)
        trees = RandomForestClassifier(n_estimators=5, bootstrap=False, **PUBLISHED_PARAMS)
        trees.fit(self.X, direction >= 0, sample_weight=np.abs(direction))
        return lambda X: BOUND * (2.0 * trees.predict(X) - 1)

    def predict(self, X):
        return sum(member(X) for member in self.members) / len(self.members)


def fit_one_stage(Z, T, Y, ridge):
    g = AveragedLearner(T, ridge)
    for _ in range(100):
        g.update(fit_forest(Z, Y - g.values)(Z))
    return g


def fit_nested(A, B, C, D, Y, ridge):
    g, h = AveragedLearner(A, ridge), AveragedLearner(B, ridge)
    for n_rounds in (10, 100):
        g.reset()
        h.reset()
        for _ in range(n_rounds):
            f1, f2 = fit_forest(D, g.values - Y)(D), fit_forest(C, h.values - g.values)(C)
            g.update(f2 - f1)
            h.update(-f2)
    return h
