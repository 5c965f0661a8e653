import numpy as np
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from nnpiv_core import EnsembleIVL2, IVRegressor, compare_backends, simulate
from nnpiv_core.data.problem import one_stage_problem
from nnpiv_plugins.common.fixed_critic import FixedCritic
from tests.support import draw_confounded, make_short_run

DATA = draw_confounded(400, curve=np.abs)
FAST_OPTIONS = {"n_folds": 2, "random_state": 0}


def test_every_default_backend_gets_a_row_in_order_of_payoff():
    comparison = compare_backends("ensemble_iv_l2", *DATA, **FAST_OPTIONS)
    assert {"lightgbm", "random_forest"} <= comparison.payoff.keys()
    assert list(comparison.payoff.values()) == sorted(comparison.payoff.values())
    assert comparison.gap_std_error[comparison.best] == 0
    assert [row[:3] for row in comparison.summary().rows] == [
        (name, comparison.payoff[name], comparison.std_error[name]) for name in comparison.payoff
    ]
    assert comparison.fit_seconds.keys() == comparison.payoff.keys()
    assert "<td" in comparison._repr_html_()


def test_candidate_with_a_constant_adversary_has_a_higher_payoff():
    data = simulate.single("abs").data
    constant, default = (
        compare_backends(
            EnsembleIVL2(adversary, center="linear"), *data, backends="lightgbm", **FAST_OPTIONS
        )
        for adversary in (DummyRegressor(), "auto")
    )
    assert (
        constant.payoff["lightgbm"]
        > default.payoff["lightgbm"] + 4 * constant.std_error["lightgbm"]
    )


def test_explicit_oracles_are_not_replaced():
    comparison = compare_backends(
        EnsembleIVL2("lightgbm", LinearRegression()), *DATA, **FAST_OPTIONS
    )
    assert len(set(comparison.payoff.values())) == 1


def test_adapter_and_nested_estimator_match_the_one_stage_payoff():
    Z, T, Y = DATA
    options = {"backends": ["lightgbm"], **FAST_OPTIONS}
    direct = compare_backends(EnsembleIVL2(), Z, T, Y, **options)
    adapted = compare_backends(
        IVRegressor(EnsembleIVL2(), 2, 0, 1), np.hstack([Z, T]), Y, **options
    )
    assert adapted.payoff == direct.payoff
    nested = compare_backends(
        make_short_run("ensemble2_iv_l2", center="linear"),
        T,
        T,
        Z,
        Z,
        Y,
        W=np.zeros(400),
        **options,
    )
    assert (
        abs(nested.payoff["lightgbm"] - direct.payoff["lightgbm"])
        < 2 * direct.std_error["lightgbm"]
    )


def test_std_error_matches_the_sampling_standard_deviation():
    rng, payoffs, errors = np.random.default_rng(0), [], []
    for z, noise in rng.normal(size=(200, 2, 500)):
        critic = FixedCritic(one_stage_problem(z, z, noise).game)
        row_payoffs = critic.compute_row_payoffs({"g": 0.4 * z})
        payoffs.append(row_payoffs.mean())
        errors.append(critic.compute_std_error(row_payoffs))
    assert np.mean(errors) == pytest.approx(np.std(payoffs), rel=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backends": ["lightgmb"]}, "Did you mean 'lightgbm'"),
        ({"backends": []}, "backends is empty"),
        ({"n_folds": 1}, "n_folds.*at least 2"),
        ({"n_fold": 3}, "Did you mean 'n_folds'"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare_backends("ensemble_iv_l2", *DATA, **options)
