import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from nnpiv_core import IVRegressor, MissingLibraryError, plot_fit, plot_history
from tests.support import (
    draw_confounded,
    fit_estimator,
    get_fit_arguments,
    make_short_run,
    parametrize_built_in,
)

Z, T, Y = draw_confounded(curve=lambda t: t + np.abs(t))


@cache
def get_fitted_model(name):
    return fit_estimator(make_short_run(name), Z, T, Y)


@pytest.fixture
def ax():
    return pytest.importorskip("matplotlib.figure").Figure().subplots()


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_plot_fit_draws_the_fit_2sls_and_ols(name, ax):
    model = get_fitted_model(name)
    fit_line, tsls_line, ols_line = plot_fit(model, *get_fit_arguments(model, Z, T, Y), ax=ax).lines
    first_stage = LinearRegression().fit(Z, T).predict(Z)
    for line, predictor in (
        (fit_line, model),
        (tsls_line, LinearRegression().fit(first_stage, Y)),
        (ols_line, LinearRegression().fit(T, Y)),
    ):
        x, y = line.get_xydata()[10]
        assert y == pytest.approx(predictor.predict(T * [0, 1] + [x, 0]).mean(), abs=1e-5)


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_plot_history_draws_the_history(name, ax):
    model = get_fitted_model(name)
    for line in plot_history(model, ax).lines:
        assert_allclose(line.get_ydata(), model.history_[line.get_label()])
    assert len(ax.lines) == 2


def test_user_text_is_not_parsed_as_mathtext(ax):
    column, levels = r"$\spend_$", [r"$\low$", r"$\vast$"]  # These are invalid mathtext.
    frame = pd.DataFrame({"z": Z[:, 0], "t": T[:, 0], column: np.where(T[:, 1] < 0, *levels)})
    model = IVRegressor("ensemble_iv_l2", "t", "z", column).fit(frame, Y)
    plot_fit(model, frame, Y, column=column, ax=ax).figure.draw_without_rendering()
    assert ax.get_xlabel() == column
    assert [label.get_text() for label in ax.get_xticklabels()] == levels
    expected = [model.predict(frame.assign(**{column: level})).mean() for level in levels]
    assert_allclose(ax.lines[0].get_ydata(), expected)


def test_without_matplotlib_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingLibraryError, match=r'pip install "nnpiv-core\[plot\]"'):
        plot_history(get_fitted_model("ensemble_iv_l2"))


@pytest.mark.parametrize("history", [{}, {"payoff": [2, 1]}, {"objective": []}, {"loss": [1]}])
def test_plot_history_skips_missing_metrics(history, ax):
    model = fit_estimator(make_short_run("npiv", backends=[]), Z, T, Y)
    model.history_ = history
    labels = [line.get_label() for line in plot_history(model, ax).lines]
    assert labels == ["payoff"] * ("payoff" in history)
    assert bool(ax.texts) != bool(labels)
