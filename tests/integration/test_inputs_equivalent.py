"""Inputs that must give the same result as clean arrays, for every estimator."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnpiv_core.estimators.base import is_nested
from tests.support import (
    ENSEMBLES,
    draw_confounded,
    fit_estimator,
    make_short_run,
    parametrize_built_in,
)

pytestmark = pytest.mark.parametrize("name", parametrize_built_in("estimator"))

# Multiples of 1/64 are exact in every type below.
Z, T, Y = (np.round(64 * array) / 64 for array in draw_confounded(curve=np.abs))
N = len(Y)
FIRST = np.arange(N) % 3 > 0
NAMES = ["price, [net]", 'доход: {"€"}']


def make_linear_run(name, **params):
    """For inputs that the reader converts: a short run without the centre's search for curves."""
    estimator = make_short_run(name, center="linear", **params)
    return estimator.set_params(backends=["spline"]) if "npiv" in name else estimator


@cache
def get_reference_predictions(name):
    return fit_estimator(make_short_run(name), Z, T, Y).predict(T)


@cache
def get_linear_run_predictions(name):
    return fit_estimator(make_linear_run(name), Z, T, Y).predict(T)


def make_nested_estimator(name, **params):
    estimator = make_short_run(name, **params)
    if not is_nested(estimator):
        pytest.skip("only the nested problem has W and subsets")
    return estimator


def assert_close(actual, expected):
    """Equal up to rounding, which single-precision training can magnify."""
    assert_allclose(actual, expected, atol=2e-3 * np.std(expected))


def make_read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def to_tensor(array):
    return pytest.importorskip("torch").tensor(array, requires_grad=True)


