"""Every backend, by name, in every ensemble estimator."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from nnpiv_core import make_estimator, make_oracle, simulate
from nnpiv_core.estimators.base import is_nested
from tests.support import ENSEMBLES, make_short_run, parametrize_built_in

ONE_STAGE = simulate.single("abs", n=1000)
NESTED = simulate.nested("sigmoid", n=1000, d=1)


def compute_regression_mse(X, Y, points, expected):
    regression = HistGradientBoostingRegressor(max_iter=30, max_depth=3).fit(X, Y)
    return np.mean((regression.predict(points) - expected) ** 2)


@pytest.mark.parametrize("backend", parametrize_built_in("backend"))
@pytest.mark.parametrize("name", ENSEMBLES)
def test_mse_is_lower_than_that_of_regression_without_instruments(name, backend):
    n_iter = 8 if name == "ensemble_iv_star" else 16
    estimator = make_estimator(name, backend=backend, n_iter=n_iter, random_state=0)
    if is_nested(estimator):
        error = NESTED.mse(estimator.fit(*NESTED.data, n_burn_in=2))
        assert error < compute_regression_mse(NESTED.B, NESTED.Y, NESTED.B_test, NESTED.h_test)
    else:
        error = ONE_STAGE.mse(estimator.fit(*ONE_STAGE.data))
        assert error < compute_regression_mse(
            ONE_STAGE.T, ONE_STAGE.Y, ONE_STAGE.T_test, ONE_STAGE.g_test
        )


@pytest.mark.parametrize("name", ["ensemble2_iv", "ensemble2_iv_l2", "nested_npiv"])
def test_h_is_proportional_to_w(name):
    estimator = make_estimator(name, random_state=0)
    unscaled = estimator.fit(*NESTED.data).predict(NESTED.B_test)
    for W in 0.003, 3.17, 500, 2000:
        scaled = estimator.fit(*NESTED.data, W=W).predict(NESTED.B_test)
        np.testing.assert_allclose(scaled / W, unscaled, atol=1e-6)


def test_oracle_role_is_inferred_from_the_bind_signature():
    class CachedOracle:
        def bind(self, X, cache=True):
            return make_oracle("lightgbm", "classification").bind(X)

    custom, built_in = (
        make_short_run("ensemble_iv", learner=learner) for learner in (CachedOracle(), "lightgbm")
    )
    assert ONE_STAGE.mse(custom.fit(*ONE_STAGE.data)) == ONE_STAGE.mse(
        built_in.fit(*ONE_STAGE.data)
    )
    with pytest.raises(TypeError, match="adversary needs a regression oracle"):
        custom.fit(*ONE_STAGE.data, adversary=make_oracle("lightgbm", "classification"))
