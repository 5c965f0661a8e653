"""Scaling and centring a problem, and restoring the solution."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from nnpiv_core import Ensemble2IVL2, make_estimator, simulate
from nnpiv_core.estimators.base import is_nested
from tests.support import fit_estimator, parametrize_built_in


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_all_estimators_accept_groups_and_one_stage_estimators_accept_absorb(name):
    rng, unit = np.random.default_rng(0), np.arange(1200) // 4
    (z, u, e), effects = rng.normal(size=(3, 1200)), rng.normal(size=300)[unit]
    t, grid = z + effects + 0.5 * u, np.linspace(-2, 2, 9)
    estimator = make_estimator(name, random_state=0)
    if is_nested(estimator):
        fit_estimator(estimator, z, t - effects, np.abs(t - effects) + u + e, groups=unit)
    else:
        estimator.fit(z + effects, t, np.abs(t) + 9 * effects**2 + u + e, groups=unit, absorb=unit)
    assert np.var(estimator.predict(grid) - np.abs(grid)) < 0.2 * np.var(np.abs(grid))


def test_the_nested_fit_is_continuous_in_w():
    sample, linear = simulate.nested("sigmoid", n=300, d=2), LinearRegression()
    estimator = Ensemble2IVL2(linear, linear, linear)
    h, g = estimator.fit(*sample.data).predict(sample.B, sample.A)
    for W in (3.16, 3.17):
        np.testing.assert_allclose(
            estimator.fit(*sample.data, W=W).predict(sample.B, sample.A), [W * h, g]
        )
