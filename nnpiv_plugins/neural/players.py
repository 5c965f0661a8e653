"""Networks as the players of the adversarial loop."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import torch
from torch import Tensor, nn

from nnpiv_core.plugin import Game, Values
from nnpiv_plugins.neural.modes import TrainingMode, flatten_layers
from nnpiv_plugins.neural.modules import make_copier
from nnpiv_plugins.neural.networks import SplineNetwork
from nnpiv_plugins.neural.optimizer import FlatOptimizer, OptimizerSettings
from nnpiv_plugins.neural.passes import Pass, compile_pass, needs_autograd

type Networks = dict[str, nn.Module]


class NetworkPlayer:
    """One side of the game: named networks that are in training mode only while they step."""

    def __init__(
        self, slots: dict[str, str], networks: Networks, settings: OptimizerSettings
    ) -> None:
        container = nn.ModuleDict(networks)
        self.label, self.networks = " and ".join(slots.values()), networks
        self.optimizer = FlatOptimizer(container, settings)
        self.training_mode = TrainingMode(container)
        self.needs_autograd = any(map(needs_autograd, map(flatten_layers, networks.values())))
        self.evaluation = {name: compile_pass(network) for name, network in networks.items()}
        with self.training_mode:
            self.training = {name: compile_pass(network) for name, network in networks.items()}

    def __str__(self) -> str:
        return f"{self.label} (torch)"

    def evaluate(self, inputs: Values) -> Values:
        with torch.no_grad() if self.needs_autograd else nullcontext():
            return {name: run(inputs[name]).output for name, run in self.evaluation.items()}

    def forward(self, inputs: Values) -> dict[str, Pass]:
        with self.training_mode:
            return {name: run(inputs[name]) for name, run in self.training.items()}

    def step_along(self, passes: dict[str, Pass], direction: Callable[[Values], Values]) -> Values:
        """Ascend `mean(2 direction(u) u)` with the direction fixed. Returns u before the step."""
        values = _get_outputs(passes)
        outputs, gradients = [], []
        for name, gradient in direction(values).items():
            output, backward = passes[name]
            if backward is not None:
                backward(gradient)
            elif output.requires_grad:
                outputs.append(output)
                gradients.append(gradient)
        self.optimizer.backward(outputs, gradients)
        self.optimizer.step(scale=2 / values["g"].numel())
        return values


class NetworkLearner(NetworkPlayer):
    """A network for each unknown."""

    @cached_property
    def copiers(self) -> dict[str, Callable[[], nn.Module]]:
        return {name: make_copier(network) for name, network in self.networks.items()}

    def values(self, batch: Game) -> Values:
        return self.evaluate(batch.inputs)

    def step(self, batch: Game, direction: Callable[[Values], Values]) -> None:
        self.step_along(self.forward(batch.inputs), direction)

    def snapshot(self) -> Networks:
        return {name: copier() for name, copier in self.copiers.items()}


class NetworkCritic(NetworkPlayer):
    """A network of the instruments for each moment."""

    cached_batch: Game | None = None

    def expose(self, batch: Game, residuals: Values) -> Values:
        # The default network is the same in both modes, so `step` can reuse this forward pass.
        if all(type(network) is SplineNetwork for network in self.networks.values()):
            return _get_outputs(self._get_cached_passes(batch))
        return self.evaluate(_get_instruments(batch))

    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        return batch.payoff(residuals, self.expose(batch, residuals))

    def step(self, batch: Game, residuals: Values) -> Tensor:
        def compute_direction(critics: Values) -> Values:
            return {
                name: batch.weights * moment.share * (residuals[name] - critics[name])
                for name, moment in batch.moments.items()
            }

        passes, self.cached_batch = self._get_cached_passes(batch), None
        return batch.payoff(residuals, self.step_along(passes, compute_direction))

    def _get_cached_passes(self, batch: Game) -> dict[str, Pass]:
        if self.cached_batch is not batch:
            self.cached_batch, self.cached_passes = batch, self.forward(_get_instruments(batch))
        return self.cached_passes


def _get_instruments(batch: Game) -> Values:
    return {name: moment.instruments for name, moment in batch.moments.items()}


def _get_outputs(passes: dict[str, Pass]) -> Values:
    return {name: u if backward else u.detach() for name, (u, backward) in passes.items()}
