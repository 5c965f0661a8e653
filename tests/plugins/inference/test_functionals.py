import numpy as np

from nnpiv_core import AverageDerivative, debias
from tests.plugins.inference.support import SPLINE_NPIV
from tests.support import draw_confounded


def test_subgroup_effect_has_a_larger_std_error_than_the_pooled_effect():
    Z, T, Y = draw_confounded(4000)

    def top_quartile_derivative(function, X):
        return 4 * (X.column(1) > 0.674) * AverageDerivative(0, 0.1)(function, X)

    pooled, subgroup = debias(
        SPLINE_NPIV, [AverageDerivative(0), top_quartile_derivative], Z, T, Y, random_state=0
    )
    membership_std_error = np.sqrt(3 / 4000)
    assert np.sqrt(subgroup.std_error**2 - membership_std_error**2) > 1.6 * pooled.std_error
