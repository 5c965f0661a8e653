import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import draw_confounded, fit_estimator, make_short_run

N = 240
Z, T, Y = draw_confounded(N)


@pytest.mark.parametrize("name", ["npiv", "ensemble_iv", "ensemble2_iv_l2"])
def test_extreme_magnitudes_fit_or_raise(name):
    expected = fit_estimator(make_short_run(name), Z, T, Y).predict(T)
    for unit in 2.0**160, 2.0**-160:
        model = fit_estimator(
            make_short_run(name), Z / unit, T / unit, Y * unit, sample_weight=np.full(N, unit**6)
        )
        assert_allclose(model.predict(T / unit) / unit, expected, atol=1e-6)
        with pytest.raises(ValueError, match=r"of Y has the magnitude.*Change its units"):
            fit_estimator(make_short_run(name), Z, T, Y * unit**4)


def test_oversized_data_is_rejected_before_it_is_copied():
    oversized = np.broadcast_to(np.float32(1), (10**9, 1000))  # No machine could hold its copy.
    with pytest.raises(ValueError, match="limit is 500,000,000 cells"):
        make_short_run("npiv").fit(oversized, oversized, oversized[:, 0])
