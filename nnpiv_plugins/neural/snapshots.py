"""The fitted networks. These classes' names and fields are part of the save format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from nnpiv_core.plugin import Array, Scaler
from nnpiv_plugins.neural.layers import allow_pickling, copy_to_device
from nnpiv_plugins.neural.networks import MeanNetwork, SplineNetwork

PREDICT_BATCH_SIZE = 512


@dataclass(frozen=True)
class Snapshots:
    """A network after each epoch, on the CPU and in evaluation mode.

    Attributes:
        networks: One for each epoch.
        image_shape: The shape of a row, if the networks take more than one axis.
        burn_in: The number of epochs that `predict` excludes.
    """

    networks: tuple[nn.Module, ...]
    image_shape: tuple[int, ...] | None = None
    burn_in: int = 0

    def predict(self, X: Array) -> Array:
        """The mean over the epochs that follow the burn-in."""
        networks = self.networks[self.burn_in :]
        if type(networks[0]) is SplineNetwork:
            return self._apply_in_blocks(self._mean_network, X, torch.float64)
        return self._apply_in_blocks(lambda rows: _stack_outputs(networks, rows).mean(dim=0), X)

    def predict_quantiles(self, X: Array, alpha: float) -> Array:
        """The `alpha / 2` and `1 - alpha / 2` quantiles over the same epochs, as two rows."""
        networks = self.networks[self.burn_in :]
        q = torch.tensor([alpha / 2, 1 - alpha / 2], dtype=torch.float64, device="cpu")
        return self._apply_in_blocks(lambda rows: _stack_outputs(networks, rows).quantile(q, 0), X)

    def select_epochs(self, epochs: slice) -> Snapshots:
        """The snapshots whose prediction is the mean over these epochs."""
        if epochs == slice(self.burn_in, None):
            return self
        return Snapshots(self.networks[epochs], self.image_shape)

    def to_device(self, device: torch.device) -> Snapshots:
        """Copies that predict on a device. Default networks stay on the CPU, as a `MeanNetwork`."""
        if device.type == "cpu" or type(self.networks[0]) is SplineNetwork:
            return self
        networks = copy_to_device(nn.ModuleList(self.networks[self.burn_in :]), device)
        return Snapshots(tuple(networks.children()), self.image_shape)

    def __getstate__(self) -> dict[str, Any]:
        allow_pickling(self.networks)
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _mean_network(self) -> MeanNetwork:
        return MeanNetwork(self.networks[self.burn_in :])

    def _apply_in_blocks(
        self, function: Callable[[Tensor], Tensor], X: Array, dtype: torch.dtype = torch.float32
    ) -> Array:
        rows = torch.tensor(X, dtype=dtype, device="cpu")
        blocks = unflatten_rows(rows, self.image_shape).split(PREDICT_BATCH_SIZE)
        with torch.no_grad():
            return torch.cat([function(block) for block in blocks], dim=-1).numpy()


@dataclass(frozen=True)
class NetworkFunction:
    """A regression oracle's predictor."""

    scaler: Scaler
    snapshots: Snapshots

    def predict(self, X: Array) -> Array:
        return self.snapshots.predict(self.scaler.transform(X))


@dataclass(frozen=True)
class NetworkClassifier:
    """A classification oracle's predictor: 1 where the score is positive."""

    score: NetworkFunction

    def predict(self, X: Array) -> Array:
        return (self.score.predict(X) > 0).astype(float)


def unflatten_rows(rows: Tensor, image_shape: tuple[int, ...] | None) -> Tensor:
    """Flattened rows in their original shape."""
    return rows.unflatten(1, image_shape) if image_shape else rows


def _stack_outputs(networks: Sequence[nn.Module], rows: Tensor) -> Tensor:
    """Each network gets a copy of `rows`, since its first layer may modify them in place."""
    rows = rows.to(next(chain(networks[0].parameters(), networks[0].buffers()), rows).device)
    return torch.stack([network(rows.clone()).reshape(-1) for network in networks]).cpu().double()
