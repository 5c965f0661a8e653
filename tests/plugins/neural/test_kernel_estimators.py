"""The kernel estimators' centres and widths."""

import numpy as np
import torch

from nnpiv_core import CentroidMMDGMM, KernelLayerMMDGMM
from tests.plugins.neural.support import SAMPLE


def test_centroids_are_in_the_instruments_original_units():
    centers = SAMPLE.Z[:10].copy()
    unscaled, rescaled = (
        CentroidMMDGMM(centers=scale * centers + shift, n_epochs=5, random_state=0)
        .fit(scale * SAMPLE.Z + shift, SAMPLE.T, SAMPLE.Y)
        .predict(SAMPLE.T)
        for scale, shift in ((1, 0), (np.array([1000, 0.01]), 2000))
    )
    np.testing.assert_allclose(unscaled, rescaled, atol=1e-4)


def test_fit_does_not_modify_centers_or_sigmas():
    centers, sigmas = np.eye(2, dtype=np.float32), torch.ones(2)
    model = KernelLayerMMDGMM(None, lambda z: z, 2, 2, lambda d: 1 / (1 + d), centers, sigmas)
    assert np.isfinite(model.fit(*SAMPLE.data, n_epochs=3).predict(SAMPLE.T)).all()
    np.testing.assert_array_equal(centers, np.eye(2))
    np.testing.assert_array_equal(sigmas, [1, 1])
