"""The default network. Its name, its tensors and their meaning are part of the save format."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import ndtr
from torch import Tensor, nn

from nnpiv_core.plugin import Array, thin_rows
from nnpiv_plugins.neural.defaults import LARGE_SAMPLE_ROWS, REFERENCE_ROWS

# The maximum knot count over all columns, which bounds the cost of a step.
MAX_HINGES = 2048


class SplineNetwork(nn.Module):
    """`intercept + slopes' x + s(x) + sum_j tanh(a_j(x)) tanh(b_j(x))`.

    s, a_j and b_j are each a sum of one linear spline for every column. Each spline of s is a gate
    times coefficients, so weight decay is a group lasso on s, and near zero a nuclear norm on the
    interactions: both nonlinear terms shrink to zero without evidence. The initial output is zero.

    Args:
        inputs: The training inputs, whose quantiles are the knots.
    """

    knots: Tensor
    means: Tensor
    basis: Tensor

    def __init__(self, inputs: Array) -> None:
        super().__init__()
        n, width = inputs.shape
        n_knots = min(round(2 * min(n, LARGE_SAMPLE_ROWS) ** 0.25), max(MAX_HINGES // width, 1))
        n_pairs = min(round(4 * (n / REFERENCE_ROWS) ** 0.2), 8)
        for name, array in _build_spline_basis(inputs[thin_rows(n)], n_knots).items():
            self.register_buffer(name, torch.tensor(array, dtype=torch.float32).contiguous())
        # Under weight decay a smaller gain needs stronger evidence. Noise grows with the width.
        self.linear_gain, self.pair_gain = 0.3, 1.5 / math.sqrt(max(width, 3))
        self.intercept = nn.Parameter(torch.empty(1))
        self.slopes = nn.Parameter(torch.empty(width))
        self.gates = nn.Parameter(torch.empty(width, 1, 1))
        self.coefficients = nn.Parameter(torch.empty(width, 1, n_knots + 1))
        self.factors = nn.Parameter(torch.empty(width, 2 * n_pairs, n_knots + 1))
        self.shifts = nn.Parameter(torch.empty(2 * n_pairs, 1))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weights in self.parameters():
            nn.init.zeros_(weights)
        nn.init.constant_(self.gates, 0.3)
        nn.init.normal_(self.factors[:, ::2], std=0.3 / math.sqrt(len(self.factors)))

    def forward(self, inputs: Tensor) -> Tensor:
        columns = inputs.flatten(1).T.contiguous()  # Operations vectorise along the last axis.
        sums = self.compute_mixing() @ _compute_hinges(columns, self.knots, self.means)
        additive, factors = sums.split_with_sizes([1, len(self.shifts)])
        pairs = _sum_pair_products(self.shifts.add(factors, alpha=0.5).tanh_())
        total = torch.add(additive[0], pairs, alpha=self.pair_gain)
        return torch.addmv(total + self.intercept, columns.T, self.slopes, alpha=self.linear_gain)

    def compute_mixing(self) -> Tensor:
        """The matrix that maps the hinges to s (row 0) and to each a_j and b_j (other rows)."""
        splines = torch.cat([self.gates * self.coefficients, self.factors], dim=1)
        return torch.bmm(splines, self.basis).transpose(0, 1).flatten(1)


class MeanNetwork:
    """The mean of snapshots of one `SplineNetwork`, as one wider network.

    Its sums are in double precision, and the bounded products, which dominate the cost, in single.
    """

    @torch.no_grad()
    def __init__(self, networks: Sequence[Any]) -> None:
        first, count = networks[0], len(networks)
        mixings = torch.stack([network.compute_mixing() for network in networks])
        self.knots, self.means, self.gain = first.knots, first.means, 4 * first.pair_gain / count
        self.additive = mixings[:, 0].double().mean(dim=0)
        self.factors = mixings[:, 1:].flatten(0, 1)
        self.shifts = 2 * torch.cat([network.shifts for network in networks])
        self.intercept = sum(network.intercept.double() for network in networks) / count
        slopes = sum(network.slopes.double() for network in networks)
        self.slopes = slopes * (first.linear_gain / count)

    def __call__(self, inputs: Tensor) -> Tensor:
        columns = inputs.flatten(1).T.contiguous()
        hinges = _compute_hinges(columns, self.knots, self.means)
        # `tanh(a) / 2` is `sigmoid(2 a) - 1 / 2`, which is faster.
        factors = torch.addmm(self.shifts, self.factors, hinges.float().clamp_(-1e30, 1e30))
        pairs = _sum_pair_products(factors.sigmoid_().sub_(0.5), torch.float64)
        return self.intercept + self.slopes @ columns + self.additive @ hinges + self.gain * pairs


def _compute_hinges(columns: Tensor, knots: Tensor, means: Tensor) -> Tensor:
    return torch.maximum(columns[:, None], knots).sub_(means).flatten(0, 1)


def _sum_pair_products(factors: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    left, right = factors.view(-1, 2, factors.shape[1]).unbind(1)
    return (left * right).sum(dim=0, dtype=dtype)


def _build_spline_basis(inputs: Array, n_knots: int) -> dict[str, Array]:
    """For each column: knots, the means of `max(x, knot)`, and a basis in terms of those hinges.

    The first knot is minus infinity, so the first hinge is x. The basis is x, then the principal
    components of the other hinges' residuals on x, with the rougher components scaled down.
    """
    width = inputs.shape[1]
    interior_knots = np.quantile(inputs, ndtr(np.linspace(-2.2, 2.2, n_knots + 2)[1:-1]), axis=0).T
    knots = np.column_stack([np.full(width, -np.inf), interior_knots])[:, :, None]
    hinges = np.maximum(inputs.T[:, None], knots)
    means = hinges.mean(axis=2, keepdims=True)
    hinges -= means
    covariance = hinges @ hinges.mT / len(inputs)
    variance = np.maximum(covariance[:, :1, :1], 1e-12)
    basis = np.tile(np.eye(n_knots + 1), (width, 1, 1))
    basis[:, 1:, :1] = -covariance[:, 1:, :1] / variance
    eigenvalues, eigenvectors = np.linalg.eigh(basis[:, 1:] @ covariance @ basis[:, 1:].mT)
    # An eigenvector's sign is arbitrary. Fix it, so that rounding in the data cannot flip it.
    eigenvectors *= np.sign(np.exp(np.arange(n_knots) / n_knots) @ eigenvectors)[:, None]
    is_nonzero = eigenvalues[:, :, None] > 1e-7 * variance  # A discrete column has low rank.
    eigenvalues = np.maximum(eigenvalues[:, :, None], 1e-19)
    scale = is_nonzero * (eigenvalues / eigenvalues[:, -1:]) ** 0.25 / np.sqrt(eigenvalues)
    basis[:, 1:] = scale * eigenvectors.mT @ basis[:, 1:]
    return {"knots": knots, "means": means, "basis": basis}
