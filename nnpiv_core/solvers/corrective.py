"""The corrective loop: keep every oracle response, and solve the game over their spans.

The objective is ill-posed, so more rounds are not better. Every response is cross-fitted, and the
spans stop growing once no critic finds a significant violation on held-out rows.
"""

from collections.abc import Callable, Sequence

from nnpiv_core.errors import annotate_round
from nnpiv_core.execution import track_progress
from nnpiv_core.protocols import Corrector, Recorder


def correct(
    players: Sequence[Corrector],
    objective: Callable[[], dict[str, float]],
    history: Recorder,
    *,
    n_iter: int,
    significant: float,
    verbose: bool | int = False,
) -> None:
    """Play until no violation has a z statistic of `significant`, or for `n_iter` rounds.

    The history gets the metrics from `objective()` at the start of each round, and
    the largest violation that the round found.
    """
    for round_number in track_progress(range(1, n_iter + 1), "rounds", verbose):
        metrics = objective()
        with annotate_round(round_number):
            violation = max(player.improve() for player in players)
        history.record(**metrics, violation=violation)
        if violation < significant:
            break
