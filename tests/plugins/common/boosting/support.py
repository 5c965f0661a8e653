"""Data for the tests of the tree backends."""

import numpy as np

from tests.support import parametrize_built_in

BOOSTED = [
    backend
    for backend in parametrize_built_in("backend")
    if backend.values[0] in ("lightgbm", "xgboost")
]
RNG = np.random.default_rng(0)
X = RNG.integers(20, size=(1500, 3)).astype(float)  # Few values, so binning loses nothing.
NOISE, WEIGHTS = RNG.normal(size=1500), RNG.uniform(0.5, 1.5, 1500)


def standardize(target):
    return (target - target.mean()) / target.std()
