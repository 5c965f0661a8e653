import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import Coefficient, Derivative, DoseResponse, debias
from tests.plugins.inference.support import LINEAR_ENSEMBLE, LINEAR_NPIV
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded


def test_curves_are_plotted_by_name_and_combine_pointwise():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    Z, T, Y = draw_confounded(500)
    curves = {"_a $\\frac": DoseResponse(0, [2, 1]), "b": Derivative(0, [2, 1])}
    result = debias(LINEAR_NPIV, curves, Z, T, Y + 9)
    result.plot(ax=ax).figure.draw_without_rendering()
    assert_allclose(
        [linear.get_ydata() for linear in ax.lines], result.estimate.reshape(2, 2)[:, ::-1]
    )
    assert {*curves} < {text.get_text() for text in ax.get_legend().get_texts()}
    elasticity = np.array([2, 1]) * result["b"] / result["_a $\\frac"]
    assert_allclose(elasticity.estimate, [2, 1] * result.estimate[2:] / result.estimate[:2])
    assert_allclose(
        elasticity.plot(ax=ax).lines[-1].get_xydata()[::-1].T, [[2, 1], elasticity.estimate]
    )
    assert_allclose((1 / result).std_error, result.std_error / result.estimate**2)


def test_plot_shows_the_curve_and_escapes_names():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    Z, T, Y = draw_confounded(300)
    T = pd.DataFrame(T, columns=["$\\frac <b>$", "x"])
    result = debias(
        LINEAR_ENSEMBLE, DoseResponse(T.columns[0], [1, -1, 0]), Z, T, Y, random_state=0
    )
    ax = result.plot(ax=figure.subplots())
    figure.draw_without_rendering()
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), result.estimate[[1, 2, 0]])
    assert "<b>" not in result._repr_html_()


@IGNORE_WEAK_INSTRUMENTS
def test_unbounded_set_extends_to_the_axis_limits():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    first, second, third = figure.subplots(3)
    Z, T, Y = draw_confounded(500)
    result = debias(LINEAR_NPIV, [Coefficient(0), Coefficient(1)], Z, T, Y)
    result.rename("$\\frac", "x").plot(ax=first)
    np.testing.assert_allclose(
        np.array(first.collections[0].get_segments())[..., 0].T, result.conf_int()
    )
    noise = np.random.default_rng(1).normal(size=500)
    debias(LINEAR_NPIV, Coefficient(0), noise, T[:, 0], Y).plot(ax=second)
    np.testing.assert_allclose(second.collections[0].get_segments()[0][:, 0], second.get_xlim())
    debias(LINEAR_NPIV, DoseResponse(0, [-2, 2]), noise, T[:, 0], Y, random_state=0).plot(ax=third)
    y_values = third.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([y_values.min(), y_values.max()], third.get_ylim())
    figure.draw_without_rendering()


@IGNORE_WEAK_INSTRUMENTS
def test_two_rays_are_plotted_with_their_gap():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    z, u, e = np.random.default_rng(0).normal(size=(3, 500))
    result = debias(LINEAR_NPIV, Coefficient(0), z, u, z + u + e)
    bounds = np.array(result.plot(ax=ax).collections[0].get_segments())[..., 0]
    assert_allclose(bounds, np.clip(result.conf_set(), *ax.get_xlim()))
