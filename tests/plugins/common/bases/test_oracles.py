"""The backends that implement `bind_basis`."""

import numpy as np
import pytest

from tests.plugins.common.bases.support import fit_oracle, propose_blocks


@pytest.mark.parametrize("backend", ["spline", "kernel"])
def test_a_target_in_the_basis_is_reproduced(backend, rng):
    X = rng.normal(size=(600, 1))
    (block,) = propose_blocks(backend, X, X[:, 0])
    target = X[:, 0] + block.transform(X) @ rng.normal(size=block.size)
    np.testing.assert_allclose(
        fit_oracle(backend, X, target).fitted, target - target.mean(), atol=2e-3
    )
