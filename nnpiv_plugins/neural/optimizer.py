"""Optimistic Adam (Daskalakis, Ilyas, Syrgkanis and Zeng, 2017)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nnpiv_core.plugin import check_positive

ADAM_EPSILON = 1e-8


class OAdam(torch.optim.Optimizer):
    """With Adam's bias-corrected step `u_t`, move by `-2 lr u_t + lr u_(t-1)`.

    The arguments are those of `torch.optim.Adam`. Weight decay is added to the gradient.
    """

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = ADAM_EPSILON,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        settings = {"lr": lr, "eps": eps, "weight_decay": weight_decay}
        for name, value in settings.items():
            settings[name] = check_positive(name, value, or_zero=True)
        super().__init__(params, {**settings, "betas": check_betas(betas), "amsgrad": amsgrad})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. Returns the loss of `closure`, if there is one."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                betas, eps, amsgrad = group["betas"], group["eps"], group["amsgrad"]
                for weights in group["params"]:
                    if weights.grad is not None:
                        gradient = weights.grad.add(weights, alpha=group["weight_decay"])
                        state = self.state[weights]
                        update = compute_optimistic_update(gradient, state, betas, eps, amsgrad)
                        weights.add_(update, alpha=group["lr"])
        return loss


@dataclass(frozen=True)
class OptimizerSettings:
    lr: float
    weight_decay: float
    betas: tuple[float, float]


class FlatOptimizer:
    """`OAdam` on one vector, of which the module's trainable parameters become views.

    Weight decay applies to parameters with two or more axes, other than those in `exempt`.
    """

    def __init__(
        self, module: nn.Module, settings: OptimizerSettings, exempt: Sequence[Tensor] = ()
    ) -> None:
        self.settings = settings
        self.state: dict[str, Any] = {}
        self.parameters = [weights for weights in module.parameters() if weights.requires_grad]
        if not self.parameters:
            return
        self.flat = torch.cat([weights.detach().reshape(-1) for weights in self.parameters])
        self.gradient, self.decay = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        sizes = [weights.numel() for weights in self.parameters]
        views = (vector.split(sizes) for vector in (self.flat, self.gradient, self.decay))
        self.views: list[Tensor] = []
        for weights, values, gradient, decay in zip(self.parameters, *views, strict=True):
            self.views.append(values.view(weights.shape))
            weights.data, weights.grad = self.views[-1], gradient.view(weights.shape)
            if weights.ndim > 1 and not any(weights is other for other in exempt):
                decay.fill_(settings.weight_decay)

    def backward(
        self, outputs: Sequence[Tensor], gradients: Sequence[Tensor] | None = None
    ) -> None:
        """Accumulate gradients in the module only: a user's callable may use other tensors."""
        if self.parameters and outputs:
            torch.autograd.backward(outputs, gradients, inputs=self.parameters)
            # A forward pass may rebind `data`, as a max-norm layer does, which detaches the view.
            for weights, view in zip(self.parameters, self.views, strict=True):
                if weights.untyped_storage() is not view.untyped_storage():
                    weights.data = view.copy_(weights.data)

    def step(self, scale: float = 1.0, lr_fraction: float = 1.0) -> None:
        """Ascend `scale` times the accumulated gradient, and reset that gradient to zero."""
        if self.parameters:
            gradient = (self.decay * self.flat).sub_(self.gradient, alpha=scale)
            update = compute_optimistic_update(gradient, self.state, self.settings.betas)
            if lr_fraction != 1:
                update *= lr_fraction
            self.flat.add_(update, alpha=self.settings.lr)
            self.gradient.zero_()


def compute_optimistic_update(
    gradient: Tensor,
    state: dict[str, Any],
    betas: tuple[float, float],
    eps: float = ADAM_EPSILON,
    amsgrad: bool = False,
) -> Tensor:
    """`u_(t-1) - 2 u_t`. `state` is initially empty, and is updated in place."""
    if not state:
        state.update({name: torch.zeros_like(gradient) for name in ("mean", "square", "move")})
        state["step"] = 0
    state["step"] += 1
    mean = state["mean"].lerp_(gradient, 1 - betas[0]) if betas[0] else gradient
    square = state["square"].lerp_(gradient * gradient, 1 - betas[1])
    if amsgrad:
        square = state["max_square"] = torch.maximum(state.get("max_square", square), square)
    mean_correction = 1 - betas[0] ** state["step"] if betas[0] else 1
    square_correction = (1 - betas[1] ** state["step"]) ** 0.5
    denominator = (
        square.sqrt().mul_(mean_correction / square_correction).add_(mean_correction * eps)
    )
    update = state["move"].addcdiv(mean, denominator, value=-2)
    torch.div(mean, denominator, out=state["move"])
    return update


def check_betas(betas: Any) -> tuple[float, float]:
    try:
        first, second = map(float, betas)
    except TypeError, ValueError:
        raise TypeError(f"betas must be a pair of numbers in [0, 1); got {betas!r}.") from None
    if not (0 <= first < 1 and 0 <= second < 1):
        raise ValueError(f"betas must both lie in [0, 1); got {betas!r}.")
    return first, second
