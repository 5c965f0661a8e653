"""Inputs that are errors, for every estimator. Each leaves a fitted estimator unchanged."""

import datetime
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from nnpiv_core import OracleError, make_estimator
from nnpiv_core.estimators.base import is_nested
from tests.support import (
    ENSEMBLES,
    draw_confounded,
    fit_estimator,
    make_short_run,
    parametrize_built_in,
)

every_estimator = pytest.mark.parametrize("name", parametrize_built_in("estimator"))
Z, T, Y = draw_confounded()
N = len(Y)
HALF = np.arange(N) % 2


@cache
def get_fitted_model(name):
    return fit_estimator(make_short_run(name), Z, T, Y)


def assert_rejected(name, message, error=(ValueError, TypeError), **changes):
    model = get_fitted_model(name)
    before = dict(vars(model))
    with pytest.raises(error, match=message):
        fit_estimator(model, **{"Z": Z, "T": T, "Y": Y} | changes)
    assert vars(model).keys() == before.keys()
    assert all(value is before[key] for key, value in vars(model).items())


def corrupt_rows(array, value):
    array = array.astype(type(value) if isinstance(value, float) else object)
    array.reshape(N, -1)[:3, -1] = value
    return array


def make_frame(values):
    return pd.DataFrame({"x": T[:, 0], "extra": values})


INVALID_DATA = {
    "NaN in T": ({"T": make_frame(corrupt_rows(Y, np.nan))}, "[TA] has NaN.* 'extra', in 3 rows"),
    "inf in Z": ({"Z": corrupt_rows(Z, np.inf)}, "[ZD] has NaN or inf in column 1, in 3 rows"),
    "None in Y": ({"Y": corrupt_rows(Y, None).tolist()}, "Y has NaN.* 3 rows"),
    "NA in an array": ({"T": corrupt_rows(T, pd.NA)}, "[TA] has NaN.* 3 rows"),
    "NA in integers": ({"Y": pd.array(corrupt_rows(HALF, None), "Int64")}, "Y has NaN.* 3 rows"),
    "masked": ({"Y": np.ma.masked_invalid(corrupt_rows(Y, np.nan))}, "Y has NaN.* 3 rows"),
    "missing label": ({"T": make_frame([None] + ["a"] * (N - 1))}, "NaN.* 'extra', in 1 row"),
    "unequal lengths": ({"Y": Y[:-1]}, "[TA] has 200.*Y has 199"),
    "two outcomes": ({"Y": T}, r"Y must be one column.*\(200, 2\)"),
    "no rows": ({"Z": Z[:0], "T": T[:0], "Y": Y[:0]}, r"no rows.*\(0, 2\)"),
    "five rows": ({"Z": Z[:5], "T": T[:5], "Y": Y[:5]}, "5 sample.*at least 10"),
    "indexes": ({"T": pd.DataFrame(T), "Y": pd.Series(Y)[::-1]}, "index of Y differs"),
    "constant instruments": ({"Z": np.ones((N, 2))}, "nothing is identified"),
    "text outcome": ({"Y": Y.astype(str)}, "of Y holds numbers as text.*Convert"),
    "labels as outcome": ({"Y": np.resize(["a", "b", "c"], N)}, "Y must be numeric.*Convert"),
    "numbers as text": ({"T": make_frame(Y.astype(str))}, "'extra'.*numbers as text.*Convert it"),
    "identifiers": ({"T": make_frame(np.arange(N).astype(str))}, "'extra'.*200 levels.*convert it"),
    "text among numbers": ({"T": make_frame(corrupt_rows(Y, "n/a"))}, "'extra'.*float and str"),
    "timestamps": ({"T": make_frame(pd.Timestamp(0))}, "'extra'.*Datetime.*Convert"),
    "dates": ({"T": make_frame(datetime.date(2020, 1, 1))}, "'extra'.*date.*Convert"),
    "complex": ({"T": T + 1j}, "[TA] must hold real numbers"),
    "sparse": ({"Z": csr_array(Z)}, "[ZC] must be a dense"),
    "lazy": ({"T": pl.LazyFrame(T)}, "Collect it"),
    "a dict": ({"T": {"x": Y}}, "[TA] must be an array.*dict"),
    "ragged": ({"T": [[1, 2], [3]]}, "[TA] must have rows of equal length"),
    "too wide": ({"T": np.ones((N, 2001))}, "2001 columns.*limit is 2000"),
    "negative weight": ({"sample_weight": Y}, "sample_weight must be non-negative"),
    "no weight": ({"sample_weight": 0 * Y}, "sample_weight.*not all zero"),
    "keyword": ({"random_stat": 1}, "'random_stat'. Did you mean 'random_state'"),
}
INVALID_NESTED_DATA = {
    "mask alone": ({"subset_ind1": HALF}, "subset_ind1.*without subsetted=True"),
    "no mask": ({"subsetted": True}, "needs the mask subset_ind1"),
    "empty mask": ({"subsetted": True, "subset_ind1": 0 * HALF}, "subset_ind1 is empty"),
    "empty complement": ({"subsetted": True, "subset_ind1": np.ones(N)}, "subset_ind2.*empty"),
    "not binary": ({"subsetted": True, "subset_ind1": 2 * HALF}, "subset_ind1 must be binary"),
    "NaN in W": ({"W": corrupt_rows(Y, np.nan)}, "W has NaN.* 3 rows"),
    "short W": ({"W": Y[:5]}, "W has 5"),
}
INVALID_PARAMETERS = [
    ({"backend": "lightgmb"}, "Did you mean 'lightgbm'"),
    ({"solver": "corective"}, "Did you mean 'corrective'"),
    ({"center": "liner"}, "Did you mean 'linear'"),
    ({"n_iter": 0}, "n_iter.*at least 1"),
    ({"n_epochs": 0}, "n_epochs.*at least 1"),
    ({"alpha": 0}, "alpha.*> 0"),
    ({"max_abs_value": -1}, "max_abs_value.*> 0"),
    ({"CV": True, "n_folds": 201}, "200 rows, too few for n_folds=201"),
    ({"random_state": "seven"}, "random_state"),
]


