"""The adversarial loop: on each minibatch the learners take a step, and then the critics do."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from nnpiv_core.errors import DivergenceError
from nnpiv_core.execution import track_progress
from nnpiv_core.game import Game
from nnpiv_core.protocols import GradientCritic, GradientLearner, Recorder, Values, Vector

Play = Callable[..., Sequence[Vector]]
"""One minibatch, as `play(batch, learner_moves=..., critic_moves=...)`: its payoff and size."""


def train(
    game: Game,
    learner: GradientLearner[Game],
    critic: GradientCritic[Game],
    history: Recorder,
    shuffle: Callable[[int], Vector],
    *,
    n_epochs: int,
    batch_size: int,
    mu: float = 0.0,
    ols_weight: float = 0.0,
    learner_every: int = 1,
    critic_every: int = 1,
    verbose: bool | int = False,
    compiler: Callable[[Play], Play] | None = None,
) -> Iterator[Any]:
    """Yield the learner's snapshot after each epoch.

    `shuffle(n)` permutes the row indices, in the game's own array type. The history gets each
    epoch's mean payoff and objective, which is the only transfer from the device.
    `compiler` may replace the function that plays a minibatch with a faster equivalent.
    """

    def compute_direction(batch: Game, values: Values) -> Values:
        residuals = batch.residuals(values)
        critic_values = critic.expose(batch, residuals)
        if ols_weight:
            critic_values = {
                name: f + ols_weight * residuals[name] for name, f in critic_values.items()
            }
        directions = batch.directions(critic_values)
        return {name: batch.weights * (d - mu * values[name]) for name, d in directions.items()}

    def play(batch: Game, learner_moves: bool, critic_moves: bool) -> Sequence[Vector]:
        if learner_moves:
            learner.step(batch, partial(compute_direction, batch))
        values = learner.values(batch)
        compute_payoff = critic.step if critic_moves else critic.payoff
        return compute_payoff(batch, batch.residuals(values)), batch.size(values)

    play_batch: Play = play if compiler is None else compiler(play)
    slices = split_batches(len(game), batch_size)
    for epoch in track_progress(range(n_epochs), "epochs", verbose):
        shuffled = game.map(itemgetter(shuffle(len(game))))
        metrics = [
            play_batch(
                shuffled.map(itemgetter(rows)),  # Weights and shares stay the whole sample's.
                learner_moves=step % learner_every == 0,
                critic_moves=step % critic_every == 0,
            )
            for step, rows in enumerate(slices, start=epoch * len(slices))
        ]
        payoff, size = (float(sum(column)) / len(slices) for column in zip(*metrics, strict=True))
        if not math.isfinite(payoff + size):
            raise DivergenceError(
                f"In epoch {epoch}, the loss of the {learner} against the {critic} stopped being "
                "finite. Lower learner_lr and adversary_lr, and check that neither returns NaN."
            )
        history.record(payoff=payoff, objective=payoff + mu * size)
        yield learner.snapshot()


def split_batches(n: int, batch_size: int) -> list[slice]:
    """Split n rows into batches of nearly equal size, and of at least two rows."""
    n_batches = min(math.ceil(n / batch_size), max(n // 2, 1))
    return [
        slice(index * n // n_batches, (index + 1) * n // n_batches) for index in range(n_batches)
    ]