CONTAINERS = {
    "list": np.ndarray.tolist,
    "pandas": lambda array: (pd.Series if array.ndim == 1 else pd.DataFrame)(array),
    "polars": lambda array: (pl.Series if array.ndim == 1 else pl.DataFrame)(array),
    "tensor": to_tensor,
    "float32": lambda array: array.astype(np.float32),
    "read-only": make_read_only,
    "Fortran": np.asfortranarray,
    "column": lambda array: array.reshape(len(array), -1),
    "Decimal": lambda array: pd.DataFrame(array).map(Decimal),
    "object": lambda array: array.astype(object),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers(name, container):
    wrap = CONTAINERS[container]
    if container in ("read-only", "Fortran"):  # These need no conversion, so all code may see them.
        estimator, expected = make_short_run(name), get_reference_predictions(name)
    else:
        estimator, expected = make_linear_run(name), get_linear_run_predictions(name)
    predicted = fit_estimator(estimator, wrap(Z), wrap(T), wrap(Y)).predict(wrap(T))
    assert (type(predicted), predicted.shape, predicted.dtype) == (np.ndarray, (N,), float)
    assert_array_equal(predicted, expected)


def test_one_dimensional_inputs(name):
    flat = fit_estimator(make_linear_run(name), Z[:, 0], T[:, 0], Y)
    expected = fit_estimator(make_linear_run(name), Z[:, :1], T[:, :1], Y).predict(T[:, :1])
    assert_array_equal(flat.predict(T[:, 0]), expected)
    assert_array_equal(flat.predict(pd.Series(T[:, 0])), expected)


def test_shapes_of_w_and_masks(name):
    def predict_h(W, mask):
        estimator = make_nested_estimator(name, center="linear")
        return fit_estimator(estimator, Z, T, Y, W=W, subsetted=True, subset_ind1=mask).predict(T)

    expected = predict_h(np.full(N, 2.0), FIRST.astype(float))
    assert_array_equal(predict_h(2, FIRST), expected)
    assert_array_equal(predict_h(np.full((N, 1), 2), FIRST[:, None].astype(np.uint8)), expected)
    assert_array_equal(predict_h(pl.Series([2] * N), pd.Series(FIRST, dtype="boolean")), expected)


def test_boolean_unsigned_and_nullable_types(name):
    counts = [np.clip(np.round(array + 3), 0, None) for array in (Z, T, Y)]
    booleans = [(array > 0).astype(float) for array in (Z, T, Y)]
    for data, dtypes in ((counts, ("uint8", "Int64")), (booleans, ("bool", "boolean"))):
        expected = fit_estimator(make_short_run(name), *data).predict(data[1])
        for dtype in dtypes:
            typed = [pd.DataFrame(array).astype(dtype) for array in data]
            assert_array_equal(
                fit_estimator(make_short_run(name), *typed).predict(typed[1]), expected
            )


@pytest.mark.parametrize(("scale", "shift"), [(5e4, 3e4), (1e-6, 0), (1, 1e8)])
def test_predictions_follow_the_units_of_y(name, scale, shift):
    predicted = fit_estimator(make_short_run(name), Z, T, scale * Y + shift).predict(T)
    assert_close((predicted - shift) / scale, get_reference_predictions(name))


def test_units_of_columns_do_not_matter(name):
    def rescale(X):
        return X * [256, 8] + [0, 2000]

    assert_close(
        fit_estimator(make_short_run(name), rescale(Z), rescale(T), Y).predict(rescale(T)),
        get_reference_predictions(name),
    )


def test_filtered_and_shuffled_index(name):
    index = 3 * np.random.default_rng(0).permutation(N)
    params = (
        {"CV": True, "n_alphas": 2, "n_folds": 2} if hasattr(make_short_run(name), "CV") else {}
    )

    def fit_and_predict(wrap):
        estimator = make_linear_run(name, **params)
        masks = {"subsetted": True, "subset_ind1": wrap(FIRST)} if is_nested(estimator) else {}
        return fit_estimator(estimator, wrap(Z), wrap(T), wrap(Y), **masks).predict(wrap(T))

    assert_array_equal(
        fit_and_predict(lambda array: pd.DataFrame(array, index)), fit_and_predict(np.array)
    )


def test_columns_are_matched_by_name(name):
    frame = pd.DataFrame(T, columns=NAMES)
    model = fit_estimator(make_short_run(name), Z, frame, Y)
    assert_array_equal(model.predict(frame[NAMES[::-1]]), get_reference_predictions(name))
    assert_array_equal(
        model.predict(pl.DataFrame(T[:, ::-1], NAMES[::-1])), get_reference_predictions(name)
    )
    assert_array_equal(
        model.predict(frame.assign(day=pd.Timestamp(0))), get_reference_predictions(name)
    )


def test_categories_are_encoded_by_label(name):
    codes, levels = np.digitize(T[:, 1], [-0.5, 0.5]), np.array(["east", "north", "west"])
    dummies = [np.column_stack([X[:, 0], np.eye(3)[codes]]) for X in (Z, T)]
    expected = fit_estimator(make_short_run(name), *dummies, Y).predict(dummies[1])
    instruments, inputs = (pd.DataFrame({"x": X[:, 0], "region": levels[codes]}) for X in (Z, T))
    reversed_order = inputs.astype({"region": pd.CategoricalDtype(levels[::-1])})
    model = fit_estimator(make_short_run(name), instruments, reversed_order, Y)
    assert_array_equal(model.predict(inputs), expected)
    as_polars = pl.DataFrame(inputs.to_dict("list"), {"x": pl.Float64, "region": pl.Categorical})
    assert_array_equal(model.predict(as_polars), expected)
    assert_close(model.predict(inputs[codes > 0]), expected[codes > 0])
    with pytest.raises(ValueError, match=r"'region'.*'south'"):
        model.predict(inputs.assign(region="south"))


def test_nan_is_allowed_on_rows_that_no_moment_uses(name):
    def fit_and_predict(fill_value):
        D, outcome = (np.where(FIRST[:, None], array, fill_value) for array in (Z, Y[:, None]))
        C, W = (np.where(FIRST[:, None], fill_value, array) for array in (Z, np.ones((N, 1))))
        return make_nested_estimator(name).fit(T, T, C, D, outcome, W, True, FIRST).predict(T, T)

    assert_array_equal(fit_and_predict(np.nan), fit_and_predict(7.0))
    assert np.isfinite(fit_and_predict(np.nan)).all()


def test_zero_weight_rows_are_equivalent_to_dropped_rows(name):
    padded = [np.concatenate([array, np.full_like(array[:9], np.nan)]) for array in (Z, T, Y)]
    model = fit_estimator(
        make_short_run(name), *padded, sample_weight=np.r_[np.full(N, 4), np.zeros(9)]
    )
    assert_array_equal(model.predict(T), get_reference_predictions(name))


def test_constant_and_repeated_columns(name):
    def pad(X):
        frame = pd.DataFrame(X, columns=["a", "b"]).assign(c=7.0)
        return pd.concat([frame, frame[["a"]]], axis=1)  # Its name is repeated too.

    assert_close(
        fit_estimator(make_short_run(name), pad(Z), pad(T), Y).predict(pad(T)),
        get_reference_predictions(name),
    )


def test_full_set_of_dummies(name):
    def fit_and_predict(n_dummies):
        dummies = np.eye(2)[(T[:, 1] > 0).astype(int), :n_dummies]
        instruments, inputs = (np.column_stack([X[:, 0], dummies]) for X in (Z, T))
        return fit_estimator(make_short_run(name), instruments, inputs, Y).predict(inputs)

    assert_close(fit_and_predict(2), fit_and_predict(1))


def test_constant_inputs_give_the_mean(name):
    # A bounded fit moves in steps of twice its bound over n_iter, so it needs all its rounds.
    estimator = make_short_run(name, n_iter=100) if name in ENSEMBLES else make_short_run(name)
    for instruments in (Z, np.ones(N)):
        predicted = fit_estimator(estimator, instruments, np.ones(N), Y).predict(np.ones(3))
        assert_allclose(predicted, Y.mean(), atol=0.1 * Y.std())


def test_numpy_integers_as_parameters(name):
    params = make_short_run(name).get_params(deep=False)
    integers = {key: np.int64(value) for key, value in params.items() if type(value) is int}
    assert_array_equal(
        fit_estimator(make_short_run(name, **integers), Z, T, Y).predict(T),
        get_reference_predictions(name),
    )


def test_alpha_scales_as_an_array(name):
    if not hasattr(make_short_run(name), "alpha_scales"):
        pytest.skip("it has no alpha")
    as_list, as_array = (
        fit_estimator(
            make_short_run(name, center="mean", CV=True, n_folds=2, alpha_scales=alphas), Z, T, Y
        )
        for alphas in ([1, 1e4], np.array([1, 1e4]))
    )
    assert as_list.best_alpha_ == as_array.best_alpha_ == 1
    assert_array_equal(as_list.predict(T), as_array.predict(T))
