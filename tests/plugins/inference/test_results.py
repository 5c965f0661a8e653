import pickle

import numpy as np
import pandas as pd
import pytest

from nnpiv_core import Coefficient, DoseResponse, Inference, Mean, debias, simulate
from tests.plugins.inference.support import LINEAR_ENSEMBLE, LINEAR_NPIV, SPLINE_NPIV
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded

Z, T, Y = draw_confounded(500)
COEFFICIENTS = debias(LINEAR_NPIV, {"t": Coefficient(0), "x": Coefficient(1)}, Z, T, Y)


def test_result_with_a_lambda_target_pickles():
    targets = {"own": lambda g, X: g(X), "curve": DoseResponse(0, [0, 1])}
    result = debias(LINEAR_ENSEMBLE, targets, *draw_confounded(), random_state=0)
    assert result.names == ("own", "curve: column 0 = 0", "curve: column 0 = 1")
    assert str(pickle.loads(pickle.dumps(result))) == str(result)


def test_results_of_separate_calls_subtract_with_the_paired_error():
    Z, T, Y = draw_confounded(2000)
    other = Y + 0.1 * np.random.default_rng(1).normal(size=2000)
    first, second, difference = (
        debias(LINEAR_ENSEMBLE, Mean(), Z, T, y, random_state=0) for y in (Y, other, Y - other)
    )
    assert (first - second).std_error == pytest.approx(difference.std_error, rel=0.02)
    with pytest.raises(ValueError, match="same rows"):
        first - debias(LINEAR_ENSEMBLE, Mean(), *draw_confounded(2000, seed=1))


def test_simultaneous_bands_lie_between_pointwise_and_bonferroni():
    sample = simulate.single("sin", n=1000)
    result = debias(
        SPLINE_NPIV, DoseResponse(0, np.linspace(-2, 2, 9)), *sample.data, random_state=0
    )
    pointwise, bonferroni = result.conf_int()[1], result.conf_int(1 - 0.05 / 9)[1]
    simultaneous = result.conf_int(simultaneous=True)[1]
    assert (pointwise < simultaneous).all()
    assert (simultaneous < bonferroni).all()


def test_to_frame_contains_the_statistics():
    expected = np.transpose(
        [
            COEFFICIENTS.estimate,
            COEFFICIENTS.std_error,
            *COEFFICIENTS.conf_int(0.9),
            COEFFICIENTS.p_value,
        ]
    )
    frame = COEFFICIENTS.to_frame(0.9)
    assert list(frame) == ["estimate", "std_error", "low", "high", "p_value"]
    np.testing.assert_array_equal(frame.loc[["t", "x"]], expected)
    np.testing.assert_allclose(COEFFICIENTS["x"].to_frame(0.9), expected[1:])


def test_rename_takes_names_a_list_or_a_dict():
    assert (
        COEFFICIENTS.rename("a", "b").names == COEFFICIENTS.rename(["a", "b"]).names == ("a", "b")
    )
    assert COEFFICIENTS.rename({"x": "b"})["b"].estimate == COEFFICIENTS["x"].estimate
    with pytest.raises(KeyError, match="Unknown target 'y'"):
        COEFFICIENTS.rename({"y": "b"})
    with pytest.raises(ValueError, match="2 different"):
        COEFFICIENTS.rename("a", "a")


def test_scaling_a_result_equals_scaling_the_outcome():
    expected = debias(LINEAR_NPIV, Coefficient(0), Z, T, -100 * Y).to_frame()
    for scaled in (
        -100 * COEFFICIENTS["t"],
        np.float64(100) * -COEFFICIENTS["t"],
        COEFFICIENTS["t"] / -0.01,
    ):
        np.testing.assert_allclose(scaled.to_frame(), expected)


def test_ratio_of_reduced_forms_has_the_std_error_of_2sls():
    outcome, first_stage = (debias(LINEAR_NPIV, Coefficient(0), Z, Z, y) for y in (Y, T[:, 0]))
    ratio = outcome / first_stage
    assert (ratio.estimate, ratio.std_error) == pytest.approx(
        (COEFFICIENTS.estimate[0], COEFFICIENTS.std_error[0])
    )
    product = COEFFICIENTS["t"] * first_stage
    assert (product.estimate, product.std_error) == pytest.approx(
        (outcome.estimate, outcome.std_error)
    )


