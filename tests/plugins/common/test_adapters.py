import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_complex_data,
    check_fit2d_1feature,
    check_n_features_in_after_fitting,
    parametrize_with_checks,
)

from nnpiv_core import Ensemble2IVL2, EnsembleIVL2, IVRegressor, NestedIVRegressor, make_estimator
from nnpiv_plugins.sieve.estimators import NPIV
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded, make_short_run

ROLES = {"treatment": "price", "instruments": "cost", "covariates": ["income", "region"]}
INPUTS, INSTRUMENTS = ["price", "income", "region"], ["cost", "income", "region"]


def draw_market_data(n=600, seed=0):
    """A frame and sales, whose slope in price is 1. OLS gives 1.5."""
    Z, T, Y = draw_confounded(n, seed)
    region = np.resize(["east", "north", "west"], n)
    frame = pd.DataFrame({"cost": Z[:, 0], "price": T[:, 0], "income": T[:, 1], "region": region})
    return frame, Y + (region == "west")


FRAME, SALES = draw_market_data()


def make_model(estimator="ensemble_iv_l2", **roles):
    return IVRegressor(estimator, **ROLES | roles, random_state=0)


def compute_price_effect(fitted):
    return np.mean(fitted.predict(FRAME.assign(price=FRAME["price"] + 1)) - fitted.predict(FRAME))


@pytest.fixture(scope="module")
def expected():
    direct = EnsembleIVL2(random_state=0).fit(FRAME[INSTRUMENTS], FRAME[INPUTS], SALES)
    return direct.predict(FRAME[INPUTS])


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.astype({"region": "category"}),
        FRAME.assign(day=pd.Timestamp(0), note=[{}] * len(FRAME), gap=np.nan),
        pl.DataFrame(FRAME.to_dict("list")),
        pl.DataFrame(FRAME.to_dict("list")).cast({"region": pl.Categorical}),
    ],
    ids=["pandas", "categorical", "columns with no role", "polars", "polars categorical"],
)
def test_roles_by_name_equal_the_direct_fit(frame, expected):
    fitted = make_model().fit(frame, SALES)
    assert_array_equal(fitted.predict(frame), expected)
    assert_array_equal(fitted.predict(frame[INPUTS[::-1]]), expected)
    assert fitted.feature_names_in_.tolist() == list(frame.columns)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("data", [FRAME, FRAME.to_numpy()], ids=["frame", "array"])
def test_roles_by_position_equal_the_direct_fit(data, expected):
    fitted = IVRegressor(EnsembleIVL2(random_state=0), 1, [0], np.array([2, -1])).fit(data, SALES)
    for new in (FRAME, FRAME.to_numpy(), FRAME[INPUTS], FRAME[INPUTS].to_numpy()):
        assert_array_equal(fitted.predict(new), expected)


def test_default_estimator_recovers_the_effect():
    assert compute_price_effect(make_model(None).fit(FRAME, SALES)) == pytest.approx(1, abs=0.15)


def test_given_estimator_is_not_modified():
    estimator = EnsembleIVL2()
    fitted = make_model(estimator).fit(FRAME, SALES)
    assert vars(estimator) == vars(EnsembleIVL2())
    assert "price, income, region" in str(fitted.summary())


def test_sample_weight_is_used_by_fit_and_score():
    corrupted, weights = np.r_[SALES[:400], -SALES[400:]], np.arange(len(SALES)) < 400
    weighted, truncated = (
        make_model().fit(FRAME, corrupted, weights),
        make_model().fit(FRAME[:400], SALES[:400]),
    )
    assert_array_equal(weighted.predict(FRAME), truncated.predict(FRAME))
    assert weighted.score(FRAME, corrupted, weights) == pytest.approx(
        truncated.score(FRAME[:400], SALES[:400])
    )


