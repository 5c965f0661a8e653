import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import (
    AverageDerivative,
    Coefficient,
    Conditional,
    Contrast,
    Derivative,
    DoseResponse,
    debias,
)
from tests.benchmarks import inference_designs
from tests.plugins.inference.support import LINEAR_NPIV, SPLINE_NPIV
from tests.support import draw_confounded


@pytest.mark.parametrize("curve", [np.log, np.sqrt])
def test_default_step_has_negligible_bias_at_the_boundary_of_the_support(curve):
    x = np.random.default_rng(0).lognormal(0, 0.8, 3000)
    truth = np.mean((curve(x * 1.00001) - curve(x)) / (x * 0.00001))

    class OracleEstimator:
        def fit(self, *data):
            return self

        def predict(self, T):
            return curve(T[:, 0])

    result = debias(OracleEstimator(), AverageDerivative(0), x, x, curve(x))
    assert result.estimate == pytest.approx(truth, abs=0.25 * result.std_error)
    assert f"{result.steps[result.names[0]]:.3g}" in str(result)


def test_derivative_is_the_slope_of_the_dose_response():
    Z, T, Y = draw_confounded(1000, curve=np.sin)
    targets = {"slope": Derivative(0, [0.5], step=0.25), "curve": DoseResponse(0, [0.25, 0.75])}
    result = debias(None, targets, Z, T, Y, random_state=0)
    assert result["slope"].estimate == pytest.approx(2 * np.diff(result["curve"].estimate))
    linear = debias(LINEAR_NPIV, [Derivative(0, [-9, 0, 9]), Coefficient(0)], Z, T, Y)
    assert_allclose(linear.estimate, linear.estimate[-1])


def test_labelled_and_custom_targets_match_the_numeric_ones():
    data, _ = inference_designs.draw_binary(0, n=600)
    Z, T, Y = data["Z"], data["T"], data["Y"]
    frame = pd.DataFrame({"taken": np.where(T[:, 0], "yes", "no"), "x": T[:, 1], "w": T[:, 2]})

    def custom_contrast(function, X):
        return function(X.with_column("taken", "yes")) - function(X.with_column("taken", "no"))

    named = debias(
        SPLINE_NPIV, [Contrast("taken", "no", "yes"), custom_contrast], Z, frame, Y, random_state=0
    )
    plain = debias(SPLINE_NPIV, [Contrast(0, 0, 1), AverageDerivative(0)], Z, T, Y, random_state=0)
    np.testing.assert_allclose([*named.estimate, *plain.estimate], plain.estimate[0])


@pytest.mark.parametrize(
    ("target", "row_count", "message"),
    [
        (DoseResponse(0, np.linspace(0, 1, 10**6)), 200, "1,000,000 targets.* is 2,000"),
        (Conditional(Derivative(0, range(50)), 1, range(50)), 200, "2,500 targets"),
        ([DoseResponse(0, range(600))] * 2, 100_000, "1,200 targets.* is 1,000"),
    ],
)
def test_too_many_targets_are_refused_before_allocation(target, row_count, message):
    with pytest.raises(ValueError, match=message):
        debias(LINEAR_NPIV, target, *draw_confounded(row_count))
