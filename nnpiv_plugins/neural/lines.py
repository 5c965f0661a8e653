"""Holding the default network's slopes to the linear moment conditions."""

from typing import Any

import torch

from nnpiv_core.plugin import Game
from nnpiv_plugins.common.linear.iv import fit_linear_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.linear.strength import has_strong_instruments
from nnpiv_plugins.neural.defaults import LARGE_SAMPLE_ROWS


class LinearIVCorrection:
    """Restores the IV slopes, which a critic that overfits biases toward least squares."""

    def __init__(self, stage: LinearStage) -> None:
        self.stage = stage
        self.inputs = [
            torch.tensor(X, dtype=torch.float32, device="cpu")
            for X in (stage.X, stage.X * stage.exogenous)
        ]

    @classmethod
    def from_game(cls, game: Game) -> LinearIVCorrection | None:
        """None with weak instruments, or on a large sample, where a critic barely overfits."""
        if len(game) <= LARGE_SAMPLE_ROWS and has_strong_instruments(stage := LinearStage(game)):
            return cls(stage)
        return None

    @torch.no_grad()
    def __call__(self, snapshot: Any) -> None:
        """Add to a `SplineNetwork` the linear IV fit of its residual.

        The treatments' slopes ignore the network's terms in the covariates alone. The instruments
        are valid without those, and their overfitting would offset a biased slope.
        """
        stage = self.stage
        values, covariate_terms = (snapshot(rows).numpy() for rows in self.inputs)
        stage = stage.with_target(stage.moment.target - values)
        line = fit_linear_iv(stage, stage.fitted, offset=stage.residualize(covariate_terms))
        snapshot.intercept += line.intercept
        snapshot.slopes += torch.from_numpy(line.slopes / snapshot.linear_gain)