def test_adapter_works_in_a_pipeline():
    incomplete = FRAME.assign(income=FRAME["income"].mask(FRAME.index < 5))
    impute = make_column_transformer(
        (SimpleImputer(), ["income"]), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(impute.set_output(transform="pandas"), make_model())
    assert compute_price_effect(pipeline.fit(incomplete, SALES)) == pytest.approx(1, abs=0.15)
    assert_allclose(cross_val_score(pipeline, incomplete, SALES, cv=3), 0, atol=0.15)


def test_score_is_minus_the_squared_violation():
    fitted = make_model().fit(*draw_market_data(20_000))
    frame, sales = draw_market_data(20_000, seed=1)
    assert fitted.score(frame, sales) == pytest.approx(0, abs=0.01)
    assert fitted.score(frame, sales + frame["cost"]) == pytest.approx(-1, abs=0.08)


def test_score_does_not_depend_on_the_estimators_critic():
    fitted = make_model().fit(FRAME, SALES)
    before = fitted.score(*draw_market_data(seed=1))
    fitted.estimator_.set_params(adversary=LinearRegression(), random_state=5)
    assert fitted.score(*draw_market_data(seed=1)) == before


def test_small_test_fold_may_have_many_levels():
    frame = FRAME.assign(region=(np.arange(len(FRAME)) % 30).astype(str))
    assert abs(make_model().fit(frame, SALES).score(frame[:30], SALES[:30])) < 5


class IgnoresInstruments(EnsembleIVL2):
    def fit(self, Z, T, Y, sample_weight=None):
        return super().fit(T, T, Y, sample_weight)


@pytest.mark.parametrize("seed", range(3))
def test_search_selects_the_causal_fit_and_r2_the_confounded_fit(seed):
    grid = {"estimator": [IgnoresInstruments(), EnsembleIVL2()]}
    default_search, r2_search = (
        GridSearchCV(make_model(), grid, scoring=scoring, cv=3).fit(*draw_market_data(3000, seed))
        for scoring in (None, "r2")
    )
    assert compute_price_effect(default_search) == pytest.approx(1, abs=0.1)
    assert compute_price_effect(r2_search) == pytest.approx(1.5, abs=0.1)


@pytest.mark.parametrize("estimator", ["ensemble_iv_l2", EnsembleIVL2()], ids=["name", "instance"])
def test_search_sets_estimator_and_backend_parameters(estimator):
    grid = {
        "estimator__center": ["mean"],
        "estimator__alpha": [1e4, 0.1],
        "estimator__learner__max_depth": [1],
    }
    search = GridSearchCV(make_model(estimator), grid, cv=2, error_score="raise")
    best = search.fit(FRAME, SALES, sample_weight=1 + FRAME.index % 2).best_estimator_.estimator_
    assert (best.best_alpha_, best.learner.max_depth) == (0.1, 1)


def test_parameters_of_the_default_estimator_can_be_set():
    assert make_model(None).set_params(estimator__verbose=True).estimator.verbose


def test_nested_roles_equal_the_direct_fit():
    first = FRAME.index % 4 > 0
    frame, y = FRAME.assign(w=2.0, first=first), np.where(first, SALES, np.nan)
    A, B, C, D = INPUTS, ["price"], ["cost"], INSTRUMENTS
    direct = Ensemble2IVL2(random_state=0).fit(
        frame[A], frame[B], frame[C], frame[D], y, 2.0, True, first
    )
    fitted = NestedIVRegressor(
        "ensemble2_iv_l2", A, B, C, D, W="w", subset_ind1="first", random_state=0
    ).fit(frame, y)
    h, g = direct.predict(frame[B], frame[A])
    assert_array_equal(fitted.predict(frame[B]), h)
    assert_array_equal(fitted.predict_g(frame[A]), g)
    assert fitted.score(frame.assign(w=-2.0), y) < -10 < -1 < fitted.score(frame, y)


def test_nested_search_avoids_the_overpenalised_fit():
    nested = NestedIVRegressor(Ensemble2IVL2(center="mean"), INPUTS, "price", "cost", INSTRUMENTS)
    search = GridSearchCV(nested, {"estimator__alpha": [1e4, 0.1], "random_state": [0]}, cv=2)
    assert search.fit(FRAME, SALES).best_params_["estimator__alpha"] == 0.1


def test_default_nested_estimator_recovers_the_effect():
    nested = NestedIVRegressor(None, INPUTS, INPUTS, INSTRUMENTS, INSTRUMENTS, random_state=0)
    assert compute_price_effect(nested.fit(FRAME, SALES)) == pytest.approx(1, abs=0.2)


def test_lightgbm_critic_with_a_torch_learner():
    pytest.importorskip("torch")
    Z, T, Y = draw_confounded(1000, curve=lambda t: 2 * np.abs(t))
    mixed = IVRegressor(EnsembleIVL2("lightgbm", "torch", alpha=0.1), 2, 0, 1, random_state=0)
    g_low, g_zero, g_high = mixed.fit(np.hstack([Z, T]), Y).predict([[-1.5, 0], [0, 0], [1.5, 0]])
    assert (g_low + g_high) / 2 - g_zero == pytest.approx(3, abs=1)


def test_predict_forwards_keywords():
    pytest.importorskip("torch")
    fitted = make_model(make_short_run("agmm")).fit(FRAME, SALES)
    final = fitted.estimator_.predict(FRAME[INPUTS], model="final")
    assert_array_equal(fitted.predict(FRAME, model=-1), final)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"treatment": "prise"}, "Did you mean 'price'"),
        ({"treatment": None}, "treatment needs at least one column"),
        ({"instruments": []}, "instruments needs at least one column"),
        ({"instruments": 9}, "Unknown column of X 9"),
        ({"covariates": [1]}, "'price' is in both treatment and covariates"),
        ({"covariates": [False, False, True, True]}, "not as a mask"),
        ({"estimator": "ensemble2_iv"}, "Use NestedIVRegressor"),
        ({"estimator": "ensemble_l2"}, "Did you mean 'ensemble_iv_l2'"),
        ({"estimator": EnsembleIVL2}, "must be an instance"),
        ({"estimator": LinearRegression()}, "must be an instance of an IV estimator"),
    ],
)
def test_invalid_parameters_leave_the_fit_unchanged(params, message, expected):
    fitted = make_model().fit(FRAME, SALES).set_params(**params)
    with pytest.raises((ValueError, TypeError), match=message):
        fitted.fit(FRAME, SALES)
    assert_array_equal(fitted.predict(FRAME), expected)


