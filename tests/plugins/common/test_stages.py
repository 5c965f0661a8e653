"""Iteration over the stages of a game."""

import numpy as np
from numpy.testing import assert_allclose

from nnpiv_core.data.problem import one_stage_problem
from nnpiv_plugins.common.stages import iter_stages
from tests.core.support import draw_game


def test_second_stage_target_is_w_times_the_fitted_g():
    game, rng, (Y, W, first, second, _) = draw_game(0)
    fitted, targets = {}, {}
    for name, stage, _ in iter_stages(game, fitted.get):
        assert list(stage.inputs) == [name]
        targets[name], fitted[name] = stage.moments[name].target, rng.normal(size=len(game))
    assert_allclose(targets["g"], Y[first])
    assert_allclose(targets["h"], (W * fitted["g"])[second])


def test_last_unknown_is_flagged_and_never_evaluated():
    stages = iter_stages(draw_game(0)[0], {"g": 0.0}.pop)
    assert [(name, is_last) for name, _, is_last in stages] == [("g", False), ("h", True)]


def test_one_stage_game_yields_its_outcome_as_the_target():
    Z, T, Y = np.random.default_rng(0).normal(size=(3, 60))
    [(name, stage, is_last)] = iter_stages(one_stage_problem(Z, T, Y).game, {}.pop)
    assert is_last
    assert_allclose(stage.moments[name].target, Y)
