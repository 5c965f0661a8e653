import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core.plugin import one_stage_problem
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.control_function import ControlFunction

z, u, e = np.random.default_rng(0).normal(size=(3, 3000))


def make_model(t, Y, Z=z):
    stage = LinearStage(one_stage_problem(Z, t, Y).game)
    return ControlFunction.from_first_stage(stage, stage.fitted)


def test_linear_control_gives_the_2sls_slope():
    model = make_model(t := z + u, Y := t + u + e)
    slope = np.cov(z, Y)[0, 1] / np.cov(z, t)[0, 1]
    assert_allclose(model.unpenalized.regress(model.stage.target)[0], slope)


@pytest.mark.parametrize("confounding", [u, np.abs(u) - 0.8, u * np.tanh(2 * z)])
def test_values_recover_the_confounded_part_of_the_error(confounding):
    model = make_model(t := z + u, t + confounding + 0.3 * e)
    values = model.fit_values(model.features.take(np.arange(0)), [])
    assert np.var(values - confounding) < 0.02 * np.var(confounding)


@pytest.mark.parametrize("transform", [np.exp, np.tanh, np.sign, lambda index: index.clip(0)])
def test_independence_holds_only_for_an_additive_first_stage(transform):
    assert make_model(z + u, u + e).is_independent
    assert not make_model(transform(z + u), u + e).is_independent


def test_model_is_credible_only_if_a_linear_error_is_dependent():
    """With a weak instrument a transformed treatment passes the test of independence."""
    t = np.tanh(0.1 * z + u)
    transformed = make_model(t, t + 2 * u + 0.2 * e)
    assert transformed.is_independent
    assert not transformed.is_credible(noise=0.2 * e)
    assert make_model(z + u, np.abs(z + u) + 2 * u + 0.2 * e).is_credible(noise=0.2 * e)


def test_first_stage_without_a_residual_has_no_control_function():
    assert make_model(z + u, e, np.c_[z, u]) is None
