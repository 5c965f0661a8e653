"""The named kernels against scikit-learn's."""

import numpy as np
import pytest
import torch
from sklearn.gaussian_process.kernels import RBF, Matern, RationalQuadratic

from nnpiv_plugins.neural.kernels import PROFILES


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("gaussian", RBF(0.5**0.5)),
        ("inverse_multiquadric", RationalQuadratic(1.0, alpha=0.5)),
        ("matern32", Matern(nu=1.5)),
        ("matern52", Matern(nu=2.5)),
    ],
)
def test_named_kernels_equal_scikit_learns(name, reference):
    distances = np.linspace(0, 9, 30)
    expected = reference(distances[:, None], np.zeros((1, 1)))[:, 0]
    np.testing.assert_allclose(PROFILES[name](torch.tensor(distances)), expected, atol=1e-12)
