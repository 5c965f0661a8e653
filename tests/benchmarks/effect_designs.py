"""Designs for `nnpiv_core.effects`, `Conditional`, `Derivative` and `monotonic_cst`.

Each study draws its columns, and gives the recipe's arguments, the truth, and the estimate of the
linear method that is correctly specified when `curved` is 0.
"""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from nnpiv_core import LATE, AverageDerivative, Coefficient, Conditional, Contrast, Derivative

COVARIATES = ["x1", "x2", "x3"]


def _fit_slopes(y, *columns, instruments=None):
    """Least squares, or IV, with the intercept last."""
    X, Z = (
        np.column_stack([*block, np.ones(len(y))]) for block in (columns, instruments or columns)
    )
    return np.linalg.solve(Z.T @ X, Z.T @ y)


def _make_frame(X, **columns):
    return pd.DataFrame(dict(zip(COVARIATES, X.T, strict=True)) | columns)


def _draw_covariates(rng, n):
    X = rng.normal(size=(n, 3))
    X[:, 2] = X[:, 2] > 0
    return X, X[:, 0], X[:, 1], X[:, 2]


def draw_proximal(rng, n, curved):
    (X, x1, x2, x3), (u, ez, ew, e) = _draw_covariates(rng, n), rng.normal(size=(4, n))
    z, w = u + 0.5 * x1 + 0.7 * ez, u - 0.3 * x2 + 0.7 * ew + curved * np.abs(x1)
    d = rng.random(n) < expit(0.6 * u + 0.3 * z + 0.3 * x2 + curved * 0.5 * (np.abs(x1) - 0.8))
    y = d + u + 0.5 * w + x1 + 0.5 * x3 + e
    y += curved * (d * (0.5 * x1 + 0.4 * u) + np.sin(2 * x2) + 0.5 * x1**2)
    roles = {"treatment": "d", "treatment_proxies": "z", "outcome_proxies": "w"}
    linear = _fit_slopes(y, d, w, X, instruments=(d, z, X))[:1]
    return {"frame": _make_frame(X, y=y, d=d, z=z, w=w), **roles}, [1], linear


def draw_mediation(rng, n, curved):
    (X, x1, x2, x3), (v, e) = _draw_covariates(rng, n), rng.normal(size=(2, n))
    d = rng.random(n) < expit(0.4 * x1 - 0.3 * x3 + curved * 0.5 * np.cos(1.5 * x2))
    m = 0.6 * d + 0.5 * x1 + v + curved * 0.5 * np.sin(1.5 * x2)
    y = 0.5 * d + 0.7 * m + x1 - 0.5 * x2 + 0.3 * x3 + e
    y += curved * (0.25 * m**2 + 0.3 * d * m + np.cos(1.5 * x2))
    # M(0) has mean zero.
    indirect = 0.42 + curved * (0.25 * 0.36 + 0.3 * 0.6)
    (direct, slope), [mediator_effect] = _fit_slopes(y, d, m, X)[:2], _fit_slopes(m, d, X)[:1]
    roles = {"frame": _make_frame(X, y=y, d=d, m=m), "treatment": "d", "mediators": "m"}
    return (
        roles,
        [0.5, indirect, 0.5 + indirect],
        [direct, slope * mediator_effect, direct + slope * mediator_effect],
    )


def draw_long_term(rng, n, curved, latent=False):
    """Under latent unconfoundedness the treatment also has a direct effect."""
    (X, x1, x2, x3), (v, e) = _draw_covariates(rng, n), rng.normal(size=(2, n))
    trial = rng.random(n) < expit(0.3 * x2)
    d = rng.random(n) < np.where(trial, 0.5, expit(0.5 * v + 0.4 * x1))
    s = 0.7 * d + 0.5 * x1 + v + curved * 0.5 * d * x2
    y = 0.8 * s + 0.5 * x1 - 0.5 * x2 + 0.3 * x3 + latent * 0.4 * d + e
    y += curved * (0.2 * s**2 + np.sin(2 * x1))
    truth = 0.56 + latent * 0.4 + curved * 0.2 * (0.49 + 0.25)
    outcome_slopes = _fit_slopes(y[~trial], *(column[~trial] for column in (s, *[d] * latent, X)))
    linear = (
        outcome_slopes[0] * _fit_slopes(s[trial], d[trial], X[trial])[:1]
        + latent * outcome_slopes[1]
    )
    observed = {"y": np.where(trial, np.nan, y), "d": np.where(trial | latent, d, np.nan)}
    roles = {"treatment": "d", "surrogates": "s", "experiment": "trial"}
    roles["assume"] = "latent_unconfounded" if latent else "surrogacy"
    return {"frame": _make_frame(X, s=s, trial=trial, **observed), **roles}, [truth], linear


