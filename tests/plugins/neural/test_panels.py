"""Fixed effects in minibatches."""

import numpy as np
import pytest
import torch

from nnpiv_core import AGMM


@pytest.mark.parametrize("level_count", [6, 300])
def test_user_module_absorbs_two_factors(level_count):
    rng = np.random.default_rng(0)
    labels, (z, u) = rng.integers([400, level_count], size=(2000, 2)), rng.normal(size=(2, 2000))
    effects = rng.normal(size=(2, 400))[[0, 1], labels].sum(axis=1)
    t = z + 0.5 * u + effects
    model = AGMM(torch.nn.Linear(1, 1), random_state=0).fit(
        z + effects, t, t + 4 * effects + 0.5 * u, absorb=labels
    )
    assert np.diff(model.predict([0, 1]))[0] == pytest.approx(1, abs=0.1)
