"""The textbook IV estimator of a constant effect. It shares no code with the library.

It demeans by each fixed effect, controls for the covariates and for learned predictions from them,
and leaves each cluster out of its own first stage. Rows may be weighted and panels unbalanced.
"""

import warnings

import lightgbm
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import GroupKFold
from sklearn.neural_network import MLPRegressor


def estimate_textbook(study):
    """The estimate, its clustered standard error, and the length of its 95% score set."""
    n = len(study.Y)
    weights = np.ones(n) if study.weights is None else study.weights / study.weights.mean()
    groups = np.arange(n) if study.groups is None else pd.factorize(study.groups)[0]
    V = pd.get_dummies(study.V[:, 0]).to_numpy(float) if study.V.dtype.kind == "U" else study.V
    X = stats.zscore(study.X[:, np.ptp(study.X, axis=0) > 0]) if study.X.size else study.X

    def transform(columns):
        """Demean, and scale by `sqrt(weights)`, so that later steps are unweighted."""
        return np.sqrt(weights)[:, None] * demean(columns, study.absorb, weights)

    raw = np.column_stack([study.Y, study.D, V])
    data, controls = transform(raw), transform(X)
    if 0 < X.shape[1] < n / 10:
        targets = demean(
            np.c_[raw[:, :2], V.sum(axis=1) if np.ptp(V.sum(axis=1)) else V[:, 0]],
            study.absorb,
            weights,
        )
        for learned in map(transform, predict_out_of_fold(X, stats.zscore(targets), groups)):
            products = residualize(transform(targets), controls) * residualize(learned, controls)
            gains = sum_by_label(products, groups)
            controls = np.c_[controls, learned[:, gains.mean(axis=0) > 3 * stats.sem(gains)]]
    data = residualize(data, controls)
    Q, singular_values, _ = np.linalg.svd(data[:, 2:], full_matrices=False)
    Q = Q[:, singular_values > 1e-8 * singular_values[0]]

    y_moments, d_moments = (sum_by_label(Q * data[:, [j]], groups) for j in (0, 1))
    jackknife = Q.shape[1] > 1
    leave_out_sums = d_moments.sum(axis=0) - jackknife * d_moments
    information = np.sum(leave_out_sums * d_moments)
    estimate = np.sum(leave_out_sums * y_moments) / information
    parameter_count, cluster_count = controls.shape[1] + 2, len(y_moments)

    def compute_score_variance(slope):
        """The score's variance under the null hypothesis that the effect is `slope`."""
        error_moments = y_moments - slope * d_moments
        diagonal = np.sum(error_moments * d_moments, axis=1)
        cross_products = error_moments.T @ d_moments
        pairs = np.trace(np.linalg.matrix_power(cross_products, 2)) - diagonal @ diagonal
        scores = np.sum(leave_out_sums * error_moments, axis=1)
        total = np.sum(scores**2) + jackknife * max(pairs, 0)
        return total * cluster_count / (cluster_count - 1) * (n - 1) / (n - parameter_count)

    std_error = np.sqrt(compute_score_variance(estimate)) / abs(information)
    degrees_of_freedom = cluster_count - 1 if study.groups is not None else n - parameter_count
    critical, offsets = stats.t.ppf(0.975, degrees_of_freedom) ** 2, np.array([-1, 0, 1])
    excess = [
        (information * offset) ** 2 - critical * compute_score_variance(estimate + offset)
        for offset in std_error * offsets
    ]
    parabola = np.polyfit(offsets, excess, 2)
    length = std_error * np.ptp(np.roots(parabola)) if parabola[0] > 0 else np.inf
    return estimate, std_error, length


def demean(columns, absorb, weights):
    """Alternating projections, to convergence."""
    factors = (
        [np.zeros(len(weights), int)] if absorb is None else [pd.factorize(c)[0] for c in absorb.T]
    )
    scale = np.abs(columns).max(axis=0, initial=0)
    for _ in range(10_000):
        previous = columns
        for codes in factors:
            means = (
                sum_by_label(weights[:, None] * columns, codes)
                / np.bincount(codes, weights)[:, None]
            )
            columns = columns - means[codes]
        if (np.abs(columns - previous) <= 1e-12 * scale).all():
            break
    return columns * (np.abs(columns).max(axis=0, initial=0) > 1e-9 * scale)


def predict_out_of_fold(X, targets, groups):
    """Out-of-fold predictions of the targets by boosted trees, and by a small network."""
    trees, network = np.zeros((2, *targets.shape))
    settings = {"num_leaves": 8, "learning_rate": 0.1, "num_threads": 1, "verbosity": -1}
    for fold, (train, test) in enumerate(GroupKFold(5).split(X, groups=groups)):
        for index, target in enumerate(targets.T):
            train_set, validation_set = (
                lightgbm.Dataset(X[rows], target[rows]) for rows in (train, test)
            )
            callbacks = [lightgbm.early_stopping(15, verbose=False)]
            booster = lightgbm.train(
                settings, train_set, 400, [validation_set], callbacks=callbacks
            )
            trees[test, index] = booster.predict(X[test], num_threads=1)
        model = MLPRegressor(hidden_layer_sizes=32, solver="lbfgs", alpha=3, random_state=fold)
        with warnings.catch_warnings(action="ignore"):
            network[test] = model.fit(X[train], targets[train]).predict(X[test])
    return trees, network


def residualize(columns, controls):
    return columns - controls @ np.linalg.lstsq(controls, columns)[0]


def sum_by_label(columns, codes):
    return pd.DataFrame(columns).groupby(codes).sum().to_numpy()
