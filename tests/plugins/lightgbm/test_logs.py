"""The oracles print nothing, and leave LightGBM's log level as it was."""

import lightgbm
import pytest

from nnpiv_core import NPIV, EnsembleIV, make_oracle
from tests.support import draw_confounded

Z, T, Y = draw_confounded()


def train_booster(**params):
    lightgbm.train({"num_threads": 1} | params, lightgbm.Dataset(T, Y), num_boost_round=1)


@pytest.mark.parametrize("verbosity", [-1, 1])
def test_fit_is_silent_and_preserves_the_log_level(verbosity, capfd):
    train_booster(verbosity=verbosity)
    capfd.readouterr()
    for model in NPIV(["lightgbm"]), EnsembleIV(n_iter=2):
        model.fit(Z, T, Y, random_state=0).predict(T)
    assert capfd.readouterr() == ("", "")
    train_booster()
    assert ("[LightGBM] [Info]" in capfd.readouterr().out) == (verbosity == 1)


def test_verbosity_in_params_enables_the_logs(capfd):
    make_oracle("lightgbm", "regression", params={"verbose": 1}).bind(T, None)(Y, 0)
    assert "[LightGBM] [Info]" in capfd.readouterr().out