def draw_two_period(rng, n, curved):
    (X, x1, x2, x3), (v, e) = _draw_covariates(rng, n), rng.normal(size=(2, n))
    d1 = rng.random(n) < expit(0.4 * x1 + curved * 0.4 * (np.abs(x2) - 0.8))
    later = 0.6 * d1 + 0.5 * x1 + v
    d2 = rng.random(n) < expit(0.4 * later + 0.4 * d1 - 0.3 + curved * 0.4 * np.cos(later))
    y = 0.5 * d1 + d2 + 0.6 * later + 0.5 * x1 + 0.5 * x2 + x3 + e
    y += curved * (0.2 * later**2 + 0.5 * d1 * d2 + 0.4 * d2 * later + 0.5 * x2**2)
    paths = np.array([*product((0, 1), repeat=2)]).T
    truth = 0.5 + [0.86, 1] @ paths
    truth += curved * (0.2 * (1.25 + 0.36 * paths[0]) + 0.74 * paths.prod(axis=0) + 0.5)
    outcome, covariate_effect = _fit_slopes(y, d1, d2, later, X), _fit_slopes(later, d1, X)[0]
    effects = np.array([outcome[0] + outcome[2] * covariate_effect, outcome[1]])
    linear = y.mean() + effects @ (paths - [[d1.mean()], [d2.mean()]])
    roles = {"treatments": ["d1", "d2"], "later_covariates": "later"}
    return {"frame": _make_frame(X, y=y, d1=d1, d2=d2, later=later), **roles}, truth, linear


def draw_by_income(rng, n, target_type=Contrast):
    """An offer, voluntary take-up, and an effect that saturates in a skewed covariate."""
    income, (age, u, e) = rng.lognormal(0, 0.6, n), rng.normal(size=(3, n))
    offer = rng.random(n) < expit(0.5 * np.log(income))
    treated = 2.2 * offer - 1.1 + 0.3 * np.log(income) + u > 0
    Y = treated * 2 * np.tanh(income - 0.5) + np.sqrt(income) + 0.5 * age + 0.8 * u + 0.6 * e
    points = np.exp(0.6 * np.linspace(-1.5, 1.5, 9))
    data = {"Z": np.c_[offer, income, age], "T": np.c_[treated, income, age], "Y": Y}
    return {"target": Conditional(target_type(0), 1, points), **data}, 2 * np.tanh(points - 0.5)


def draw_by_age(rng, n, target_type=AverageDerivative):
    """A slope that is sinusoidal in one covariate, and linear in a second, correlated one."""
    age, (other, z, u, e) = rng.uniform(-2, 2, n), rng.normal(size=(4, n))
    other += 0.5 * age
    t = z * (1 + 0.2 * age) + 0.4 * age + 0.7 * u
    Y = t * (np.sin(1.5 * age) + 0.3 * other) + 0.5 * age**2 + u + 0.5 * e
    points = np.linspace(-1.8, 1.8, 13)
    data = {"Z": np.c_[z, age, other], "T": np.c_[t, age, other], "Y": Y}
    return {"target": Conditional(target_type(0), 1, points), **data}, np.sin(
        1.5 * points
    ) + 0.15 * points


def draw_wavy_slope(rng, n):
    z, x, u, e = rng.normal(size=(4, n))
    t, doses = z + 0.3 * x + 0.5 * u, np.linspace(-1.5, 1.5, 13)
    Y = np.sin(1.5 * t) + 0.3 * t * x + 0.5 * x + 0.8 * u + 0.6 * e
    data = {"Z": np.c_[z, x], "T": np.c_[t, x], "Y": Y}
    return {"target": Derivative(0, doses), **data}, 1.5 * np.cos(1.5 * doses)


def draw_falling_slope(rng, n):
    z, u, e = rng.normal(size=(3, n))
    t, doses = np.exp(0.6 * z + 0.3 * u), np.exp(np.linspace(-0.9, 0.9, 13))
    data = {"Z": z, "T": t, "Y": -2 * np.log(t) + 0.8 * u + 0.6 * e}
    return {"target": Derivative(0, doses), **data}, -2 / doses


CURVES = {
    "Contrast, by income": draw_by_income,
    "LATE, by income": lambda rng, n: draw_by_income(rng, n, LATE),
    "AverageDerivative, by age": draw_by_age,
    "Coefficient, by age": lambda rng, n: draw_by_age(rng, n, Coefficient),
    "Derivative of a wave": draw_wavy_slope,
    "Derivative of a logarithm": draw_falling_slope,
}

MONOTONE = {
    "line": lambda t, x: 0.5 * t,
    "sigmoid": lambda t, x: 2 * np.tanh(1.5 * t),
    "kink": lambda t, x: np.maximum(t, 0),
    "step": lambda t, x: 1.0 * (t > 0.3),
    "interaction": lambda t, x: np.logaddexp(0, t + x),
}


def draw_monotone(rng, n, curve):
    """Z, T, g(T) and the error."""
    z, x, u, e = rng.normal(size=(4, n))
    t = z + 0.3 * x + 0.6 * u
    return np.c_[z, x], np.c_[t, x], curve(t, x) + 0.5 * x, 0.8 * u + 0.6 * e
