"""A user's estimator that refers to its columns by name."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from nnpiv_core import NPIV, AverageDerivative, EnsembleIV, EnsembleIVL2, debias
from nnpiv_core.plugin import one_stage_problem
from nnpiv_plugins.common.centering.reduction import scale_columns
from nnpiv_plugins.ensemble import named_columns
from tests.support import draw_confounded

Z_ARRAY, T_ARRAY, Y = draw_confounded(600)
COVARIATES = {
    "income": T_ARRAY[:, 1],
    "region": np.resize(["east", "north", "west"], 600),
    "owner": np.resize(["no", "yes"], 600),
    "children": np.arange(600) % 7,
}
Z = pd.DataFrame({"cost": Z_ARRAY[:, 0], **COVARIATES})
T = pd.DataFrame({"price": T_ARRAY[:, 0], **COVARIATES})


def make_linear_pipeline(column):
    columns = make_column_transformer(
        ("passthrough", [column, "income"]), (OneHotEncoder(drop="first"), ["region"])
    )
    return make_pipeline(columns, LinearRegression())


@pytest.mark.parametrize("library", named_columns.FRAME_LIBRARIES)
def test_decoder_restores_names_units_and_labels(library, monkeypatch):
    monkeypatch.setattr(named_columns, "FRAME_LIBRARIES", ["missing_library", library])
    problem = one_stage_problem(Z, T, Y)
    game, scalers = scale_columns(problem, standardize=True, prune=False)
    decoder = named_columns.FrameDecoder(problem.inputs["g"], scalers["g"])
    frame = decoder.decode_rows(game.inputs["g"])
    assert_allclose(frame["price"], T["price"], atol=1e-12)
    for name in "region", "owner", "children":
        assert_array_equal(frame[name], T[name])


@pytest.mark.parametrize("center", ["auto", None])
def test_column_transformers_by_name_give_2sls_on_those_columns(center):
    slots = {"adversary": make_linear_pipeline("cost"), "learner": make_linear_pipeline("price")}
    model = EnsembleIVL2(**slots, alpha=1e-3, center=center, random_state=0)
    outcome, covariates = Y + 2 * (T["region"] == "west"), ["income", "region"]
    model = pickle.loads(pickle.dumps(model.fit(Z, T, outcome)))
    tsls = NPIV([]).fit(Z[["cost", *covariates]], T[["price", *covariates]], outcome)
    assert_allclose(model.predict(T), tsls.predict(T), atol=0.01)


def test_debias_keeps_the_names_in_each_fold():
    model = EnsembleIVL2(make_linear_pipeline("cost"), make_linear_pipeline("price"))
    result = debias(model, AverageDerivative("price"), Z, T, Y, n_folds=2, random_state=0)
    assert result.estimate == pytest.approx(1, abs=0.15)


def test_monotonic_cst_by_name_holds():
    learner = HistGradientBoostingClassifier(max_iter=3, monotonic_cst={"price": 1})
    model = EnsembleIV(learner=learner, n_iter=6, random_state=0).fit(Z, T, Y - T["price"] ** 2)
    changes = model.predict(T.assign(price=T["price"] + 0.5)) - model.predict(T)
    assert changes.min() >= 0 < changes.max()


def test_search_keeps_the_candidates_that_use_names():
    grid = {"monotonic_cst": [[-1, 0], {"price": 1}]}
    learner = GridSearchCV(HistGradientBoostingRegressor(max_iter=3), grid, cv=2)
    model = EnsembleIVL2(learner=learner, n_iter=1, random_state=0)
    model.fit(Z[["cost", "income"]], T[["price", "income"]], Y)
    assert np.mean(model.predict(T.assign(price=1)) - model.predict(T.assign(price=-1))) > 1


def test_estimator_that_takes_arrays_gets_arrays():
    learner = make_pipeline(FunctionTransformer(lambda X: X[:, :2]), Ridge())
    model = EnsembleIVL2(learner=learner, n_iter=2, random_state=0)
    frames = Z[["cost", "income"]], T[["price", "income"]]
    expected = model.fit(Z_ARRAY, T_ARRAY, Y).predict(T_ARRAY)
    assert_allclose(model.fit(*frames, Y).predict(frames[1]), expected)


def test_cross_validation_keeps_the_names():
    slots = make_linear_pipeline("cost"), make_linear_pipeline("price")
    model = EnsembleIVL2(*slots, CV=True, alpha_scales=[1e4, 0.1], n_folds=2, random_state=0)
    assert model.fit(Z, T, Y).best_alpha_ == 0.1
