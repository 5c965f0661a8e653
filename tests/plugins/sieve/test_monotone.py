"""`NPIV(monotonic_cst=...)`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.isotonic import IsotonicRegression

from nnpiv_core import NPIV, DataWarning, Derivative, DoseResponse, IVRegressor, debias
from tests.benchmarks import effect_designs as designs
from tests.support import draw_confounded

SHAPES = {
    "additive": lambda t, x: np.sin(2 * t) - np.cos(2 * x),
    "interacting": lambda t, x: 2 * np.sin(t * x) + (t > 0) * (x > 0),
}


@pytest.mark.filterwarnings("ignore:The data contradict monotonic_cst")
@pytest.mark.parametrize("signs", [[1, 0], [0, -1], [-1, 1]])
@pytest.mark.parametrize("shape", SHAPES)
def test_monotonicity_holds_everywhere_even_if_the_data_violate_it(shape, signs):
    Z, T, g, error = designs.draw_monotone(np.random.default_rng(0), 800, SHAPES[shape])
    model = pickle.loads(
        pickle.dumps(NPIV(monotonic_cst=signs, random_state=0).fit(Z, T, g + error))
    )
    rng = np.random.default_rng(1)
    points = rng.standard_cauchy((600, 2))
    increments = np.array(signs) * rng.exponential(size=(600, 2)) * (rng.random((600, 2)) < 0.7) / 4
    assert (model.predict(points + increments) - model.predict(points)).min() > -1e-9


@pytest.mark.filterwarnings("ignore:The data contradict monotonic_cst")
def test_fit_equals_isotonic_regression_on_a_discrete_column():
    rng = np.random.default_rng(0)
    t = rng.integers(6, size=3000)
    Y = np.array([0, 3, 1, 2, 6, 4])[t] + 0.01 * rng.normal(size=3000)
    expected = IsotonicRegression().fit(t, Y).predict(range(6))
    assert_allclose(NPIV(monotonic_cst=[1]).fit(t, t, Y).predict(range(6)), expected, atol=2e-3)


@pytest.mark.filterwarnings("ignore:The data contradict monotonic_cst")
def test_monotone_fit_is_unchanged_and_opposite_sign_gives_zero_slope():
    Z, T, Y = draw_confounded()
    T_extrapolated = 10 * T
    unconstrained, constrained, flat = (
        NPIV([], monotonic_cst=signs).fit(Z, T, Y) for signs in (None, [1, 1], [-1, 0])
    )
    assert_allclose(constrained.predict(T_extrapolated), unconstrained.predict(T_extrapolated))
    assert_allclose(
        flat.predict(T_extrapolated), np.polyval(np.polyfit(T[:, 1], Y, 1), T_extrapolated[:, 1])
    )


def test_constraint_reduces_mse_if_the_true_function_is_monotone():
    errors = []
    for seed in range(8):
        Z, T, g, error = designs.draw_monotone(
            np.random.default_rng(seed), 600, designs.MONOTONE["sigmoid"]
        )
        fits = (
            NPIV(monotonic_cst=signs, random_state=0).fit(Z, T, g + error)
            for signs in (None, {0: 1})
        )
        errors.append([np.mean((fit.predict(T) - g) ** 2) for fit in fits])
    unconstrained, constrained = np.mean(errors, axis=0)
    assert constrained < unconstrained


def test_per_level_slopes_satisfy_the_constraint():
    Z, T, Y = draw_confounded(3000)
    store = np.arange(3000) % 40
    frame = pd.DataFrame({"z": Z[:, 0], "price": T[:, 0], "store": store.astype(str)})
    model = IVRegressor(NPIV(["spline"], monotonic_cst={"price": 1}), "price", "z", "store")
    model.fit(frame, Y - 3 * T[:, 0] * (store < 8))
    assert (
        model.predict(frame.assign(price=1)) - model.predict(frame.assign(price=0))
    ).min() > -1e-9


def test_debiased_curves_satisfy_the_constraint():
    Z, T, Y = draw_confounded(1000, curve=np.abs)
    doses = np.array([1, -2, 0, 2, -1])
    targets = {"curve": DoseResponse(0, doses), "slope": Derivative(0, doses)}
    with pytest.warns(DataWarning, match="The data contradict monotonic_cst"):
        result = debias(NPIV(monotonic_cst={0: 1}), targets, Z, T, Y, random_state=0)
    assert np.diff(result["curve"].estimate[np.argsort(doses)]).min() == 0
    assert result["slope"].estimate.min() == 0 < result["slope"].estimate.max()
