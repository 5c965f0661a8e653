"""Each key in `params` takes effect, or is refused by name."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnpiv_core import NPIV, EnsembleIVL2, make_oracle
from tests.support import draw_confounded

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3))
TARGET = 4 * (X > -0.3).all(axis=1) + np.sin(2 * X[:, 2]) + 0.3 * RNG.normal(size=1500)
TARGET -= TARGET.mean()


def fit_values(backend, **params):
    pytest.importorskip(backend)
    every_tree = {"smooth": False, "split_penalty": 0, "n_estimators": 10}
    oracle = make_oracle(backend, "regression", **every_tree | params)
    predictor, values = oracle.bind(X, None)(TARGET, 0)
    assert_allclose(pickle.loads(pickle.dumps(predictor)).predict(X), values, atol=1e-5)
    return values


@pytest.mark.parametrize(
    ("backend", "params", "same"),
    [
        ("lightgbm", {"eta": 0.1}, {"learning_rate": 0.1}),
        ("lightgbm", {"min_child_samples": 200}, {"min_samples_leaf": 200}),
        ("lightgbm", {"max_depth": 2}, {"max_depth": 2}),
        ("lightgbm", {"n_estimators": 2}, {"n_estimators": 2}),
        ("lightgbm", {"max_leaves": 4}, {"params": {"num_leaves": 4}}),
        ("lightgbm", {"num_leaves": 32}, {"max_depth": 5}),
        ("lightgbm", {"min_split_gain": 40}, {"params": {"min_gain_to_split": 40}}),
        ("lightgbm", {"subsample": 0.5}, {"params": {"bagging_fraction": 0.5, "bagging_freq": 1}}),
        ("lightgbm", {"loss": "huber"}, {"params": {"objective": "huber"}}),
        ("lightgbm", {"max_bins": 4}, {"params": {"max_bin": 4}}),
        ("xgboost", {"eta": 0.1}, {"learning_rate": 0.1}),
        ("xgboost", {"lambda": 500}, {"params": {"reg_lambda": 500}}),
        ("xgboost", {"max_depth": 2}, {"max_depth": 2}),
        ("xgboost", {"max_bin": 4}, None),
        ("xgboost", {"monotone_constraints": [-1, 0, 0]}, None),
        ("xgboost", {"interaction_constraints": [[0], [1], [2]]}, None),
        ("xgboost", {"tree_method": "exact"}, None),
        ("xgboost", {"tree_method": "approx", "max_bin": 8}, None),
        ("xgboost", {"num_parallel_tree": 3, "subsample": 0.5}, None),
    ],
)
def test_a_parameter_takes_effect(backend, params, same):
    values = fit_values(backend, params=params)
    assert np.std(values - fit_values(backend)) > 0.01
    if same is not None:
        assert_array_equal(values, fit_values(backend, **same))


@pytest.mark.parametrize(
    ("backend", "role", "params", "message"),
    [
        ("lightgbm", "regression", {"lamda_l2": 1}, "'lamda_l2'. Did you mean 'lambda_l2'"),
        ("lightgbm", "regression", {"boosting": "rf"}, "boosting in params: 'rf'"),
        ("lightgbm", "regression", {"reg_sqrt": True}, "'reg_sqrt'"),
        ("lightgbm", "regression", {"eta": 1, "learning_rate": 1}, "'learning_rate' twice"),
        ("lightgbm", "regression", {"interaction_constraints": [[3]]}, "past the 3"),
        ("lightgbm", "classification", {"eta": 0.1}, "'eta'"),
        ("xgboost", "regression", {"objective": "reg:logistic"}, "objective in params"),
        ("xgboost", "classification", {"base_score": 3}, "'base_score'"),
    ],
)
def test_an_unusable_parameter_is_rejected(backend, role, params, message):
    pytest.importorskip(backend)
    with pytest.raises(ValueError, match=message):
        make_oracle(backend, role, params=params).bind(X, *[None] * (role == "regression"))


def test_a_constraint_counts_the_columns_as_they_were_given():
    Z, T, Y = draw_confounded(600)
    learner = make_oracle("lightgbm", "regression", params={"monotone_constraints": [0, 1, 0]})
    T = np.c_[np.ones(600), T]
    model = EnsembleIVL2(learner=learner, center="mean", random_state=0).fit(Z, T, Y)
    assert np.min(model.predict(T + np.array([0, 0.3, 0])) - model.predict(T)) >= 0


@pytest.mark.parametrize("params", [{"monotone_constraints": [1, 0]}, {"eta": 0.1}])
def test_npiv_refuses_what_its_single_trees_cannot_use(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        NPIV([make_oracle("lightgbm", "regression", params=params)]).fit(*draw_confounded())


@pytest.mark.parametrize("depth", [-1, 0])
@pytest.mark.parametrize("backend", ["lightgbm", "xgboost"])
def test_nonpositive_max_depth_is_unlimited(backend, depth):
    leaf_limit = {"num_leaves": 31} if backend == "lightgbm" else {}
    expected = fit_values(backend, max_depth=100, params=leaf_limit)
    assert np.std(expected - fit_values(backend)) > 0.01
    assert_array_equal(fit_values(backend, max_depth=depth), expected)
    assert_array_equal(fit_values(backend, params={"max_depth": depth}), expected)
    labels, weights = (TARGET > 0).astype(float), np.ones(len(X))
    unlimited, deep = (
        make_oracle(backend, "classification", **params).bind(X)(labels, weights, 0).fitted
        for params in ({"max_depth": depth}, {"max_depth": 100, "params": leaf_limit})
    )
    assert_array_equal(unlimited, deep)