def test_adding_a_number_shifts_the_estimate_and_the_set():
    slope = COEFFICIENTS["t"]
    low, high = slope.conf_int()
    assert (slope - 1).conf_int() == pytest.approx((low - 1, high - 1))
    assert (1 - slope).conf_int() == pytest.approx((1 - high, 1 - low))
    assert (slope - low).p_value == pytest.approx(0.05)
    np.testing.assert_allclose(
        (np.array([1, 2]) + COEFFICIENTS).estimate, COEFFICIENTS.estimate + np.array([1, 2])
    )


@IGNORE_WEAK_INSTRUMENTS
def test_summary_explains_a_set_longer_than_the_wald_interval():
    rng = np.random.default_rng(0)
    z, u = rng.normal(size=(2, 500))
    note = "longer than the standard error suggests"
    assert note in debias(LINEAR_NPIV, Coefficient(0), z, 0.13 * z + u, u).summary().notes[1]
    assert note not in " ".join(COEFFICIENTS.summary().notes)


def test_keyed_operands_are_matched_by_target_name():
    for factors in {"x": 1, "t": 100}, pd.Series({"x": 1, "t": 100}), pd.Series([100, 1]):
        np.testing.assert_allclose(
            (COEFFICIENTS * factors).estimate, COEFFICIENTS.estimate * [100, 1]
        )


def test_reflected_subtraction_renames_and_a_bool_is_not_an_index():
    assert (1 - COEFFICIENTS).names == ("(1) - (t)", "(1) - (x)")
    with pytest.raises(KeyError, match="Unknown target True"):
        COEFFICIENTS[True]


def estimate_ratio_terms(denominator_slope):
    """Two correlated slopes of 1 and `denominator_slope`, with standard errors of about 0.03."""
    z, u, e = np.random.default_rng(1).normal(size=(3, 1000))
    outcomes = z + 0.6 * u + 0.8 * e, denominator_slope * z + u
    return Inference.join([debias(LINEAR_NPIV, Coefficient(0), z, z, y) for y in outcomes])


@pytest.mark.parametrize(("denominator_slope", "interval_count"), [(0, 2), (0.15, 1), (-1, 1)])
def test_ratio_has_fiellers_set(denominator_slope, interval_count):
    terms = estimate_ratio_terms(denominator_slope)
    ratio = terms[0] / terms[1]
    form = np.outer(terms.estimate, terms.estimate) - 1.9623**2 * terms.covariance
    expected = np.sort(np.roots([form[1, 1], -2 * form[0, 1], form[0, 0]]))
    bounds = np.ravel(ratio.conf_set())
    assert len(bounds) == 2 * interval_count
    np.testing.assert_allclose(bounds[np.isfinite(bounds)], expected, rtol=0.03)
    assert (ratio - bounds[1]).p_value == pytest.approx(0.05)
    assert ("denominator may be zero" in " ".join(ratio.summary().notes)) == (interval_count == 2)


def test_equivalent_ratios_have_the_same_set():
    a, b = terms = estimate_ratio_terms(0.15)
    for ratio in (
        100 * a / b / 100,
        1 - (b - a) / b,
        1 / (b / a),
        a * (1 / b),
        (a / b + a / b) / 2,
        (a / (a + b)) / (b / (a + b)),
        (terms / b)[0],
        Inference.join([b, a / b])[1],
    ):
        assert ratio.conf_int() == pytest.approx((a / b).conf_int())


@IGNORE_WEAK_INSTRUMENTS
def test_summary_shows_both_rays():
    z, u, e = np.random.default_rng(0).normal(size=(3, 500))
    result = debias(LINEAR_NPIV, Coefficient(0), z, u, z + u + e)
    (_, left_end), (right_start, _) = result.conf_set()
    first, second = str(result).splitlines()[4:6]
    assert first.split()[-3:-1] == ["-inf", f"{left_end:.4g}"]
    assert second.split() == ["or", f"{right_start:.4g}", "inf"]
