"""A centred game on its device, and the construction of networks for it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnpiv_core.plugin import Array, Game, Problem
from nnpiv_plugins.common.linear.effects import make_demeaner
from nnpiv_plugins.neural.modules import build_network, to_tensor
from nnpiv_plugins.neural.snapshots import Snapshots, unflatten_rows


class DeviceData:
    """The game on its device, and the settings for building its players.

    Attributes:
        problem: The data in its original units.
        arrays: The centred and scaled game, as arrays with flat rows.
        game: The same as tensors on the device, with images in their original shape.
    """

    def __init__(
        self,
        problem: Problem,
        arrays: Game,
        device: torch.device,
        warm_start: bool,
        rng: np.random.Generator,
    ) -> None:
        self.problem, self.arrays, self.warm_start, self.rng = problem, arrays, warm_start, rng
        self.device, self.to_tensor = device, partial(to_tensor, device=device)
        demeaned = {
            name: replace(moment, target=make_demeaner(arrays, name)(moment.target))
            for name, moment in arrays.moments.items()
        }
        flat = replace(arrays, moments=demeaned).map(self.to_tensor)
        inputs = {
            name: unflatten_rows(X, problem.inputs[name].image_shape)
            for name, X in flat.inputs.items()
        }
        moments = {
            name: replace(moment, instruments=self.shape_as_instruments(name, moment.instruments))
            for name, moment in flat.moments.items()
        }
        self.game = replace(flat, inputs=inputs, moments=moments)

    def predict(self, name: str, snapshots: Iterable[nn.Module], X: Array) -> Array:
        """The mean prediction of an unknown's snapshots, on rows in the format of `arrays`."""
        shape = self.problem.inputs[name].image_shape
        return Snapshots(tuple(snapshots), shape).to_device(self.device).predict(X)

    def shape_as_instruments(self, name: str, rows: Tensor) -> Tensor:
        return unflatten_rows(rows, self.problem.instruments[name].image_shape)

    def scale_as_instruments(self, name: str, argument: str, data: Any) -> Array:
        """Points in the instruments' original units, encoded and scaled as the instruments were."""
        schema = replace(self.problem.instruments[name], argument=argument)
        points = schema.read(data)
        points.check_finite()
        raw, scaled = (game.moments[name].instruments for game in (self.problem.game, self.arrays))
        span = np.ptp(raw, axis=0)
        slopes = np.divide(np.ptp(scaled, axis=0), span, out=np.zeros_like(span), where=span > 0)
        return scaled[0] + slopes * (schema.encode(points) - raw[0])

    def build_learner(self, name: str, slot: str, module: Any) -> nn.Module:
        X, rows = self.arrays.inputs[name], self.game.inputs[name]
        return build_network(slot, module, X, rows, self.warm_start)

    def build_critic(self, name: str, slot: str, module: Any) -> nn.Module:
        moment, rows = self.arrays.moments[name], self.game.moments[name].instruments
        Z = moment.instruments if moment.share.all() else moment.instruments[moment.share > 0]
        return build_network(slot, module, Z, rows, self.warm_start)
