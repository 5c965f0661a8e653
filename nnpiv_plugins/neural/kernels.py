"""Radial kernels: `k(x, y) = profile(|sigma| * ||x - y||)`."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from nnpiv_core.plugin import check_choice
from nnpiv_plugins.neural.layers import copy_to_device

type Profile = Callable[[Tensor], Tensor]

# In more dimensions, pairwise distances concentrate and a radial kernel is nearly constant.
MAX_FEATURES = 16


class LearnedMetric(nn.Module):
    """The default features: a trained linear map, initialised as an orthogonal matrix."""

    def __init__(self, n_columns: int, n_features: int | None = None) -> None:
        super().__init__()
        shape = n_columns, n_features or min(n_columns, MAX_FEATURES)
        self.metric = nn.Parameter(nn.init.orthogonal_(torch.empty(shape)))

    def forward(self, Z: Tensor) -> Tensor:
        return Z.flatten(1) @ self.metric


def _exp_negative(exponent: Tensor) -> Tensor:
    return torch.exp(-exponent.clamp(max=40))  # Denormal numbers make a CPU many times slower.


def gaussian(distance: Tensor) -> Tensor:
    return _exp_negative(distance * distance)


def inverse_multiquadric(distance: Tensor) -> Tensor:
    return torch.rsqrt(1 + distance * distance)


def matern32(distance: Tensor) -> Tensor:
    scaled = math.sqrt(3) * distance
    return (1 + scaled) * _exp_negative(scaled)


def matern52(distance: Tensor) -> Tensor:
    scaled = math.sqrt(5) * distance
    return (1 + scaled + scaled * scaled / 3) * _exp_negative(scaled)


PROFILES = {
    profile.__name__: profile for profile in (gaussian, inverse_multiquadric, matern32, matern52)
}


def resolve_kernel(kernel: Any, features: Tensor) -> Profile:
    """A named profile, or a copy of a callable. A module gets the device of `features`."""
    if isinstance(kernel, nn.Module):
        return copy_to_device(kernel, features.device, features.dtype)
    if callable(kernel):
        return copy.deepcopy(kernel)
    check_choice("kernel", kernel, PROFILES)
    return PROFILES[kernel]
