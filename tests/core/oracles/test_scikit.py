"""Meta-estimators, metadata routing and scikit-learn's configuration in a slot."""

from threading import get_ident

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nnpiv_core import NPIV, AverageDerivative, EnsembleIVL2, debias
from nnpiv_core.plugin import ScikitRegression, resolve_oracle
from tests.support import draw_confounded

Z, T, Y = draw_confounded(400)
WEIGHTS = np.where(T[:, 0] > 0, 1.9, 0.1)
STACK = StackingRegressor([("ridge", Ridge())], cv=2)
PIPELINE = make_pipeline(StandardScaler(), Ridge(100))


def fit_values(estimator):
    return ScikitRegression(estimator).bind(T, WEIGHTS)(Y, 0).fitted


@pytest.mark.parametrize("learner", [STACK, make_pipeline(StandardScaler(), STACK)])
def test_predict_may_be_absent_before_fit(learner):
    assert not hasattr(learner, "predict")
    model = EnsembleIVL2(learner=learner, n_iter=2, random_state=0).fit(Z, T, Y)
    assert np.diff(model.predict([[0, 0], [1, 0]]))[0] == pytest.approx(1, abs=0.25)


def test_transformer_is_rejected():
    with pytest.raises(TypeError, match="fit and predict"):
        resolve_oracle("learner", make_pipeline(StandardScaler()), "regression")


@pytest.mark.parametrize(
    "estimator",
    [
        StackingRegressor([("neighbors", KNeighborsRegressor())]),
        StackingRegressor([("ridge", Ridge())], KNeighborsRegressor()),
        VotingRegressor([("pipeline", PIPELINE)]),
        TransformedTargetRegressor(KNeighborsRegressor()),
    ],
)
def test_meta_estimator_takes_weights_only_if_its_members_do(estimator):
    assert not resolve_oracle("learner", estimator, "regression").takes_weights()


@pytest.mark.parametrize(
    "estimator",
    [
        STACK,
        PIPELINE,
        GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=2),
        TransformedTargetRegressor(PIPELINE),
        AdaBoostRegressor(n_estimators=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_need_no_metadata_requests(estimator):
    expected = fit_values(estimator)
    with config_context(enable_metadata_routing=True, enable_metadata_auto_requests=False):
        assert_array_equal(fit_values(estimator), expected)


@config_context(enable_metadata_routing=True)
def test_metadata_requests_are_honoured():
    steps = (step.set_fit_request(sample_weight=True) for step in (StandardScaler(), Ridge(100)))
    pipeline = make_pipeline(*steps)
    voting = VotingRegressor([("pipeline", pipeline)])
    assert resolve_oracle("learner", voting, "regression").takes_weights()
    assert_allclose(fit_values(voting), pipeline.fit(T, Y, sample_weight=WEIGHTS).predict(T))


def test_worker_threads_get_the_callers_configuration():
    calls = set()

    class RecordingRidge(Ridge):
        def fit(self, X, y):
            calls.add((get_ident(), get_config()["working_memory"]))
            return super().fit(X, y)

    class RecordingNPIV(NPIV):
        def predict(self, T):
            calls.add((get_ident(), get_config()["working_memory"]))
            return super().predict(T)

    with config_context(working_memory=77), parallel_config("threading"):
        EnsembleIVL2(learner=RecordingRidge(), n_iter=1, n_jobs=2).fit(Z, T, Y)
        debias(RecordingNPIV([]), AverageDerivative(0), Z, T, Y, n_folds=2, n_jobs=2)
    threads, values = map(set, zip(*calls, strict=True))
    assert threads - {get_ident()}
    assert values == {77}