def test_invalid_data_is_rejected():
    fitted = make_model().fit(FRAME, SALES)
    with pytest.raises(ValueError, match="index of y differs"):
        clone(fitted).fit(FRAME, pd.Series(SALES)[::-1])
    with pytest.raises(ValueError, match="has no names, so give a position"):
        clone(fitted).fit(FRAME.to_numpy(), SALES)
    with pytest.raises(ValueError, match=r"lacks the columns \['cost'\]"):
        fitted.score(FRAME[INPUTS], SALES)


@parametrize_with_checks(
    [
        IVRegressor(make_estimator("ensemble_iv_l2", n_iter=1), 0, 0),
        NestedIVRegressor(make_estimator("ensemble2_iv_l2", n_iter=1), 0, 0, 0, 0),
    ],
    expected_failed_checks=lambda adapter: adapter.expected_failed_checks,
    xfail_strict=True,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@IGNORE_WEAK_INSTRUMENTS
@pytest.mark.parametrize(
    "check", [check_complex_data, check_fit2d_1feature, check_n_features_in_after_fitting]
)
def test_scikit_learn_checks_with_a_column_for_each_role(check):
    check("IVRegressor", IVRegressor("ensemble_iv_l2", 0, 1, 2))


@pytest.mark.parametrize("role", ["instruments", "groups", "absorb"])
def test_column_values_are_not_read_as_indices(role):
    frame, Y = draw_market_data()
    model = IVRegressor(**ROLES | {role: 1 * (frame["cost"] > 0)})
    with pytest.raises(ValueError, match=f"{role} has 600 entries.*not their values"):
        model.fit(frame, Y)


def test_two_label_outcome_equals_its_indicator_in_fit_and_score():
    Z, T, Y = draw_confounded()
    frame, labels = pd.DataFrame({"z": Z[:, 0], "t": T[:, 0]}), np.where(Y > 0, "yes", "no")
    model, expected = (IVRegressor(NPIV([]), "t", "z").fit(frame, y) for y in (labels, Y > 0))
    np.testing.assert_array_equal(model.predict(frame), expected.predict(frame))
    assert "1 stands for 'yes' and 0 for 'no'" in str(model.summary())
    reordered = pd.Categorical(labels, ["yes", "no"], ordered=True)
    assert model.score(frame, reordered) == expected.score(frame, Y > 0)
    assert model.score(frame[Y > 0], labels[Y > 0]) == expected.score(frame[Y > 0], Y[Y > 0] > 0)
