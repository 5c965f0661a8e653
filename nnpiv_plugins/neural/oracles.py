"""Network oracles, for the ensemble estimators. Each call trains a new network."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from nnpiv_core.plugin import (
    Array,
    BoundClassification,
    BoundRegression,
    Response,
    Scaler,
    check_count,
    check_positive,
    get_varying_mask,
    split_batches,
)
from nnpiv_plugins.neural.defaults import resolve_count, resolve_number
from nnpiv_plugins.neural.layers import ModuleEstimator, reinitialize_weights
from nnpiv_plugins.neural.modes import TrainingMode
from nnpiv_plugins.neural.modules import (
    build_network,
    enter_training_scope,
    make_copier,
    resolve_device,
    to_tensor,
)
from nnpiv_plugins.neural.optimizer import FlatOptimizer, OptimizerSettings
from nnpiv_plugins.neural.snapshots import NetworkClassifier, NetworkFunction, Snapshots

# A regression has no opponent, so momentum does not destabilise it.
REGRESSION_BETAS = (0.5, 0.99)


@dataclass(repr=False, eq=False)
class NetworkOracle(ModuleEstimator):
    """Weighted least squares by a few steps of optimistic Adam, on standardized columns.

    Args:
        module: A module that returns one value per row, or None for the default network. Its
            trainable layers are reinitialised for each fit.
        n_steps: The number of steps in a fit.
        lr: The initial learning rate. It decays linearly to zero.
        weight_decay: On weight matrices. `"auto"` is `1 / sqrt(n)`.
        bs: The maximum minibatch size. `"auto"` is an eighth of the rows, and at least 256.
        device: The training device. None is the CPU.
    """

    module: nn.Module | None = None
    n_steps: int = 30
    lr: float = 0.1
    weight_decay: float | str = "auto"
    bs: int | str = "auto"
    device: Any = None


class NetworkRegression(NetworkOracle):
    """A network fitted to the target."""

    interacts = property(lambda self: self.module is None)

    def bind(self, X: Array, weights: Array | None) -> BoundRegression:
        trainer = _Trainer(self, X)

        def respond(target: Array, seed: int) -> Response:
            function = trainer.fit(target, np.ones(len(X)) if weights is None else weights, seed)
            return Response(function, function.predict(X))

        return respond


class NetworkClassification(NetworkOracle):
    """The sign of a network fitted to labels of -1 and 1."""

    def bind(self, X: Array) -> BoundClassification:
        trainer = _Trainer(self, X)

        def respond(labels: Array, weights: Array, seed: int) -> Response:
            classifier = NetworkClassifier(trainer.fit(2 * labels - 1, weights, seed))
            return Response(classifier, classifier.predict(X))

        return respond


class _Trainer:
    """An oracle's inputs on its device, and the network that it fits to them."""

    def __init__(self, oracle: NetworkOracle, X: Array) -> None:
        n = len(X)
        decay = resolve_number("weight_decay", oracle.weight_decay, n**-0.5)
        self.settings = OptimizerSettings(check_positive("lr", oracle.lr), decay, REGRESSION_BETAS)
        self.n_steps = check_count("n_steps", oracle.n_steps)
        self.batches = split_batches(n, resolve_count("bs", oracle.bs, max(n // 8, 256)))
        self.device = resolve_device(oracle.device)
        scales = np.where(get_varying_mask(X), X.std(axis=0), 1.0)
        self.scaler = Scaler(np.arange(X.shape[1]), X.mean(axis=0), scales)
        scaled = self.scaler.transform(X)
        with enter_training_scope(0, self.device):
            self.rows = to_tensor(scaled, self.device)
            self.network = build_network("module", oracle.module, scaled, self.rows, False)
        self.training_mode = TrainingMode(self.network)
        self.copier = make_copier(self.network)
        self.initial_state = copy.deepcopy(self.network.state_dict())

    def fit(self, target: Array, weights: Array, seed: int) -> NetworkFunction:
        with enter_training_scope(seed, self.device):
            self.network.load_state_dict(self.initial_state)
            reinitialize_weights(self.network)
            optimizer = FlatOptimizer(self.network, self.settings)
            data = self.rows, to_tensor(target, self.device), to_tensor(weights, self.device)
            order = torch.randperm(len(target), device=self.device)
            for step in range(self.n_steps):
                rows = order[self.batches[step % len(self.batches)]]
                X, y, batch_weights = (tensor[rows] for tensor in data)
                with self.training_mode:
                    errors = self.network(X).reshape(-1) - y
                optimizer.backward([batch_weights @ (errors * errors)])
                optimizer.step(scale=-1 / len(X), lr_fraction=1 - step / self.n_steps)
            return NetworkFunction(self.scaler, Snapshots((self.copier(),)))
