import numpy as np
import pytest

from nnpiv_core import AverageDerivative, DoseResponse, debias
from tests.plugins.inference.support import SPLINE_NPIV, contains_truth


def test_binary_instrument_has_a_positive_bias_bound_with_a_covariate():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        z, (x, u, e) = rng.random(1000) < 0.5, rng.normal(size=(3, 1000))
        t = z + 0.5 * x + u
        data = np.c_[z, x], np.c_[t, x], t + x + u + e
        result = debias(SPLINE_NPIV, AverageDerivative(0), *data, n_folds=2, random_state=0)
        assert result.bias_bound > 0.02 * result.std_error


@pytest.mark.parametrize(("estimator", "height"), [(None, 0.7), (SPLINE_NPIV, 2)])
def test_band_covers_beside_a_jump(estimator, height):
    doses = np.array([-1, 0.4, 0.49, 0.51, 0.6])
    for seed in range(4):
        z, u, e = np.random.default_rng(seed).normal(size=(3, 2000))
        t = z + 0.5 * u
        Y = height * (t > 0.5) + 0.7 * (u + e)
        band = debias(estimator, DoseResponse(0, doses), z, t, Y, n_folds=2, random_state=0)
        assert contains_truth(band, height * (doses > 0.5), simultaneous=True)
        assert band.bias_bound[0] < band.bias_bound[2] / 2
