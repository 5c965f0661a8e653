"""Closed forms of ridge 2SLS."""

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

LINEAR = LinearRegression()


def expand_polynomial(X, degree=1):
    return PolynomialFeatures(degree).fit_transform(X)


def compute_projection(Z, weights):
    """M such that `r' M r` is the payoff of the best critic in the span of Z."""
    weighted = Z * (weights / weights.sum())[:, None]
    return weighted @ np.linalg.solve(Z.T @ weighted, weighted.T)


def compute_mu(n, alpha=1.0):
    return alpha * (5 / n**0.4) ** 2


def solve_ridge_2sls(Z, T, Y, penalty):
    M = compute_projection(Z, np.ones(len(Y)))
    return np.linalg.solve(T.T @ M @ T + penalty * T.T @ T / len(Y), T.T @ M @ Y)
