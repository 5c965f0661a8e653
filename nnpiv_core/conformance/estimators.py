"""The contract of an estimator, as a list of checks."""

import pickle
from typing import Any

import numpy as np
from sklearn.base import clone

from nnpiv_core.conformance.results import Conformance, assert_close, assert_true, run_checks
from nnpiv_core.estimators.base import is_nested
from nnpiv_core.protocols import Array
from nnpiv_core.registry.catalog import make_estimator

GRID = np.linspace(-1.5, 1.5, 21)[:, None]


def check_estimator(estimator: Any, **params: Any) -> Conformance:
    """Check a one-stage or a nested estimator.

    Args:
        estimator: A name from `list_estimators()`, or an instance.
        **params: Parameters to set on it.
    """
    name = estimator if isinstance(estimator, str) else type(estimator).__name__
    instance = make_estimator(estimator) if isinstance(estimator, str) else clone(estimator)
    return Conformance(f"Estimator {name}", run_checks(CHECKS, instance.set_params(**params)))


def _fit_clone(estimator: Any, Z: Array, T: Array, Y: Array, **keywords: Any) -> Any:
    """Fit a seeded clone. Both stages of a nested estimator get the same data, so h is g."""
    data = (T, T, Z, Z, Y) if is_nested(estimator) else (Z, T, Y)
    return clone(estimator).set_params(random_state=0).fit(*data, **keywords)


def removes_confounding(estimator: Any) -> None:
    slope = _estimate_slope(_fit_clone(estimator, *_draw_sample()))
    assert_true(abs(slope - 1) < 0.4, f"The slope is {slope:.2f}; expected 1. OLS gives 2.")


def honours_sample_weight(estimator: Any) -> None:
    Z, T, Y = _draw_sample()
    signs = np.resize([1.0, -1.0], len(Y))
    slope = _estimate_slope(_fit_clone(estimator, Z, T, signs * Y, sample_weight=1 + 0.98 * signs))
    assert_true(slope > 0.5, f"The slope is {slope:.2f}; rows with 99% of the weight have slope 1.")


def repeats_itself_and_pickles(estimator: Any) -> None:
    first, second = (_fit_clone(estimator, *_draw_sample()) for _ in range(2))
    predicted = first.predict(GRID)
    assert_true(predicted.shape == (len(GRID),), f"predict returned the shape {predicted.shape}.")
    assert_close(predicted, second.predict(GRID), "The same random_state gave different fits.")
    assert_close(predicted, pickle.loads(pickle.dumps(first)).predict(GRID), "Pickling changed it.")


def leaves_its_inputs_unchanged(estimator: Any) -> None:
    data = _draw_sample()
    _fit_clone(estimator, *data)
    for name, array, original in zip("ZTY", data, _draw_sample(), strict=True):
        assert_true(np.array_equal(array, original), f"fit changed {name} in place.")


def refuses_missing_values(estimator: Any) -> None:
    Z, T, Y = _draw_sample()
    Y[3] = np.nan
    try:
        _fit_clone(estimator, Z, T, Y)
    except ValueError:
        return
    raise AssertionError("fit accepted a NaN in Y.")


CHECKS = (
    removes_confounding,
    honours_sample_weight,
    repeats_itself_and_pickles,
    leaves_its_inputs_unchanged,
    refuses_missing_values,
)


def _draw_sample() -> tuple[Array, Array, Array]:
    Z, confounder = np.random.default_rng(0).normal(size=(2, 1000, 1))
    T = Z + confounder
    return Z, T, (T + 2 * confounder)[:, 0]


def _estimate_slope(fitted: Any) -> float:
    return float(np.polyfit(GRID[:, 0], np.ravel(fitted.predict(GRID)), 1)[0])
