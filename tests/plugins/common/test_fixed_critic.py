import numpy as np
import pytest

from nnpiv_core.data.problem import nested_problem, one_stage_problem
from nnpiv_plugins.common.fixed_critic import MAX_TERMS, FixedCritic
from nnpiv_plugins.common.linear import design


def test_payoff_and_score_match_cell_means_for_a_binary_instrument():
    rng = np.random.default_rng(0)
    z, weights = np.arange(90) % 3 == 0, rng.uniform(0.5, 2, 90)
    residual = z + rng.normal(size=90)
    fixed_critic = FixedCritic(one_stage_problem(z, z, 0 * residual, weights).game)
    weighted_residual = weights * residual
    is_other_in_cell = (z == z[:, None]) & ~np.eye(90, dtype=bool)
    critic = is_other_in_cell @ weighted_residual / (is_other_in_cell @ weights)
    payoff = np.average(residual * critic, weights=weights)
    assert fixed_critic.compute_row_payoffs({"g": residual}).mean() == pytest.approx(payoff)
    score = sum(
        weighted_residual[cell].sum() ** 2 / (weighted_residual[cell] ** 2).sum()
        for cell in (z, ~z)
    )
    assert fixed_critic.compute_score_statistic({"g": residual}, "g", linear=False) == (
        pytest.approx(score),
        2,
    )


@pytest.mark.parametrize("signal", [lambda Z: np.sin(2 * Z[:, 0]), lambda Z: Z[:, 0] * Z[:, 1]])
def test_payoff_is_the_mean_square_of_the_conditional_mean(signal):
    rng = np.random.default_rng(0)
    Z = rng.uniform(-2, 2, size=(20_000, 3))
    fixed_critic = FixedCritic(one_stage_problem(Z, Z, np.zeros(len(Z))).game)
    payoff = fixed_critic.compute_row_payoffs({"g": signal(Z) + rng.normal(size=len(Z))}).mean()
    assert payoff == pytest.approx(np.mean(signal(Z) ** 2), rel=0.05)


def test_payoff_of_noise_has_mean_zero():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(200, 3))
    fixed_critic = FixedCritic(one_stage_problem(Z, Z, np.zeros(200)).game)
    payoffs = [
        fixed_critic.compute_row_payoffs({"g": noise}).mean()
        for noise in rng.normal(size=(300, 200))
    ]
    assert abs(np.mean(payoffs)) < 3 * np.std(payoffs) / np.sqrt(300) < 0.01


def test_wide_instruments_are_reduced_to_principal_components():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=300)
    Z = factor[:, None] + rng.normal(size=(300, 2 * MAX_TERMS))
    payoffs = FixedCritic(one_stage_problem(Z, factor, np.zeros(300)).game).compute_row_payoffs(
        {"g": factor}
    )
    assert payoffs.mean() == pytest.approx(np.mean(factor**2), rel=0.1)


def test_chunked_nested_payoff_is_the_sum_of_the_subset_payoffs(monkeypatch):
    z, g, h = np.random.default_rng(0).normal(size=(3, 900))
    in_first_subset, zeros = np.arange(900) < 300, np.zeros(900)
    separate_payoffs = [
        FixedCritic(one_stage_problem(z[rows], z[rows], zeros[rows]).game).compute_row_payoffs(
            {"g": r[rows]}
        )
        for rows, r in ((in_first_subset, g), (~in_first_subset, h - g))
    ]
    monkeypatch.setattr(design, "CHUNK_ROWS", 64)
    monkeypatch.setattr(design, "MAX_CACHED_CELLS", 0)
    fixed_critic = FixedCritic(nested_problem(z, z, z, z, zeros, None, True, in_first_subset).game)
    assert fixed_critic.compute_row_payoffs({"g": g, "h": h}).mean() == pytest.approx(
        sum(map(np.mean, separate_payoffs))
    )
