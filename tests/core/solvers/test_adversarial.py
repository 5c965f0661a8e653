"""The adversarial loop, driven by linear players in plain NumPy."""

import numpy as np
import pytest

from nnpiv_core import DivergenceError, simulate
from nnpiv_core.data.problem import nested_problem, one_stage_problem
from nnpiv_core.solvers.adversarial import split_batches, train
from nnpiv_core.solvers.history import History


class LinearLearner:
    def __init__(self, game, lr, log):
        self.slopes = {name: np.zeros(X.shape[1]) for name, X in game.inputs.items()}
        self.lr, self.log = lr, log

    def __str__(self):
        return "linear learner"

    def values(self, batch):
        return {name: X @ self.slopes[name] for name, X in batch.inputs.items()}

    def step(self, batch, direction):
        self.log.append("learner")
        for name, d in direction(self.values(batch)).items():
            self.slopes[name] = self.slopes[name] + self.lr * 2 * d @ batch.inputs[name] / len(d)

    def snapshot(self):
        return dict(self.slopes)


class LinearCritic:
    def __init__(self, game, lr, log):
        self.slopes = {
            name: np.zeros(moment.instruments.shape[1]) for name, moment in game.moments.items()
        }
        self.lr, self.log, self.batches = lr, log, []

    def expose(self, batch, residuals):
        return {
            name: moment.instruments @ self.slopes[name] for name, moment in batch.moments.items()
        }

    def payoff(self, batch, residuals):
        return batch.payoff(residuals, self.expose(batch, residuals))

    def step(self, batch, residuals):
        self.log.append("critic")
        self.batches.append((batch, residuals))
        payoff, critics = self.payoff(batch, residuals), self.expose(batch, residuals)
        for name, moment in batch.moments.items():
            d = batch.weights * moment.share * (residuals[name] - critics[name])
            self.slopes[name] += self.lr * 2 * d @ moment.instruments / len(d)
        return payoff


def run_training(game, **schedule):
    log, history = [], History()
    learner, critic = LinearLearner(game, 0.1, log), LinearCritic(game, 0.2, log)
    schedule = {"n_epochs": 600, "batch_size": len(game)} | schedule
    shuffle = np.random.default_rng(0).permutation
    return list(train(game, learner, critic, history, shuffle, **schedule)), history, critic


def compute_projection(Z, weights):
    """P with `r' P r = max_f E_n[weights (2 r f - f^2)]` over the span of Z."""
    weighted = Z * weights[:, None]
    return weighted @ np.linalg.solve(Z.T @ weighted, weighted.T) / len(Z)


@pytest.fixture
def linear_data():
    sample = simulate.many("linear", n=120, d=2)
    return sample.Z / 2, sample.T, sample.Y


@pytest.mark.parametrize(("mu", "ols_weight"), [(0, 0), (0.3, 0), (0.1, 0.5)])
def test_linear_players_reach_penalised_two_stage_least_squares(linear_data, mu, ols_weight):
    Z, T, Y = linear_data
    n = len(Y)
    snapshots, history, _ = run_training(
        one_stage_problem(*linear_data).game, mu=mu, ols_weight=ols_weight
    )
    P = compute_projection(Z, np.ones(n))
    loss = P + ols_weight * np.eye(n) / n
    slopes = np.linalg.solve(T.T @ loss @ T + mu * T.T @ T / n, T.T @ loss @ Y)
    np.testing.assert_allclose(snapshots[-1]["g"], slopes, atol=1e-7)
    g, metrics = T @ slopes, history.arrays()
    assert metrics["payoff"][-1] == pytest.approx((g - Y) @ P @ (g - Y), abs=1e-7)
    assert metrics["objective"][-1] - metrics["payoff"][-1] == pytest.approx(mu * np.mean(g**2))


