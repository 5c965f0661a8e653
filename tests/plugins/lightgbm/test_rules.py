import numpy as np

from tests.plugins.common.bases.support import propose_blocks


def test_trees_propose_only_true_box_indicators(rng):
    X, noise = rng.normal(size=(3000, 5)), rng.normal(size=3000)
    inside = (X[:, 1] > 0) & (X[:, 3] < 0.5)
    assert propose_blocks("lightgbm", X, X[:, 0] + noise) == []
    best = propose_blocks("lightgbm", X, X[:, 0] + 3 * inside + noise)[0]
    assert best.columns == (1, 3)
    assert np.mean(best.transform(X)[:, 0] == inside) > 0.98
