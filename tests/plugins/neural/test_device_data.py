"""Inputs with more than two axes."""

import numpy as np
import pytest
import torch
from torch import nn

from nnpiv_core import make_estimator, simulate
from nnpiv_core.plugin import one_stage_problem
from nnpiv_plugins.neural.device_data import DeviceData
from nnpiv_plugins.neural.optimizer import OptimizerSettings
from nnpiv_plugins.neural.panels import AbsorbingCritic
from tests.plugins.neural.support import ONE_STAGE, SAMPLE


def make_images(values, rng):
    return values[:, :, None, None] * np.eye(4) + 0.1 * rng.normal(size=(len(values), 1, 4, 4))


def make_cnn(n_outputs):
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(8, n_outputs))


@pytest.mark.parametrize("name", ONE_STAGE)
def test_convolutional_modules_learn_from_images(name):
    sample, rng = simulate.single("linear", n=600), np.random.default_rng(0)
    Z, T, T_test = (make_images(values, rng) for values in (sample.Z, sample.T, sample.T_test))
    critic = {"adversary": make_cnn(1)} if name == "agmm" else {"adversary_g": make_cnn(2)}
    model = make_estimator(name, learner=make_cnn(1), **critic, random_state=0)
    model.fit(Z, T, sample.Y, n_epochs=30, learner_lr=0.01, adversary_lr=0.02)
    assert np.mean((model.predict(T_test) - sample.g_test) ** 2) < 0.05  # Regression's MSE is 0.14.


class ScaledGaussian(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(1, dtype=torch.float64))

    def forward(self, distance):
        return torch.exp(-self.scale * distance**2)


@pytest.mark.parametrize(
    ("name", "params"),
    [("agmm", {}), *((name, {"kernel": ScaledGaussian(), "sigma": 1}) for name in ONE_STAGE[2:])],
)
def test_absorbing_critic_steps_on_the_device_without_synchronizing(name, params):
    """Meta tensors raise on a transfer to the host, a data-dependent shape or a CPU operand."""
    labels = np.arange(len(SAMPLE.Y))[:, None] % [20, 3]
    problem, rng = one_stage_problem(*SAMPLE.data, absorb=labels), np.random.default_rng(0)
    data = DeviceData(problem, problem.game, torch.device("meta"), False, rng)
    settings = OptimizerSettings(0.1, 0.0, (0.0, 0.99))
    critic = AbsorbingCritic(make_estimator(name, **params)._make_critic(data, settings), data, 200)
    residuals = {"g": data.game.moments["g"].target}
    assert critic.expose(data.game, residuals)["g"].is_meta
    assert critic.step(data.game, residuals).is_meta
