"""Duplicate rows are merged, and rows that are equal by chance are not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsRegressor

from nnpiv_core import NPIV, EnsembleIVL2
from nnpiv_core.data.problem import one_stage_problem
from nnpiv_core.data.repeats import merge_duplicate_rows
from tests.support import draw_confounded, fit_estimator, make_short_run, parametrize_built_in


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_replicating_every_row_does_not_change_the_fit(name):
    data = draw_confounded(curve=np.abs)
    once = fit_estimator(make_short_run(name), *data)
    repeated = fit_estimator(make_short_run(name), *(np.repeat(array, 5, axis=0) for array in data))
    assert_array_equal(repeated.predict(data[1]), once.predict(data[1]))
    assert repeated.instrument_strength_ == once.instrument_strength_


def test_bootstrap_sample_is_the_weighted_sample():
    data = draw_confounded(500, curve=np.abs)
    rows = np.sort(np.random.default_rng(0).integers(500, size=500))
    resampled = NPIV(random_state=0).fit(*(array[rows] for array in data))
    weighted = NPIV(random_state=0).fit(*data, np.bincount(rows, minlength=500))
    assert_allclose(resampled.predict(data[1]), weighted.predict(data[1]), atol=1e-8)
    unweighted_estimator = EnsembleIVL2(KNeighborsRegressor(50), random_state=0)
    assert np.isfinite(
        unweighted_estimator.fit(*(array[rows] for array in data)).predict(data[1])
    ).all()


@pytest.mark.parametrize("outcome", ["binary", "rare", "counts", "a function of the cell"])
@pytest.mark.parametrize("n_values", [2, 15, 60])
def test_equal_rows_of_discrete_data_are_not_merged(outcome, n_values):
    rng = np.random.default_rng(0)
    z, u, x = rng.integers([[2], [2], [n_values]], size=(3, 3000))
    if outcome == "a function of the cell":
        x %= 15
    outcomes = {
        "binary": rng.random(3000) < 0.4,
        "rare": rng.random(3000) < 0.01,
        "counts": rng.poisson(20, 3000),
    }
    problem = one_stage_problem(np.c_[z, x], np.c_[z + u, x], outcomes.get(outcome, z + 2 * u))
    assert len(merge_duplicate_rows(problem).game) == 3000


@pytest.mark.parametrize("n_ages", [1, 50])
def test_point_mass_at_zero_is_not_merged(n_ages):
    rng = np.random.default_rng(0)
    (z, age), u = rng.integers([[2], [n_ages]], size=(2, 2000)), rng.normal(size=2000)
    hours = np.maximum(z + u - 0.3, 0)
    data = np.c_[z, age], np.c_[hours, age], hours * (2 + u)
    assert len(merge_duplicate_rows(one_stage_problem(*data)).game) == 2000
    doubled = one_stage_problem(*(np.repeat(array, 2, axis=0) for array in data))
    assert len(merge_duplicate_rows(doubled).game) == 2000 + np.sum(hours == 0)
