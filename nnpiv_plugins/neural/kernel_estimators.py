"""The estimators whose critics are kernel machines (Dikkala, Lewis, Mackey and Syrgkanis, 2020).

In all of them `k(x, y) = kernel(|sigma| * ||x - y||)`, on features phi(z).
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from nnpiv_core.plugin import (
    SMALL_SUBSAMPLE,
    Array,
    GradientCritic,
    check_count,
    check_positive,
    draw_seed,
    read_table,
)
from nnpiv_plugins.neural.base import OneStageNeuralEstimator
from nnpiv_plugins.neural.defaults import (
    Hyperparameters,
    choose_center_count,
    is_default,
    resolve_count,
)
from nnpiv_plugins.neural.device_data import DeviceData
from nnpiv_plugins.neural.kernel_critics import (
    Adversary,
    CentroidAdversary,
    Kernel,
    KernelCritic,
    LayerAdversary,
    PairAdversary,
    SampledAdversary,
)
from nnpiv_plugins.neural.kernels import LearnedMetric, resolve_kernel
from nnpiv_plugins.neural.modules import copy_for_training, probe_module, to_tensor
from nnpiv_plugins.neural.optimizer import OptimizerSettings


@dataclass(repr=False, eq=False)
class KernelEstimator(OneStageNeuralEstimator):
    """A one-stage estimator whose critic is a kernel machine.

    Args:
        learner: A module from T to one value per row, or None for the default network.
        adversary_g: phi, a module or a plain callable from Z to features. None is the default.
    """

    _critic_slots: ClassVar[dict[str, str]] = {"g": "adversary_g"}

    learner: nn.Module | None = None
    adversary_g: Any = None

    def _build_adversary(self, data: DeviceData) -> Adversary:
        """Validate the kernel machine's parameters, and build it."""
        raise NotImplementedError

    def _make_critic(self, data: DeviceData, settings: OptimizerSettings) -> GradientCritic:
        return KernelCritic(self._build_adversary(data), settings)

    def _build_feature_map(self, data: DeviceData, width: int | None = None) -> tuple[Any, Tensor]:
        """phi, and its features on a sample of the rows."""
        Z, phi = data.game.moments["g"].instruments, self.adversary_g
        if is_default(phi):
            phi = LearnedMetric(Z[0].numel(), width).to(Z.device, Z.dtype)
        elif isinstance(phi, nn.Module):
            phi = copy_for_training(phi, Z, data.warm_start)
        elif isinstance(phi, type) or not callable(phi):
            raise TypeError(f"adversary_g must be a module, a callable or None; got {phi!r}.")
        sample = Z[torch.randperm(len(Z), device=Z.device)[:SMALL_SUBSAMPLE]]
        return phi, probe_module("adversary_g", phi, sample).reshape(len(sample), -1).to(Z.dtype)

    def _build_kernel(self, data: DeviceData, kernel: Any, sigma: Any) -> Kernel:
        phi, features = self._build_feature_map(data)
        return Kernel(
            phi, resolve_kernel(kernel, features), _resolve_sigma("sigma", sigma, features)
        )


@dataclass(repr=False, eq=False)
class KernelLayerMMDGMM(KernelEstimator):
    """AGMM with the critic `b + sum_j beta_j k(phi(z), c_j)`, whose centres are in feature space.

    Args:
        learner: A module from T to one value per row, or None for the default network.
        adversary_g: phi, a module or a plain callable from Z to features. None is the default.
        g_features: The number of features. None takes it from phi.
        n_centers: The number of centres. None takes it from `centers`, or else from the row count.
        kernel: A callable on scaled distances, or `"gaussian"`, `"inverse_multiquadric"`,
            `"matern32"` or `"matern52"`.
        centers: The initial centres, one per row. None is k-means on the features.
        sigmas: The initial inverse widths: one, or one per centre. None is `1 / std(features)`.
        trainable: Whether the centres and their widths are trained.
        adversary_norm_reg: The coefficient of the critic's penalty, `beta' K beta`.
    """

    _hyperparameters: ClassVar[Hyperparameters] = Hyperparameters(
        adversary_l2=0.004, adversary_lr=0.03
    )

    g_features: int | None = None
    n_centers: int | None = None
    kernel: Any = "gaussian"
    centers: Any = None
    sigmas: Any = None
    trainable: bool = True
    _: KW_ONLY
    adversary_norm_reg: float = 1e-3

    def _build_adversary(self, data: DeviceData) -> Adversary:
        centers = None if is_default(self.centers) else _read_matrix("centers", self.centers)
        n_centers, width = choose_center_count(len(data.game)), None
        if centers is not None:
            n_centers, width = centers.shape
        n_centers = resolve_count("n_centers", self.n_centers, n_centers)
        if self.g_features is not None:
            width = check_count("g_features", self.g_features)
        phi, features = self._build_feature_map(data, width)
        if width not in (None, features.shape[1]):
            raise ValueError(
                f"adversary_g gives {features.shape[1]} features, but g_features or centers "
                f"specifies {width}. They must be equal."
            )
        if centers is None:
            centers = _find_centers(features.cpu().numpy(), n_centers, data.rng)
        elif centers.shape != (shape := (n_centers, features.shape[1])):
            raise ValueError(
                f"centers must have shape (n_centers, g_features) = {shape}; got {centers.shape}."
            )
        sigmas = _resolve_sigma("sigmas", self.sigmas, features, n_centers)
        kernel = Kernel(phi, resolve_kernel(self.kernel, features), sigmas)
        kernel.sigma.requires_grad_(trainable := bool(self.trainable))
        return LayerAdversary(kernel, data.to_tensor(centers), _check_norm_reg(self), trainable)