def test_nested_game_with_w_subsets_and_weights_reaches_its_closed_form():
    rng, n, mu = np.random.default_rng(0), 150, 0.2
    C, D = rng.normal(size=(2, n, 2))
    A, B = D + 0.5 * C, C + 0.3 * rng.normal(size=(n, 2))
    Y, W, weights = A.sum(axis=1) + rng.normal(size=n), *rng.uniform(0.5, 1.5, (2, n))
    first, second = np.arange(n) % 3 > 0, np.arange(n) % 2 > 0
    game = nested_problem(A, B, C, D, Y, W, True, first, second, weights).game
    final = run_training(game, mu=mu)[0][-1]

    weights, zero = weights / weights.mean(), np.zeros((n, 2))
    P1, P2 = (
        compute_projection(Z, weights * rows / np.mean(weights * rows))
        for Z, rows in ((D, first), (C, second))
    )
    G, H = np.hstack([A, zero]), np.hstack([zero, B])
    R = H - W[:, None] * G
    size = (G.T * weights @ G + H.T * weights @ H) / n
    expected = np.linalg.solve(G.T @ P1 @ G + R.T @ P2 @ R + mu * size, G.T @ P1 @ Y)
    np.testing.assert_allclose(np.r_[final["g"], final["h"]], expected, atol=1e-7)


def test_critics_step_against_the_updated_learners(linear_data):
    snapshots, _, critic = run_training(one_stage_problem(*linear_data).game, n_epochs=3)
    assert critic.log == ["learner", "critic"] * 3
    batch, residuals = critic.batches[-1]
    expected = batch.inputs["g"] @ snapshots[-1]["g"] - batch.moments["g"].target
    np.testing.assert_allclose(residuals["g"], expected)


def test_update_schedule_is_counted_across_epochs(linear_data):
    game = one_stage_problem(*linear_data).game
    _, history, critic = run_training(game, n_epochs=12, learner_every=3, critic_every=2)
    assert (critic.log.count("learner"), critic.log.count("critic")) == (4, 6)
    assert len(history.arrays()["payoff"]) == 12


def test_compiler_is_called_once_and_its_result_runs_every_batch(linear_data):
    calls = []

    def compiler(play):
        calls.append("compiled")
        return lambda batch, **flags: calls.append(len(batch)) or play(batch, **flags)

    game, schedule = one_stage_problem(*linear_data).game, {"n_epochs": 2, "batch_size": 60}
    compiled, uncompiled = (
        run_training(game, compiler=option, **schedule)[0] for option in (compiler, None)
    )
    assert calls == ["compiled", 60, 60, 60, 60]
    np.testing.assert_array_equal(compiled[-1]["g"], uncompiled[-1]["g"])


def test_epoch_visits_each_row_once_with_the_global_shares():
    data, first = simulate.nested(n=100, d=1).data, np.arange(100) < 20
    game = nested_problem(*data, subsetted=True, subset_ind1=first).game
    batches = [batch for batch, _ in run_training(game, n_epochs=1, batch_size=7)[2].batches]
    visited = np.concatenate([batch.inputs["g"][:, 0] for batch in batches])
    np.testing.assert_array_equal(np.sort(visited), np.sort(data[0][:, 0]))
    assert set(np.concatenate([batch.moments["g"].share for batch in batches])) == {0, 5}


@pytest.mark.parametrize(
    ("n", "batch_size", "sizes"), [(101, 100, [50, 51]), (5, 1, [2, 3]), (10, 99, [10])]
)
def test_no_batch_has_a_single_row(n, batch_size, sizes):
    assert [rows.stop - rows.start for rows in split_batches(n, batch_size)] == sizes


def test_non_finite_loss_error_names_the_player_and_the_epoch(linear_data):
    game = one_stage_problem(*linear_data).game
    learner = LinearLearner(game, 0.1, [])
    epochs = train(
        game, learner, LinearCritic(game, 0.1, []), History(), np.arange, n_epochs=5, batch_size=60
    )
    next(epochs)
    learner.lr = np.nan
    with pytest.raises(DivergenceError, match=r"epoch 1.*linear learner"):
        next(epochs)
