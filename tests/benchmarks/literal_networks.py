"""The speed baseline: the published network games, in plain, unoptimised torch.

Each network has its own loss, its own backward pass and its own optimistic Adam, which loops over
the parameters. Every term of a loss is evaluated where it appears.
"""

import copy

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SECOND_BETA = 0.01


def make_published_network(n_inputs):
    """One hidden layer of 100 units, with dropout of 0.1 before each linear layer."""
    hidden = [nn.Dropout(0.1), nn.Linear(n_inputs, 100), nn.LeakyReLU()]
    return nn.Sequential(*hidden, nn.Dropout(0.1), nn.Linear(100, 1))


class OptimizedNetwork:
    """A network with optimistic Adam, at betas of 0 and `SECOND_BETA`."""

    def __init__(self, network, weight_decay, lr=1e-3):
        self.network, self.weight_decay, self.lr = network, weight_decay, lr
        self.weights = list(self.network.parameters())
        self.squares, self.updates = ([0.0] * len(self.weights) for _ in range(2))
        self.n_steps = 0

    def __call__(self, X):
        return self.network(X)

    def step(self, loss):
        self.n_steps += 1
        lr = self.lr * np.sqrt(1 - SECOND_BETA**self.n_steps)
        for index, gradient in enumerate(torch.autograd.grad(loss, self.weights)):
            weights = self.weights[index].data
            if weights.ndim > 1:
                gradient = gradient + self.weight_decay * weights
            self.squares[index] = (
                SECOND_BETA * self.squares[index] + (1 - SECOND_BETA) * gradient**2
            )
            update = gradient / (self.squares[index].sqrt() + 1e-8)
            weights -= lr * (2 * update - self.updates[index])
            self.updates[index] = update


def fit_nested_networks(A, B, C, D, Y, n_epochs=100):
    """h as a function of B: the mean over the epochs, with batches of 100 rows."""
    g, h = (OptimizedNetwork(make_published_network(X.shape[1]), weight_decay=1e-3) for X in (A, B))
    f1, f2 = (
        OptimizedNetwork(make_published_network(Z.shape[1]), weight_decay=1e-4) for Z in (D, C)
    )

    def set_training_mode(*active_players):
        for player in (g, h, f1, f2):
            player.network.train(player in active_players)

    dataset = TensorDataset(*(torch.tensor(X).float() for X in (A, B, C, D, Y[:, None])))
    snapshots = []
    for _ in range(n_epochs):
        for a, b, c, d, y in DataLoader(dataset, batch_size=100, shuffle=True):
            set_training_mode(g, h)
            g.step(torch.mean(2 * g(a) * (f1(d) - f2(c))))
            h.step(torch.mean(2 * h(b) * f2(c)))
            set_training_mode(f1, f2)
            f1.step(torch.mean((g(a) - y - f1(d)) ** 2))
            f2.step(torch.mean((h(b) - g(a) - f2(c)) ** 2))
        snapshots.append(copy.deepcopy(h.network))

    @torch.no_grad()
    def predict(B):
        return (
            torch.cat([snapshot(torch.tensor(B).float()) for snapshot in snapshots], 1)
            .mean(1)
            .numpy()
        )

    return predict


def fit_one_stage_networks(make_network, Z, T, Y, n_epochs, bs, lr, device):
    """g as a function of T: the mean over the last two thirds of the epochs."""
    g, f = (OptimizedNetwork(make_network().to(device), decay, lr) for decay in (1e-3, 1e-4))
    dataset = TensorDataset(*(torch.tensor(X).float() for X in (Z, T, Y[:, None])))
    snapshots = []
    for _ in range(n_epochs):
        for batch in DataLoader(dataset, batch_size=bs, shuffle=True):
            z, t, y = (tensor.to(device) for tensor in batch)
            g.network.train()
            f.network.eval()
            g.step(torch.mean(2 * g(t) * f(z)))
            g.network.eval()
            f.network.train()
            f.step(torch.mean((g(t) - y - f(z)) ** 2))
        snapshots.append(copy.deepcopy(g.network))

    @torch.no_grad()
    def predict(T):
        T = torch.tensor(T).float().to(device)
        return (
            torch.cat([snapshot(T) for snapshot in snapshots[n_epochs // 3 :]], 1)
            .mean(1)
            .cpu()
            .numpy()
        )

    return predict
