"""A plugin's backend behaves as a built-in one does."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

from nnpiv_core import EnsembleIV, EnsembleIVL2, make_oracle
from nnpiv_core.conformance import check_oracle
from nnpiv_core.plugin import resolve_oracle
from tests.core.support import make_backend_source
from tests.support import draw_confounded

TREE = "sklearn.tree:DecisionTreeRegressor"
BOOSTING = "nnpiv_plugins.lightgbm.oracles:LightGBMRegression"


@pytest.mark.parametrize("factory", [TREE, BOOSTING])
def test_regression_only_backend_fits_a_bounded_estimator(install_plugin, factory):
    install_plugin("trees", make_backend_source("trees", factory))
    Z, T, Y = draw_confounded(600, curve=np.abs)
    model = EnsembleIV(learner="trees", n_iter=15, center="linear", random_state=0)
    model = pickle.loads(pickle.dumps(model.set_params(learner__max_depth=2).fit(Z, T, Y)))
    expected = np.abs(T[:, 0]) + T[:, 1]
    assert np.mean((model.predict(T) - expected) ** 2) < 0.25  # Linear IV's MSE is 0.45.


def test_sign_of_a_regression_conforms_and_keeps_its_declarations():
    regression = make_oracle("lightgbm", "regression", params={"monotone_constraints": [1]})
    slot = resolve_oracle("learner", regression, "classification")
    assert slot.oracle.constrained
    assert not slot.needs_dummies()
    assert slot.list_positional_params() == ["monotone_constraints"]
    assert check_oracle(make_oracle("lightgbm", "regression"), "classification").failures == {}


@pytest.mark.parametrize("estimator_class", [EnsembleIV, EnsembleIVL2])
@pytest.mark.parametrize(
    ("factory", "key"), [(TREE, "max_depth"), ("sklearn.ensemble:BaggingRegressor", "n_estimators")]
)
def test_scikit_learn_plugin_parameters_need_no_prefix(
    install_plugin, estimator_class, factory, key
):
    install_plugin("trees", make_backend_source("trees", factory))
    model = clone(estimator_class(backend="trees").set_params(**{f"learner__{key}": 3}))
    assert model.get_params()[f"learner__{key}"] == getattr(model.learner.estimator, key) == 3
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        model.set_params(learner__depth=3)


@pytest.mark.parametrize(
    "model", [EnsembleIVL2(backend="neighbors"), EnsembleIV(adversary="neighbors", n_iter=10)]
)
def test_backend_without_weights_fits_heteroskedastic_data(install_plugin, model):
    source = make_backend_source("neighbors", "sklearn.neighbors:KNeighborsRegressor")
    install_plugin("neighbors", source)
    z, u = np.random.default_rng(0).normal(size=(2, 800))
    t = z + u
    model = clone(model).fit(z, t, t + u * np.exp(0.7 * z), random_state=0)
    assert np.polyfit(t, model.predict(t), 1)[0] == pytest.approx(1, abs=0.2)  # OLS gives 1.6.
