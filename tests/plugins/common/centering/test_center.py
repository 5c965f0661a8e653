"""The default centre of the ensemble and neural estimators."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from nnpiv_core import NPIV, EnsembleIV, EnsembleIVL2, make_estimator
from tests.benchmarks import studies
from tests.plugins.common.centering.support import CENTRED_ESTIMATORS
from tests.support import IGNORE_WEAK_INSTRUMENTS


def fit_slope(estimator, z, t, Y):
    return np.polyfit(t, estimator.fit(z, t, Y, random_state=0).predict(t), 1)[0]


@pytest.mark.parametrize("name", CENTRED_ESTIMATORS)
@pytest.mark.parametrize("design", ["dominant_covariate", "many_instruments", "state_policy"])
@IGNORE_WEAK_INSTRUMENTS
def test_mean_slope_is_within_one_std_error_of_jackknife_iv(name, design):
    study = studies.CONSTANT[design](np.random.default_rng(0))
    std_error = {"dominant_covariate": 0.022, "many_instruments": 0.1, "state_policy": 0.2}[design]
    fitted, linear_fit = (
        study.fit(estimator) for estimator in (make_estimator(name, random_state=0), NPIV([]))
    )
    assert study.compute_mean_slope(fitted) == pytest.approx(
        study.compute_mean_slope(linear_fit), abs=std_error
    )


@pytest.mark.parametrize(
    "estimator",
    [
        EnsembleIVL2(learner=HistGradientBoostingRegressor(max_iter=20)),
        EnsembleIVL2(LinearRegression(), LinearRegression()),
        EnsembleIV(learner=HistGradientBoostingClassifier(max_iter=3, learning_rate=1), n_iter=40),
    ],
)
def test_user_learner_preserves_the_slope_with_weaker_instruments(estimator):
    z, u, e = np.random.default_rng(0).normal(size=(3, 2000))
    data = z, (t := 0.3 * z + u), t + u + e
    assert fit_slope(estimator, *data) == pytest.approx(fit_slope(NPIV([]), *data), rel=0.2)
