"""These tests need the package to be installed: they look it up by name."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from nnpiv_core import (
    CosineGMM,
    IVRegressor,
    Shift,
    compare_backends,
    debias,
    make_estimator,
    simulate,
)
from nnpiv_core.conformance import check_backend, check_estimator

SAMPLE = simulate.single("abs")
BEST_LINEAR_MSE = SAMPLE.g_test.var()  # The truth is symmetric, so the best line is constant.


def test_backend_conforms():
    check_backend("cosine").require()


def test_estimator_conforms():
    check_estimator("cosine_gmm").require()


@pytest.mark.parametrize("name", ["ensemble_iv", "ensemble_iv_star", "ensemble_iv_l2"])
def test_one_stage_ensembles_recover_the_function(name):
    model = make_estimator(name, backend="cosine", random_state=0).fit(*SAMPLE.data)
    assert SAMPLE.mse(model) < BEST_LINEAR_MSE / 2


@pytest.mark.parametrize("name", ["ensemble2_iv", "ensemble2_iv_l2"])
def test_nested_ensembles_recover_the_function(name):
    Z, T, Y = SAMPLE.data
    model = make_estimator(name, backend="cosine", random_state=0).fit(T, T, Z, Z, Y)
    assert SAMPLE.mse(model) < BEST_LINEAR_MSE / 2


def test_gradient_players_recover_the_function():
    model = make_estimator("cosine_gmm", random_state=0).fit(*SAMPLE.data)
    assert SAMPLE.mse(model) < BEST_LINEAR_MSE / 2


def test_search_sets_the_backends_parameters():
    model = IVRegressor(make_estimator("ensemble_iv_l2", backend="cosine"), 1, 0, random_state=0)
    search = GridSearchCV(model, {"estimator__learner__n_terms": [1, 4]})
    search.fit(np.hstack([SAMPLE.Z, SAMPLE.T]), SAMPLE.Y)
    assert search.best_params_ == {"estimator__learner__n_terms": 4}


def test_payoff_is_comparable_to_the_default_backend():
    comparison = compare_backends(
        "ensemble_iv_l2", *SAMPLE.data, backends=["cosine", "lightgbm"], random_state=0
    )
    assert (
        comparison.payoff["cosine"] - comparison.payoff["lightgbm"]
        < 2 * comparison.std_error["cosine"]
    )


def test_target_and_the_estimator_give_an_interval_for_a_known_effect():
    instrument, confounder = np.random.default_rng(0).normal(size=(2, 4000))
    dose = 1 + instrument + confounder / 2
    outcome = dose**2 / 2 + confounder
    result = debias(CosineGMM(), Shift(0, 0.5), instrument, dose, outcome, random_state=0)
    low, high = result.conf_int()
    assert low < 0.5 * 1 + 0.5**2 / 2 < high < low + 0.2
