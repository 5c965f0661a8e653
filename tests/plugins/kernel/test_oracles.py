import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel

from nnpiv_core import make_oracle
from tests.plugins.common.bases.support import propose_blocks


def test_nystrom_features_reproduce_the_centred_kernel(rng):
    X = rng.normal(size=(600, 2))
    (block,) = propose_blocks("kernel", X, X.sum(axis=1))
    centring = np.eye(600) - 1 / 600
    features, kernel = (
        centring @ block.transform(X),
        rbf_kernel(block.features.map_points(X), gamma=1),
    )
    assert np.abs(features @ features.T - centring @ kernel @ centring).mean() < 1e-3


@pytest.mark.parametrize("direction", [np.eye(8)[5], np.array([1, -1, 0, 1, 0, 0, 0, 1]) / 2])
def test_relevant_direction_has_the_shortest_length_scale(direction, rng):
    X = rng.normal(size=(2000, 8))
    (block,) = propose_blocks("kernel", X, np.cos(X @ direction))
    assert abs(np.linalg.svd(block.features.metric)[0][:, 0] @ direction) > 0.95


@pytest.mark.parametrize("n", [3000, 9000])
def test_kernel_selects_the_interacting_dummies(n):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((n, 30)) < 0.2)
    target, linear_design = 3 * X[:, 28] * X[:, 29] + rng.normal(size=n) / 2, np.c_[np.ones(n), X]
    target -= linear_design @ np.linalg.lstsq(linear_design, target)[0]
    basis = make_oracle("kernel", "regression").bind_basis(X, np.ones(n), np.ones(30, dtype=bool))
    [block] = basis(target[:, None], 0)
    assert {28, 29} <= set(block.columns)


@pytest.mark.parametrize("seed", range(3))
def test_kernel_features_do_not_amplify_rounding_error(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=600), rng.random(600) < 0.5]
    target, oracle = np.sin(2 * X[:, 0]) + rng.normal(size=600), make_oracle("kernel", "regression")
    first, second = (oracle.bind(X * scale, None)(target, 0).fitted for scale in (1, 3))
    np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("row_count", [12, 600])
def test_no_centre_is_a_training_row(row_count, rng):
    X = rng.standard_cauchy(size=(row_count, 3))
    (block,) = propose_blocks("kernel", X, np.tanh(X).prod(axis=1))
    assert cdist(block.features.centers, block.features.map_points(X)).min() > 1e-3