@every_estimator
def test_invalid_data_is_rejected(name):
    for changes, message in (
        INVALID_DATA | INVALID_NESTED_DATA if is_nested(make_short_run(name)) else INVALID_DATA
    ).values():
        assert_rejected(name, message, **changes)


@every_estimator
def test_invalid_parameters_are_rejected(name):
    for params, message in INVALID_PARAMETERS:
        if params.keys() <= make_short_run(name).get_params().keys():
            assert_rejected(name, message, **params)


@every_estimator
def test_size_limits(name, monkeypatch):
    labels = pd.DataFrame({"id": np.arange(2001).repeat(2).astype(str)})
    rows = np.arange(len(labels))
    assert_rejected(name, "limit is 2000.*'id'.*2001 dummies", Z=rows, T=labels, Y=rows)
    monkeypatch.setattr("nnpiv_core.data.table.MAX_CELLS", 399)
    assert_rejected(name, "limit is 399 cells")


@every_estimator
def test_invalid_data_is_rejected_at_predict(name):
    with pytest.raises(NotFittedError):
        make_short_run(name).predict(T)
    with pytest.raises(ValueError, match=r"shape \(1,\) but fit saw \(2,\)"):
        get_fitted_model(name).predict(T[:, 0])
    with pytest.raises(ValueError, match=r"NaN.* 3 rows"):
        get_fitted_model(name).predict(corrupt_rows(T, np.nan))
    named = fit_estimator(make_short_run(name), Z, make_frame(T[:, 1]), Y)
    with pytest.raises(ValueError, match=r"lacks the columns \['extra'\]"):
        named.predict(make_frame(0).drop(columns="extra"))
    with pytest.raises(TypeError, match=r"'extra'.*held numbers in fit"):
        named.predict(make_frame("1.5"))


@every_estimator
def test_unknown_estimator_or_parameter(name):
    with pytest.raises(ValueError, match=f"Did you mean.*'{name}'"):
        make_estimator(f"{name}x")
    with pytest.raises(TypeError, match="Did you mean 'random_state'"):
        make_estimator(name, randomstate=0)


class FaultyOracle(BaseEstimator):
    def __init__(self, make_output):
        self.make_output = make_output

    def fit(self, X, y, sample_weight=None):
        return self

    def predict(self, X):
        return self.make_output(len(X))


def raise_interrupt(n):
    raise KeyboardInterrupt


@pytest.mark.parametrize("name", ENSEMBLES)
def test_faulty_oracle_is_named_with_its_round(name):
    prefix = r"In round 1, the adversary \(FaultyOracle\) returned"
    assert_rejected(
        name, f"{prefix} NaN", OracleError, adversary=FaultyOracle(lambda n: np.full(n, np.nan))
    )
    assert_rejected(
        name, f"{prefix} the shape", OracleError, adversary=FaultyOracle(lambda n: np.ones((n, 2)))
    )


@pytest.mark.parametrize("name", ENSEMBLES)
def test_interrupt_leaves_the_estimator_unchanged(name):
    assert_rejected(name, None, KeyboardInterrupt, adversary=FaultyOracle(raise_interrupt))
