"""Design matrices, against dense least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_plugins.common.linear import design
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects
from tests.plugins.common.linear.support import compute_dense_residual, make_dummies


@pytest.mark.parametrize("max_cached_cells", [0, 10**6])
def test_cached_and_chunked_designs_match_dense_least_squares(max_cached_cells, monkeypatch):
    monkeypatch.setattr(design, "MAX_CACHED_CELLS", max_cached_cells)
    monkeypatch.setattr(design, "CHUNK_ROWS", 64)
    rng = np.random.default_rng(0)
    labels, weights = rng.integers([20, 4], size=(300, 2)), rng.lognormal(size=300)
    X, controls = rng.normal(size=(2, 300, 3))
    effects = FixedEffects(labels, weights)
    residuals = (
        Design.from_matrix(X, weights)
        .absorb_effects(effects)
        .partial_out(Design.from_matrix(controls, weights).absorb_effects(effects))
    )
    expected = compute_dense_residual(X, np.c_[controls, make_dummies(labels)], weights)
    assert_allclose(residuals.to_dense(), expected, atol=1e-9)
    assert_allclose(residuals.gram, expected.T * weights @ expected, atol=1e-7)
    assert_allclose(
        residuals.sum_by_label(labels[:, 0], X[:, 0]),
        make_dummies(labels[:, :1]).T * X[:, 0] @ expected,
        atol=1e-8,
    )
