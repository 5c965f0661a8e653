"""The kit must pass valid oracles, and fail each invalid one on the expected checks only."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from nnpiv_core import Response
from nnpiv_core.conformance import check_backend, check_oracle
from tests.support import parametrize_built_in

ROLES = ["regression", "classification"]


@dataclass
class LinearPredictor:
    slopes: np.ndarray
    role: str

    def predict(self, X):
        values = X @ self.slopes
        return values if self.role == "regression" else (values > 0).astype(float)


class ValidOracle:
    """Least squares on a random half of the rows. Each subclass violates one requirement."""

    def __init__(self, role):
        self.role = role

    def respond(self, X, target, weights, seed):
        sqrt_weights = np.sqrt(self.get_weights(weights)) * (self.draw_uniform(seed, len(X)) < 0.5)
        slopes = np.linalg.lstsq(
            sqrt_weights[:, None] * X, sqrt_weights * (target - target.mean())
        )[0]
        return self.make_response(LinearPredictor(slopes, self.role), X)

    def get_weights(self, weights):
        return 1.0 if weights is None else weights

    def draw_uniform(self, seed, n):
        return np.random.default_rng(seed).random(n)

    def make_response(self, predictor, X):
        return Response(predictor, predictor.predict(X))


class IgnoresWeights(ValidOracle):
    def get_weights(self, weights):
        return 1.0


class IgnoresSeed(ValidOracle):
    def draw_uniform(self, seed, n):
        return np.random.default_rng().random(n)


class SeedsTheGlobalGenerator(ValidOracle):
    def draw_uniform(self, seed, n):
        np.random.seed(seed)  # noqa: NPY002
        return np.random.random(n)  # noqa: NPY002


class ChangesItsInput(ValidOracle):
    def make_response(self, predictor, X):
        X[:] = X.round(6)
        return super().make_response(predictor, X)


class ReusesItsPredictor(ValidOracle):
    def make_response(self, predictor, X):
        cached = vars(self).setdefault("predictor", predictor)
        cached.slopes = predictor.slopes
        return super().make_response(cached, X)


class MisreportsItsFit(ValidOracle):
    def make_response(self, predictor, X):
        return Response(predictor, np.r_[predictor.predict(X)[:-20], np.zeros(20)])


class CannotBePickled(ValidOracle):
    def make_response(self, predictor, X):
        predictor.hook = lambda: None
        return super().make_response(predictor, X)


@dataclass
class AsRegression:
    inner: ValidOracle

    def bind(self, X, weights):
        return lambda target, seed: self.inner.respond(X, target, weights, seed)


@dataclass
class AsClassification:
    inner: ValidOracle

    def bind(self, X):
        return lambda labels, weights, seed: self.inner.respond(X, labels, weights, seed)


def check_oracle_class(oracle_class, role):
    return check_oracle(
        (AsRegression if role == "regression" else AsClassification)(oracle_class(role)), role
    )


@pytest.mark.parametrize("name", parametrize_built_in("backend"))
def test_every_built_in_backend_conforms(name):
    result = check_backend(name)
    assert result.outcomes
    assert result.failures == {}


@pytest.mark.parametrize("role", ROLES)
def test_oracle_that_draws_from_its_seed_passes(role):
    assert check_oracle_class(ValidOracle, role).failures == {}


@pytest.mark.parametrize(
    ("estimator", "role"),
    [
        (LinearRegression(), "regression"),
        (LogisticRegression(), "classification"),
        (RandomForestRegressor(5, max_depth=2), "regression"),
        (RandomForestClassifier(5, max_depth=2), "classification"),
    ],
)
def test_deterministic_and_unseeded_scikit_learn_estimators_pass(estimator, role):
    assert check_oracle(estimator, role).failures == {}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    ("oracle_class", "failed_checks"),
    [
        (IgnoresWeights, {"honours_weights"}),
        (IgnoresSeed, {"draws_randomness_from_the_seed", "answers_each_call_afresh"}),
        (SeedsTheGlobalGenerator, {"draws_randomness_from_the_seed"}),
        (ChangesItsInput, {"leaves_its_inputs_unchanged"}),
        (ReusesItsPredictor, {"answers_each_call_afresh"}),
        (MisreportsItsFit, {"fitted_values_match_the_predictor"}),
        (CannotBePickled, {"pickles"}),
    ],
)
def test_invalid_oracle_fails_only_the_expected_checks(oracle_class, failed_checks, role):
    assert set(check_oracle_class(oracle_class, role).failures) == failed_checks


@pytest.mark.parametrize(
    ("tree", "role"),
    list(zip([DecisionTreeRegressor(), DecisionTreeClassifier()], ROLES, strict=True)),
)
def test_oracle_that_memorises_its_rows_fails(tree, role):
    assert "100% of pure noise" in check_oracle(tree, role).failures["does_not_memorise_its_rows"]


def test_classifier_that_returns_scores_fails():
    result = check_oracle(AsClassification(ValidOracle("regression")), "classification")
    assert "other than 0 and 1" in result.failures["returns_a_value_for_each_row"]


def test_exception_is_reported_and_remaining_checks_run():
    result = check_oracle(AsRegression(None), "regression")
    assert len(result.failures) == len(result.outcomes)
    assert result.failures["pickles"].startswith("AttributeError")


def test_require_raises_with_the_table():
    result = check_oracle_class(IgnoresWeights, "regression")
    assert not result
    with pytest.raises(AssertionError, match=r"honours_weights +FAILED"):
        result.require()


def test_backend_parameters_are_passed_to_its_oracles():
    result = check_backend(
        "random_forest",
        n_estimators=2,
        max_depth=None,
        min_samples_leaf=1,
        min_impurity_decrease=0.0,
    )
    assert "regression: does_not_memorise_its_rows" in result.failures
