"""Edge cases that must work, for every estimator."""

import copy
import pickle
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info

from nnpiv_core import WeakInstrumentWarning, make_estimator
from tests.support import (
    ENSEMBLES,
    draw_confounded,
    fill_learner_slots,
    fit_estimator,
    make_converged,
    make_short_run,
    parametrize_built_in,
)

every_estimator = pytest.mark.parametrize("name", parametrize_built_in("estimator"))
every_ensemble = pytest.mark.parametrize("name", ENSEMBLES)
Z, T, Y = draw_confounded(400)


def estimate_slope(model):
    return LinearRegression().fit(T, model.predict(T)).coef_[0]


@every_estimator
def test_instruments_equal_to_the_inputs_give_ols(name):
    ols_slope = LinearRegression().fit(T, Y).coef_[0]
    assert ols_slope > 1.4
    assert estimate_slope(fit_estimator(make_converged(name), T, T, Y)) == pytest.approx(
        ols_slope, abs=0.15
    )


@every_estimator
def test_instrument_that_acts_only_nonlinearly(name):
    z, confounder = np.random.default_rng(0).normal(size=(2, 500))
    z, confounder = np.r_[z, -z], np.r_[confounder, confounder]  # Exactly no linear first stage.
    t = z**2 + confounder
    error = fit_estimator(make_estimator(name, random_state=0), z, t, t + confounder).predict(t) - t
    assert np.mean(error**2) < t.var() / 3


@every_estimator
@pytest.mark.parametrize("level", [0.0, -3.5])
def test_constant_outcome(name, level):
    assert_allclose(
        fit_estimator(make_short_run(name), Z, T, np.full(len(Y), level)).predict(T),
        level,
        atol=1e-12,
    )


@every_estimator
def test_sixty_rows_give_a_non_constant_fit(name):
    assert estimate_slope(
        fit_estimator(make_converged(name), Z[:60], T[:60], Y[:60])
    ) == pytest.approx(1, abs=0.45)


@every_ensemble
@pytest.mark.parametrize("backend", ["lightgbm", "random_forest"])
def test_leaf_size_adapts_to_sixty_rows(name, backend):
    t = np.linspace(-1, 1, 60)
    estimator = make_converged(name, backend=backend, adversary=LinearRegression(), center="mean")
    penalty = {"alpha": 0.1} if "l2" in name else {}  # On 60 rows the default halves each stage.
    model = fit_estimator(estimator, t, t, np.sign(t), **penalty)
    low, high = model.predict([-0.8, 0.8])
    assert high - low > 0.5


@every_estimator
def test_sample_weight_is_honoured(name):
    z, t, y = draw_confounded(1000, curve=lambda t: t + 2 * np.abs(t))
    signs = np.resize([1, -1], len(y))  # The two halves of the rows cancel unless weights count.
    estimator = make_estimator(name, random_state=0)
    model = fit_estimator(estimator, z, t, signs * y, sample_weight=np.where(signs > 0, 99, 1))
    g_low, g_zero, g_high = model.predict([[-1.5, 0], [0, 0], [1.5, 0]])
    assert g_high - g_low == pytest.approx(3, abs=1.2)  # Ignoring the weights gives 0.
    assert (g_low + g_high) / 2 - g_zero > 0.5  # Beyond the linear centre, too.


@every_ensemble
def test_oracle_that_cannot_take_weights_is_an_error(name):
    estimator = make_short_run(name, adversary=KNeighborsRegressor())
    with pytest.raises(TypeError, match=r"adversary \(KNeighborsRegressor\).*sample_weight"):
        fit_estimator(estimator, Z, T, Y, sample_weight=1 + (Y > 0))


CLASSIFIERS = {
    "XGBClassifier": lambda: pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=3, max_depth=2, n_jobs=1
    ),
    "LGBMClassifier": lambda: LGBMClassifier(n_estimators=5, max_depth=2, verbosity=-1, n_jobs=1),
    "Pipeline": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "warm start": lambda: RandomForestClassifier(3, max_depth=3, warm_start=True),
}
REGRESSORS = {
    "Pipeline": lambda: make_pipeline(StandardScaler(), LinearRegression()),
    "warm start": lambda: RandomForestRegressor(5, max_depth=3, warm_start=True),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for name in ENSEMBLES for kind in (REGRESSORS if "l2" in name else CLASSIFIERS)],
)
def test_user_supplied_learners_fit_and_are_not_modified(name, kind):
    user_model = (REGRESSORS if "l2" in name else CLASSIFIERS)[kind]()
    before = pickle.dumps(user_model)
    estimator = make_short_run(
        name, n_iter=60 if name == "ensemble2_iv" else 20, **fill_learner_slots(name, user_model)
    )
    assert estimate_slope(fit_estimator(estimator, Z, T, Y)) == pytest.approx(1, abs=0.45)
    assert pickle.dumps(user_model) == before


def get_global_state():
    threads = [(pool["filepath"], pool["num_threads"]) for pool in threadpool_info()]
    return pickle.dumps((np.random.get_state(), random.getstate())), threads, warnings.filters[:]  # noqa: NPY002


@every_estimator
def test_random_state_determines_the_result(name):
    params = {"adversary": RandomForestRegressor(2, max_depth=2)} if name in ENSEMBLES else {}
    estimator, data = make_short_run(name, **params), draw_confounded(curve=np.abs)

    def fit_and_predict(**params):
        return fit_estimator(copy.deepcopy(estimator).set_params(**params), *data).predict(T)

    expected = fit_and_predict()
    np.random.random()  # noqa: NPY002
    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(fit_and_predict) for _ in range(2)]:
            assert_array_equal(future.result(), expected)
    if hasattr(estimator, "n_jobs"):
        assert_array_equal(fit_and_predict(n_jobs=2), expected)


@every_estimator
def test_fit_has_no_side_effects(name, tmp_path, monkeypatch, capfd):
    fit_estimator(
        make_short_run(name), Z, T, Y
    )  # Run the lazy imports and their initialization first.
    monkeypatch.chdir(tmp_path)
    before, data = get_global_state(), draw_confounded(400)
    fit_estimator(make_short_run(name), *data).predict(T)
    assert get_global_state() == before
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")
    assert all(map(np.array_equal, data, (Z, T, Y), strict=True))


@every_estimator
def test_verbose_shows_a_progress_bar(name, capsys):
    fit_estimator(make_short_run(name, verbose=True), Z, T, Y)
    assert "%|" in capsys.readouterr().err


@every_estimator
def test_weak_instruments_warn_and_are_reported(name):
    noise = np.column_stack([np.random.default_rng(1).normal(size=len(Y)), Z[:, 1]])
    with pytest.warns(WeakInstrumentWarning, match="first-stage F") as caught:
        model = fit_estimator(make_short_run(name), noise, T, Y)
    assert caught[0].filename.endswith("support.py")  # It points at the call of fit.
    assert all(strength[0] < 10 for strength in model.instrument_strength_.values())
    assert "are weak" in str(model.summary())
    with warnings.catch_warnings():
        warnings.simplefilter("error", WeakInstrumentWarning)
        fit_estimator(make_short_run(name), Z, T, Y)
