import numpy as np
import pytest

from tests.core.support import draw_game


@pytest.mark.parametrize("seed", range(5))
def test_payoff_is_the_weighted_mean_over_each_moments_subset(seed):
    game, rng, (Y, W, first, second, weights) = draw_game(seed)
    g, h, f1, f2 = rng.normal(size=(4, len(game)))
    expected = np.average(2 * (g - Y) * f1 - f1**2, weights=weights * first)
    expected += np.average(2 * (h - W * g) * f2 - f2**2, weights=weights * second)
    payoff = game.payoff(game.residuals({"g": g, "h": h}), {"g": f1, "h": f2})
    assert payoff == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unknown", ["g", "h"])
def test_direction_is_minus_half_the_payoffs_gradient(seed, unknown):
    game, rng, _ = draw_game(seed)
    values, critics = (dict(zip("gh", rng.normal(size=(2, len(game))), strict=True)) for _ in "uf")
    step = rng.normal(size=len(game))
    perturbed = values | {unknown: values[unknown] + step}
    before, after = (game.payoff(game.residuals(point), critics) for point in (values, perturbed))
    assert after - before == pytest.approx(-2 * game.mean(game.directions(critics)[unknown] * step))
