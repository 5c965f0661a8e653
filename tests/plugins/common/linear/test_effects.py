"""Fixed effects, against least squares on dense dummies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_plugins.common.linear.effects import FixedEffects
from tests.plugins.common.linear.support import compute_dense_residual, make_dummies


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("level_counts", [[30], [5, 60], [150, 150], [40, 7, 12]])
def test_absorbing_equals_regression_on_dummies(level_counts, seed):
    rng = np.random.default_rng(seed)
    labels, weights = (
        3 * rng.integers(level_counts, size=(300, len(level_counts))),
        rng.lognormal(size=300),
    )
    columns = rng.normal(size=(300, 3)) * [1e-6, 1, 1e6]
    effects = FixedEffects(labels, weights)
    expected = compute_dense_residual(columns, make_dummies(labels), weights)
    assert_allclose((effects.demean(columns) - expected) / columns.std(axis=0), 0, atol=1e-8)
    assert effects.rank == np.linalg.matrix_rank(make_dummies(labels))


def test_demeaning_converges_on_a_path_graph_of_levels():
    worker = np.arange(1000) // 2
    labels = np.c_[worker, (np.arange(1000) + 1) // 2 // 2]
    columns = np.random.default_rng(0).normal(size=(1000, 1))
    expected = compute_dense_residual(columns, make_dummies(labels), np.ones(1000))
    assert_allclose(FixedEffects(labels, np.ones(1000)).demean(columns), expected, atol=1e-7)


def test_demeaning_is_idempotent():
    rng = np.random.default_rng(0)
    effects = FixedEffects(rng.integers([3, 3], size=(40, 2)), rng.lognormal(0, 2, 40))
    demeaned = effects.demean(rng.normal(size=(40, 30)))
    assert_allclose(effects.demean(demeaned), demeaned, atol=1e-10)
