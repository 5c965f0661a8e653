"""Pipelines, searches and backend names in `debias` and the diagnostics."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from nnpiv_core import (
    NPIV,
    AverageDerivative,
    IVRegressor,
    NestedNPIV,
    debias,
    debias_nested,
    moment_test,
)
from tests.support import draw_confounded

Z, T, Y = draw_confounded(400, curve=np.square)
FRAME = pd.DataFrame({"z": Z[:, 0], "t": T[:, 0], "x": T[:, 1], "firm": np.arange(400) // 4})
INCOMPLETE = FRAME.assign(x=FRAME["x"].mask(FRAME.index % 20 == 0))
ADAPTER = IVRegressor(NPIV([]), "t", "z", "x", groups="firm", random_state=0)
IMPUTER = SimpleImputer().set_output(transform="pandas")


def estimate_slope(estimator, *data, **options):
    return debias(estimator, AverageDerivative(0), *data, n_folds=2, **options).estimate


def test_pipeline_equals_adapter_on_the_transformed_frame():
    pipeline, imputed = make_pipeline(IMPUTER, ADAPTER), clone(IMPUTER).fit_transform(INCOMPLETE)
    result = debias(pipeline, AverageDerivative(0), INCOMPLETE, Y, n_folds=2)
    assert result.estimate == estimate_slope(ADAPTER, imputed, Y)
    assert "columns that reach its adapter" in result.notes[-1]
    assert str(moment_test(pipeline, INCOMPLETE, Y, random_state=0)) == str(
        moment_test(ADAPTER, imputed, Y, random_state=0)
    )
    assert not hasattr(IMPUTER, "statistics_")


@pytest.mark.parametrize("is_routing_enabled", [False, True])
def test_search_equals_its_best_adapter(is_routing_enabled):
    grid = {"estimator__backends": [[], ["spline"]]}
    search = make_pipeline(IMPUTER, GridSearchCV(ADAPTER, grid, cv=GroupKFold(2)))
    best = clone(ADAPTER).set_params(estimator__backends=["spline"])
    weights = 1 + np.arange(400) % 2
    with config_context(enable_metadata_routing=is_routing_enabled):
        actual = estimate_slope(search, FRAME, Y, sample_weight=weights)
    assert actual == pytest.approx(estimate_slope(best, FRAME, Y, sample_weight=weights))


def test_search_over_a_pipeline_sets_the_transformers_parameters():
    grid = {"simpleimputer__strategy": ["most_frequent"]}
    search = GridSearchCV(make_pipeline(IMPUTER, ADAPTER), grid, cv=2)
    imputed = INCOMPLETE.fillna(INCOMPLETE["x"].min())
    expected = estimate_slope(ADAPTER, imputed, Y)
    assert estimate_slope(search, INCOMPLETE, Y) == pytest.approx(expected)


def test_group_splitter_needs_the_adapters_groups():
    search = GridSearchCV(IVRegressor(None, "t", "z"), {}, cv=GroupKFold(2))
    with pytest.raises(ValueError, match="Set the adapter's groups"):
        estimate_slope(search, FRAME, Y)


def test_backend_name_is_npiv_with_that_backend():
    actual, expected = (
        estimate_slope(estimator, Z, T, Y, random_state=0)
        for estimator in ("spline", NPIV(["spline"]))
    )
    assert actual == expected
    actual, expected = (
        debias_nested(estimator, AverageDerivative(0), T, T, Z, Z, Y, n_folds=2, random_state=0)
        for estimator in ("spline", NestedNPIV(["spline"]))
    )
    assert actual.estimate == expected.estimate
    assert IVRegressor("spline", "t", "z").fit(FRAME, Y).estimator_.backends == ["spline"]