@dataclass(repr=False, eq=False)
class CentroidMMDGMM(KernelEstimator):
    """AGMM with the critic `b + sum_j beta_j k(phi(z), phi(c_j))`, for fixed points c of Z.

    Args:
        centers: The points, in Z's original columns and units. None takes them from k-means.
        sigma: The initial inverse width. None is `1 / std(features)`.

    The other arguments are those of `KernelLayerMMDGMM`.
    """

    _hyperparameters: ClassVar[Hyperparameters] = Hyperparameters(adversary_l2=0.008)

    kernel: Any = "gaussian"
    centers: Any = None
    sigma: Any = None
    _: KW_ONLY
    adversary_norm_reg: float = 1e-3

    def _requires_all_columns(self) -> bool:
        return super()._requires_all_columns() or not is_default(self.centers)

    def _build_adversary(self, data: DeviceData) -> Adversary:
        Z = data.arrays.moments["g"].instruments
        if is_default(self.centers):
            sample = Z[data.rng.permutation(len(Z))[:SMALL_SUBSAMPLE]]
            centers = _find_centers(sample, choose_center_count(len(Z)), data.rng)
        else:
            centers = data.scale_as_instruments("g", "centers", self.centers)
        points = data.shape_as_instruments("g", data.to_tensor(centers))
        kernel = self._build_kernel(data, self.kernel, self.sigma)
        return CentroidAdversary(kernel, points, _check_norm_reg(self), trainable=False)


@dataclass(repr=False, eq=False)
class MMDGMM(KernelEstimator):
    """AGMM with the critic `sum_i beta_i k(phi(z), phi(z_i))` over all training rows.

    Args:
        n_samples: The number of training rows. `fit` counts them, so it has no effect.
        sigma: The initial inverse width. None is `1 / std(features)`.
        bs1: The maximum minibatch size. None takes `bs`.
        bs2: The number of rows drawn to estimate the critic.
        bs3: The number drawn for its second, independent estimate.

    The other arguments are those of `KernelLayerMMDGMM`.
    """

    _hyperparameters: ClassVar[Hyperparameters] = Hyperparameters(
        learner_l2=0.003, adversary_l2=5e-4, adversary_lr=0.05, step_count=300, sampled_critic=True
    )

    n_samples: int | None = None
    kernel: Any = "gaussian"
    sigma: Any = None
    _: KW_ONLY
    adversary_norm_reg: float = 1e-3
    bs1: int | None = None
    bs2: int = 200
    bs3: int = 200

    def _get_batch_size(self, n_rows: int) -> int:
        return resolve_count("bs1", self.bs1, super()._get_batch_size(n_rows))

    def _build_adversary(self, data: DeviceData) -> Adversary:
        resolve_count("n_samples", self.n_samples, len(data.game))
        draw_sizes = check_count("bs2", self.bs2), check_count("bs3", self.bs3)
        kernel = self._build_kernel(data, self.kernel, self.sigma)
        coefficient = data.build_critic("g", "beta", None)
        return SampledAdversary(kernel, coefficient, data.game, draw_sizes, _check_norm_reg(self))


@dataclass(repr=False, eq=False)
class KernelLossAGMM(KernelEstimator):
    """Minimise the largest `E[r k(phi(z), phi(z')) r']` over phi and sigma, where `r = g - Y`.

    The mean is over pairs of distinct rows.

    Args:
        sigma: The initial inverse width. None is `1 / std(features)`.

    The other arguments are those of `KernelLayerMMDGMM`.
    """

    _hyperparameters: ClassVar[Hyperparameters] = Hyperparameters(
        learner_norm_reg=1e-3, learner_l2=1e-3, adversary_l2=3e-4
    )

    kernel: Any = "gaussian"
    sigma: Any = None

    def _build_adversary(self, data: DeviceData) -> Adversary:
        return PairAdversary(self._build_kernel(data, self.kernel, self.sigma))


def _check_norm_reg(estimator: Any) -> float:
    return check_positive("adversary_norm_reg", estimator.adversary_norm_reg, or_zero=True)


def _read_matrix(name: str, data: Any) -> Array:
    table = read_table(name, data)
    table.check_finite()
    return table.values


def _resolve_sigma(name: str, value: Any, features: Tensor, count: int = 1) -> Tensor:
    """`count` inverse widths. The default is `1 / sqrt(total variance of the features)`."""
    if is_default(value):
        value = 1 / (math.sqrt(features.var(dim=0).sum()) or 1.0)
    sigma = _read_matrix(name, value if np.ndim(value) else value * np.ones(1)).ravel()
    if len(sigma) not in (1, count) or not sigma.all():
        expected = "one non-zero number" + (
            f", or {count}: one for each centre" if count > 1 else ""
        )
        raise ValueError(f"{name} must be {expected}; got {value!r}.")
    return to_tensor(np.broadcast_to(sigma, count), features.device)


def _find_centers(points: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` k-means centres, which repeat if there are fewer distinct points."""
    distinct, frequencies = np.unique(points.astype(float).round(6), axis=0, return_counts=True)
    if len(distinct) <= count:
        return distinct[np.arange(count) % len(distinct)]
    kmeans = KMeans(count, n_init=1, random_state=draw_seed(rng))
    return kmeans.fit(distinct, sample_weight=frequencies).cluster_centers_
