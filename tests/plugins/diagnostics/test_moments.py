import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from nnpiv_core import EnsembleIVL2, moment_test
from tests.benchmarks.moment_test import DESIGNS, compute_rejection_rate
from tests.support import draw_confounded, get_fit_arguments, make_short_run, parametrize_built_in

LINEAR_ENSEMBLE = EnsembleIVL2(LinearRegression(), LinearRegression(), center="linear")


def test_type_i_error_rate_is_low():
    assert (
        compute_rejection_rate("ensemble_iv_l2", DESIGNS["linear, unequal variances"], 500, 40)
        <= 0.1
    )


def test_invalid_instrument_is_detected_with_high_power():
    assert (
        compute_rejection_rate("ensemble_iv_l2", DESIGNS["invalid instrument, 0.3"], 2000, 10)
        >= 0.8
    )


def test_linear_fit_is_rejected_only_if_the_truth_is_nonlinear():
    assert (
        moment_test(LINEAR_ENSEMBLE, *draw_confounded(1000, curve=np.abs), random_state=0).p_value
        < 1e-6
    )
    assert moment_test(LINEAR_ENSEMBLE, *draw_confounded(1000), random_state=0).p_value > 0.05


def test_nested_test_identifies_the_violated_moment():
    Z, T, Y = draw_confounded(1000)
    first_subset, A = np.arange(1000) % 2, T[:, 0]  # g lacks a covariate that affects Y.
    B = A + np.random.default_rng(1).normal(size=1000)
    outcome = np.where(first_subset, Y, np.nan)
    result = moment_test(
        "ensemble2_iv_l2", A, B, Z, Z, outcome, None, True, first_subset, random_state=0
    )
    failing = {row.instruments for row in result.statistics if row.p_value < 1e-6}
    assert failing == {"D"}
    assert f"p = {result.p_value:.3g}" in str(result)


def test_zero_weight_rows_are_ignored_in_frames_with_rare_levels():
    Z, T, Y = draw_confounded()
    category = ["rare"] + ["common"] * 199
    frames = [pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "category": category}) for X in (Z, T)]
    kept = np.arange(200) < 150
    weighted = moment_test(
        LINEAR_ENSEMBLE, *frames, np.where(kept, Y, np.nan), kept, random_state=0
    )
    assert weighted == moment_test(
        LINEAR_ENSEMBLE, *(data[kept] for data in (*frames, Y)), random_state=0
    )


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_every_estimator_can_be_tested(name):
    Z, T, Y = draw_confounded(400)
    estimator = make_short_run(name)
    data = get_fit_arguments(estimator, Z, T[:, 0], Y + 5 * Z[:, 1])  # g lacks a relevant input.
    assert moment_test(estimator, *data, n_folds=2, random_state=0).p_value < 1e-6


def test_constant_outcome_has_a_p_value_of_one():
    Z, T, _ = draw_confounded()
    assert moment_test("ensemble_iv_l2", Z, T, np.full(200, 0.1)).p_value == 1
