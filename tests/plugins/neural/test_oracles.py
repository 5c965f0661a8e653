"""The network oracles, alone and in the ensemble estimators."""

import numpy as np
import pytest
import torch

from nnpiv_core import make_estimator, make_oracle, simulate
from tests.support import draw_confounded

X = np.random.default_rng(0).normal(size=(600, 2)) * [100, 0.01] + [2000, 0]
SIGNAL = (X[:, 0] - 2000) / 100
IS_EVEN = np.arange(600) % 2 == 0


def test_regression_fits_a_curve_in_any_units_and_depends_only_on_its_seed():
    respond = make_oracle("torch", "regression").bind(X, None)
    predictor, fitted = respond(np.abs(SIGNAL), 1)
    assert np.mean((fitted - np.abs(SIGNAL)) ** 2) < 0.02
    assert not np.array_equal(respond(np.abs(SIGNAL), 2).fitted, fitted)
    np.testing.assert_array_equal(respond(np.abs(SIGNAL), 1).fitted, fitted)
    np.testing.assert_array_equal(predictor.predict(X), fitted)


def test_regression_with_a_linear_module_is_weighted_least_squares():
    weights, target = np.where(IS_EVEN, 1.8, 0.2), np.where(IS_EVEN, SIGNAL, -SIGNAL)
    oracle = make_oracle(
        "torch", "regression", module=torch.nn.Linear(2, 1), n_steps=150, weight_decay=0, bs=600
    )
    design, sqrt_weights = np.c_[np.ones(600), X], np.sqrt(weights)
    expected = design @ np.linalg.lstsq(design * sqrt_weights[:, None], target * sqrt_weights)[0]
    np.testing.assert_allclose(oracle.bind(X, weights)(target, 0).fitted, expected, atol=1e-3)


def test_classification_predicts_the_labels_with_larger_weights():
    outer = np.abs(SIGNAL) > 0.7
    respond = make_oracle("torch", "classification").bind(X)
    predictor, fitted = respond((outer == IS_EVEN).astype(float), np.where(IS_EVEN, 1.8, 0.2), 0)
    assert np.mean(fitted == outer) > 0.9
    np.testing.assert_array_equal(predictor.predict(X), fitted)


@pytest.mark.parametrize(
    ("name", "n_iter"), [("ensemble_iv", 30), ("ensemble_iv_star", 15), ("ensemble_iv_l2", 10)]
)
def test_one_stage_ensembles_outperform_regression_and_linear_iv(name, n_iter):
    sample = simulate.single("abs", n=1000, seed=200)  # Their MSEs are 0.27 and 0.16.
    model = make_estimator(name, backend="torch", n_iter=n_iter, random_state=0)
    assert sample.mse(model.fit(*sample.data)) < 0.12


@pytest.mark.parametrize("name", ["ensemble2_iv", "ensemble2_iv_l2"])
def test_nested_ensembles_explain_most_of_h(name):
    sample = simulate.nested("sigmoid", n=1000, d=1, seed=200)
    model = make_estimator(name, backend="torch", n_iter=20, n_burn_in=0, random_state=0)
    assert sample.mse(model.fit(*sample.data)) < 0.3 * sample.h_test.var()


def test_parameters_without_reset_method_are_restored_between_calls():
    _, T, Y = draw_confounded()
    module = torch.nn.Sequential(torch.nn.Linear(2, 1))
    module.register_parameter("shift", torch.nn.Parameter(torch.zeros(1)))
    module.register_forward_hook(lambda layer, _, output: output + layer.shift)
    respond = make_oracle("torch", "regression", module=module).bind(T, None)
    np.testing.assert_array_equal(respond(Y + 3, 0).fitted, respond(Y + 3, 0).fitted)
