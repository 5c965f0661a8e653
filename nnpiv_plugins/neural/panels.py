"""Fixed effects and clusters in minibatches."""

from collections.abc import Callable
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from nnpiv_core.plugin import TINY, Game, GradientCritic, Values
from nnpiv_plugins.common.linalg import count_effective_rows
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.effects import make_demeaner
from nnpiv_plugins.neural.device_data import DeviceData
from nnpiv_plugins.neural.kernel_critics import PairAdversary

# A factor is demeaned within minibatches if they average at least this many rows per level. A level
# is kept within one minibatch if that then holds at least this many levels.
MIN_PER_BATCH = 10


class AbsorbingCritic:
    """A critic that is orthogonal to the fixed effects.

    Each minibatch is demeaned by the factor with the most levels, and by factors with few levels.
    Any other factor has too few rows per level in a minibatch, so it is absorbed once per epoch.
    """

    def __init__(self, critic: GradientCritic, data: DeviceData, batch_size: int) -> None:
        self.critic, self.data = critic, data
        level_counts = data.arrays.moments["g"].absorbed.max(axis=0) + 1
        self._batch_factor_mask = level_counts * MIN_PER_BATCH <= batch_size
        self._batch_factor_mask[level_counts.argmax()] = True
        self._absorb = make_demeaner(data.arrays, "g")
        self._batch: Game | None = None
        self._factors: list[tuple[Tensor, Tensor]] = []

    def update_effects(self, learner: nn.Module) -> None:
        """Add to the target the least squares fixed effects of the learner's residual."""
        if not self._batch_factor_mask.all():
            data = self.data
            values = data.predict("g", [learner], data.arrays.inputs["g"])
            target = values - self._absorb(values - data.arrays.moments["g"].target)
            data.game.moments["g"].target.copy_(data.to_tensor(target))

    def __str__(self) -> str:
        return str(self.critic)

    def expose(self, batch: Game, residuals: Values) -> Values:
        return self._demean(batch, self.critic.expose(batch, self._demean(batch, residuals)))

    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        return self._evaluate_demeaned(self.critic.payoff, batch, residuals)

    def step(self, batch: Game, residuals: Values) -> Tensor:
        return self._evaluate_demeaned(self.critic.step, batch, residuals)

    def _evaluate_demeaned(
        self, get_payoff: Callable[[Game, Values], Tensor], batch: Game, residuals: Values
    ) -> Tensor:
        """The payoff with the penalty `f^2` applied to the demeaned f only."""
        residuals = self._demean(batch, residuals)
        if isinstance(getattr(self.critic, "adversary", None), PairAdversary):
            return get_payoff(batch, residuals)
        exposed = self.critic.expose(batch, residuals)
        between = exposed["g"] - self._demean(batch, exposed)["g"]
        return get_payoff(batch, {"g": residuals["g"] + between}) - batch.mean(between**2)

    def _demean(self, batch: Game, vectors: Values) -> Values:
        if batch is not self._batch:
            labels = compress(batch.moments["g"].absorbed.T.contiguous(), self._batch_factor_mask)
            # Codes below the batch size. `unique` and `bincount` would synchronize with the device.
            levels = [torch.searchsorted(column.sort().values, column) for column in labels]
            self._batch = batch
            self._factors = [(codes, _sum_by_level(codes, batch.weights)) for codes in levels]
        vector = vectors["g"]
        # Alternating projections, one sweep per factor: the target is already demeaned.
        for codes, level_weights in self._factors * len(self._factors):
            vector = vector - _sum_by_level(codes, batch.weights * vector) / level_weights
        return {"g": vector}


def _sum_by_level(codes: Tensor, values: Tensor) -> Tensor:
    """For each row, the sum of `values` over the rows with its code."""
    # A GPU sums in a nondeterministic order. Double precision hides the rounding differences.
    terms = values.double() if values.is_cuda else values
    return torch.zeros_like(terms).scatter_add_(0, codes, terms).gather(0, codes).to(values.dtype)


def make_shuffler(game: Game, batch_size: int) -> Callable[[int], Tensor]:
    """Permutes a game's rows. If a factor has many levels, each level's rows stay contiguous."""
    absorbed, device = game.moments["g"].absorbed, game.weights.device
    if absorbed is not None:
        levels = absorbed[:, absorbed.amax(dim=0).argmax()].long()
        if (count := int(levels.max()) + 1) * batch_size >= MIN_PER_BATCH * len(game):
            return lambda n: torch.randperm(count, device=device)[levels].argsort(stable=True)
    return lambda n: torch.randperm(n, device=device)


def count_independent_rows(game: Game) -> float:
    """`effective sample size / design effect`, for the moments of a centred game (Kish)."""
    design_effect = 1.0
    if game.clusters is not None:
        for name, moment in game.moments.items():
            weighted = game.weights * moment.share * make_demeaner(game, name)(moment.target)
            scores = weighted[:, None] * moment.instruments
            clustered = Clusters.from_game(game).compute_sum_variance(scores).sum()
            design_effect = max(design_effect, clustered / (np.sum(scores**2) + TINY))
    return count_effective_rows(game.weights) / design_effect
