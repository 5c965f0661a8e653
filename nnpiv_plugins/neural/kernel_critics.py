"""One-stage critics that are kernel machines on learned features phi(z)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from nnpiv_core.plugin import Game, Values
from nnpiv_plugins.neural.kernels import Profile
from nnpiv_plugins.neural.modes import TrainingMode
from nnpiv_plugins.neural.optimizer import FlatOptimizer, OptimizerSettings

# The cost is quadratic in the block size, and larger blocks add little precision.
PAIR_BLOCK_SIZE = 128


class Kernel(nn.Module):
    """A radial kernel on features. `sigma` is one number, or one for each centre."""

    def __init__(self, phi: Callable[[Tensor], Tensor], profile: Profile, sigma: Tensor) -> None:
        super().__init__()
        self.phi, self.profile, self.sigma = phi, profile, nn.Parameter(sigma)

    def compute_features(self, Z: Tensor) -> Tensor:
        Z = Z.clone()  # The first layer may modify its input in place.
        return self.phi(Z).reshape(len(Z), -1).to(self.sigma.dtype)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """The kernel between two sets of features."""
        return self.profile(self.sigma.abs() * torch.cdist(left, right))


class Adversary(nn.Module):
    """A kernel machine, as a differentiable function of a batch and its residuals."""

    def forward(self, batch: Game, residuals: Values) -> Values:
        """The critic's values on the batch's rows."""
        raise NotImplementedError

    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        """The objective that the critic maximises."""
        raise NotImplementedError


class KernelCritic:
    """Trains an `Adversary`. Weight decay applies to its submodules, and not to its centres."""

    def __init__(self, adversary: Adversary, settings: OptimizerSettings) -> None:
        self.adversary, self.training_mode = adversary, TrainingMode(adversary)
        exempt = list(adversary.parameters(recurse=False))
        self.optimizer = FlatOptimizer(adversary, settings, exempt)

    def __str__(self) -> str:
        return "kernel critic on adversary_g (torch)"

    @torch.no_grad()
    def expose(self, batch: Game, residuals: Values) -> Values:
        return self.adversary(batch, residuals)

    @torch.no_grad()
    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        return self.adversary.payoff(batch, residuals)

    def step(self, batch: Game, residuals: Values) -> Tensor:
        with self.training_mode:
            payoff = self.adversary.payoff(batch, residuals)
        self.optimizer.backward([payoff])
        self.optimizer.step()
        return payoff.detach()


class LayerAdversary(Adversary):
    """`b + sum_j beta_j k(phi(z), c_j)`, with the penalty `norm_reg * beta' K beta`."""

    def __init__(self, kernel: Kernel, centers: Tensor, norm_reg: float, trainable: bool) -> None:
        super().__init__()
        self.kernel, self.norm_reg = kernel, norm_reg
        self.centers = nn.Parameter(centers, requires_grad=trainable)
        self.beta = nn.Parameter(centers.new_zeros(len(centers)))
        self.bias = nn.Parameter(centers.new_zeros(1))

    def embed(self, Z: Tensor) -> tuple[Tensor, Tensor]:
        """The features of the rows, and of the centres."""
        return self.kernel.compute_features(Z), self.centers

    def forward(self, batch: Game, residuals: Values) -> Values:
        return self._evaluate_critic(*self.embed(batch.moments["g"].instruments))

    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        features, centers = self.embed(batch.moments["g"].instruments)
        norm = self.beta @ self.kernel(centers, centers) @ self.beta
        values = self._evaluate_critic(features, centers)
        return batch.payoff(residuals, values) - self.norm_reg * norm

    def _evaluate_critic(self, features: Tensor, centers: Tensor) -> Values:
        return {"g": torch.addmv(self.bias, self.kernel(features, centers), self.beta)}


class CentroidAdversary(LayerAdversary):
    """The centres are `phi(c_j)`, for points c_j in the space of Z."""

    def embed(self, Z: Tensor) -> tuple[Tensor, Tensor]:
        features = self.kernel.compute_features(torch.cat([Z, self.centers]))
        return features[: len(Z)], features[len(Z) :]


class SampledAdversary(Adversary):
    """`sum_i beta_i k(phi(z), phi(z_i))` over all rows, estimated on random draws of rows.

    `beta_i = weight_i * coefficient(z_i) / n`, where `coefficient` is a network. So every draw
    updates every beta, and a step's cost is independent of n. Two independent draws make the
    estimates of `f^2` and of `beta' K beta` unbiased.
    """

    def __init__(
        self,
        kernel: Kernel,
        coefficient: nn.Module,
        game: Game,
        draw_sizes: tuple[int, int],
        norm_reg: float,
    ) -> None:
        super().__init__()
        self.kernel, self.coefficient = kernel, coefficient
        self.Z, self.weights = game.moments["g"].instruments, game.weights
        self.draw_sizes, self.norm_reg = draw_sizes, norm_reg

    def forward(self, batch: Game, residuals: Values) -> Values:
        features = self.kernel.compute_features(batch.moments["g"].instruments)
        centers, beta = self._draw_centers(self.draw_sizes[0])
        return {"g": self.kernel(features, centers) @ beta}

    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        features = self.kernel.compute_features(batch.moments["g"].instruments)
        (left, left_beta), (right, right_beta) = map(self._draw_centers, self.draw_sizes)
        first = self.kernel(features, left) @ left_beta
        second = self.kernel(features, right) @ right_beta
        norm = left_beta @ self.kernel(left, right) @ right_beta
        return batch.mean(residuals["g"] * (first + second) - first * second) - self.norm_reg * norm

    def _draw_centers(self, size: int) -> tuple[Tensor, Tensor]:
        """The features of random rows, and their betas, scaled by `n / size`."""
        rows = torch.randint(len(self.Z), (size,), device=self.Z.device)
        Z = self.Z[rows]
        return self.kernel.compute_features(Z), self.weights[rows] * self.coefficient(Z) / size


class PairAdversary(Adversary):
    """The payoff is the mean of `r k(phi(z), phi(z')) r'` over pairs of distinct rows.

    A shuffled batch is paired within blocks, which is unbiased and linear in its size. Rows that
    share a cluster or an absorbed level are not paired.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel

    def forward(self, batch: Game, residuals: Values) -> Values:
        features = self.kernel.compute_features(batch.moments["g"].instruments)
        tensors = features, batch.weights * residuals["g"], _stack_dependence_labels(batch)
        n_blocks = math.ceil(len(batch) / PAIR_BLOCK_SIZE)
        blocks = zip(*(tensor.tensor_split(n_blocks) for tensor in tensors), strict=True)
        return {"g": torch.cat([self._average_other_rows(*block) for block in blocks])}

    def payoff(self, batch: Game, residuals: Values) -> Tensor:
        return batch.mean(residuals["g"] * self(batch, residuals)["g"])

    def _average_other_rows(self, features: Tensor, weighted: Tensor, labels: Tensor) -> Tensor:
        similarity = self.kernel(features, features)
        if not labels.shape[1]:
            return (similarity @ weighted - similarity.diagonal() * weighted) / (len(weighted) - 1)
        mask = (labels[:, None] != labels).all(dim=2)
        return (similarity * mask) @ weighted / mask.sum(dim=1).clamp(min=1)


def _stack_dependence_labels(batch: Game) -> Tensor:
    """Columns of labels that make two rows' residuals dependent, if they share one."""
    empty, blocks = batch.weights[:, None][:, :0], (batch.clusters, batch.moments["g"].absorbed)
    return torch.cat([empty, *(labels for labels in blocks if labels is not None)], dim=1)
