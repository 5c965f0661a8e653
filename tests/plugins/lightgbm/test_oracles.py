import lightgbm
import numpy as np
import pytest

from nnpiv_core import make_oracle
from tests.plugins.common.boosting.support import NOISE, WEIGHTS, X, standardize


def test_lightgbm_needs_set_field_to_reset_weights():
    data = lightgbm.Dataset(X, NOISE, weight=WEIGHTS, params={"verbosity": -1}).construct()
    data.set_weight(np.ones(len(X)))
    np.testing.assert_allclose(data.get_field("weight"), WEIGHTS, rtol=1e-6)
    data.set_field("weight", np.ones(len(X)))
    assert (data.get_field("weight") == 1).all()


def test_lightgbm_bins_once_for_any_number_of_targets(monkeypatch):
    datasets = []
    build = lightgbm.Dataset.__init__
    monkeypatch.setattr(
        lightgbm.Dataset,
        "__init__",
        lambda *data, **options: datasets.append(build(*data, **options)),
    )
    respond = make_oracle("lightgbm", "regression").bind(X, None)
    for column in X.T:
        respond(standardize(column), 0)
    assert len(datasets) == 1


@pytest.mark.parametrize("params", [{}, {"linear_tree": True}])
def test_merged_lightgbm_trees_are_the_weighted_sum(params):
    respond = make_oracle("lightgbm", "regression", params=params).bind(X, None)
    first, second = (respond(standardize(X[:, j] ** 2), 0).predictor for j in (0, 1))
    merged = type(first).merge([first, second], [2.0, -0.5])
    np.testing.assert_allclose(merged.predict(X), 2 * first.predict(X) - 0.5 * second.predict(X))
