"""The ensemble loop: fictitious play, in which each side responds to the other's past."""

from collections.abc import Mapping

import numpy as np

from nnpiv_core.errors import annotate_round
from nnpiv_core.execution import track_progress
from nnpiv_core.game import Game
from nnpiv_core.protocols import Array, Critic, Learner, Predictor, Recorder


def play(
    game: Game,
    learners: Mapping[str, Learner],
    critics: Mapping[str, Critic],
    history: Recorder,
    *,
    n_iter: int,
    n_burn_in: int = 0,
    mu: float = 0.0,
    verbose: bool | int = False,
) -> dict[str, list[tuple[float, Predictor]]]:
    """Each unknown as a weighted sum: the mean of the `n_iter` learners that follow the burn-in.

    The history gets the payoff and the objective at the start of each round, and at the end.
    """
    averages = {name: np.zeros(len(game)) for name in game.inputs}
    members: dict[str, list[tuple[float, Predictor]]] = {name: [] for name in game.inputs}

    def fit_critics() -> dict[str, Array]:
        residuals = game.residuals(averages)
        critic_values = {name: critic.expose(residuals[name]) for name, critic in critics.items()}
        payoff = game.payoff(residuals, critic_values)
        history.record(payoff=payoff, objective=payoff + mu * game.size(averages))
        return critic_values

    for round_number in track_progress(range(1, n_burn_in + n_iter + 1), "rounds", verbose):
        t = round_number if round_number <= n_burn_in else round_number - n_burn_in
        with annotate_round(round_number):
            for name, direction in game.directions(fit_critics()).items():
                predictor, fitted = learners[name].respond(direction, t)
                averages[name] += (fitted - averages[name]) / t
                if round_number > n_burn_in:
                    members[name].append((1 / n_iter, predictor))
    with annotate_round(n_burn_in + n_iter):
        fit_critics()
    return members
