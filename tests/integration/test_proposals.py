"""What every estimator gains from the control function, and what it must not lose."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from nnpiv_core import (
    AverageDerivative,
    EnsembleIVL2,
    debias,
    make_estimator,
    make_oracle,
    simulate,
)
from nnpiv_plugins.common.proposals.control_function import ControlFunction
from tests.benchmarks import hard_curves

ONE_STAGE = "npiv", "ensemble_iv_l2", "ensemble_iv", "agmm"


def fit_quickly(name, *data):
    options = {"n_epochs": 9} if name.startswith("agmm") else {}
    return make_estimator(name, random_state=0, **options).fit(*data)


@pytest.mark.parametrize("name", ONE_STAGE)
def test_valid_control_function_gets_the_weight_and_is_reported(name):
    sample = hard_curves.UNIVARIATE["wave"](seed=20)
    model = fit_quickly(name, *sample.data)
    assert sample.mse(model) < 0.01  # The moment conditions alone give about 0.05.
    assert model.proposal_weights_["g: control function"] == pytest.approx(1, abs=0.2)
    assert "passes a test of independence" in " ".join(str(model.summary()).split())


@pytest.mark.parametrize("name", ONE_STAGE[:2])
@pytest.mark.parametrize("transform", [np.tanh, lambda index: index.clip(0)])
def test_invalid_control_function_invents_no_curve(name, transform):
    def draw(n, rng=np.random.default_rng(0)):  # noqa: B008
        z, u, e = rng.normal(size=(3, n))
        t = transform(z + u)
        return z[:, None], t[:, None], 2 * t, u + 0.4 * e

    sample = simulate.OneStageSample.drawn(draw, 2000)
    assert sample.mse(fit_quickly(name, *sample.data)) < 0.003  # At weight 1 it is 0.008.


@pytest.mark.parametrize("name", ["nested_npiv", "ensemble2_iv_l2", "agmm2_l2"])
def test_nested_estimators_recover_a_jump(name):
    sample = hard_curves.NESTED_DESIGNS["jump"](n=1500, seed=20)
    assert sample.mse(fit_quickly(name, *sample.data)) < 0.15 * sample.h_test.var()


def test_game_recovers_an_interaction_from_a_linear_center():
    sample = hard_curves.INTERACTING["responders"](n=2000, seed=20)
    function = EnsembleIVL2(center="linear", random_state=0).fit(*sample.data).functions_["g"]
    assert sample.mse(function) < 0.1 * sample.mse(replace(function, unit=0.0))


def test_trees_locate_a_jump_as_an_oracle_and_as_an_instance():
    sample = hard_curves.UNIVARIATE["jump"](seed=20)
    forest = make_oracle("random_forest", "regression", n_estimators=10)
    errors = [
        sample.mse(EnsembleIVL2(learner=learner, random_state=0).fit(*sample.data))
        for learner in (forest, HistGradientBoostingRegressor(max_depth=2, max_iter=40))
    ]
    assert max(errors) < 0.015


@pytest.mark.parametrize("name", ONE_STAGE[:2])
def test_intervals_never_fit_a_control_function(name, monkeypatch):
    sample = hard_curves.UNIVARIATE["scaled"](n=600)
    options = {"n_folds": 2, "random_state": 0}
    expected = debias(name, AverageDerivative(0), *sample.data, **options).conf_int()
    monkeypatch.delattr(ControlFunction, "from_first_stage")
    assert debias(name, AverageDerivative(0), *sample.data, **options).conf_int() == expected
