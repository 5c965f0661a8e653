import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import Coefficient, Conditional, debias


@pytest.mark.parametrize("smooth", [False, True])
def test_heterogeneity_of_another_treatment_does_not_bias_the_coefficient(smooth):
    z, other_z, u, e, v = np.random.default_rng(0).normal(size=(5, 4000))
    v = v if smooth else np.sign(v)
    other = other_z + v * z + e
    Z, T = np.c_[z, other_z, v], np.c_[z + u, other, v]
    result = debias(
        None, Conditional(Coefficient(0), 2, [-1, 1]), Z, T, z + 2 * u + v * other, random_state=0
    )
    assert_allclose(result.estimate, 1, atol=0.2)
