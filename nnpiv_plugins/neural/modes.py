"""Running modules in training or evaluation mode with low overhead.

In small networks, mode switches, dropout and module calls take a third of a training step.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from nnpiv_core.plugin import CHUNK_CELLS

HOOK_ATTRIBUTES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class TrainingMode:
    """A context in which a module is in training mode. Outside it, it is in evaluation mode."""

    def __init__(self, module: nn.Module) -> None:
        # An overridden `train` may leave some layers in evaluation mode, so call it once.
        training = (layer for layer in module.train().modules() if layer.training)
        self.layer_states = [vars(layer) for layer in training if not _has_frozen_statistics(layer)]
        module.eval()

    def __enter__(self) -> None:
        for state in self.layer_states:
            state["training"] = True

    def __exit__(self, *_: object) -> None:
        for state in self.layer_states:
            state["training"] = False


def _has_frozen_statistics(layer: nn.Module) -> bool:
    """Whether this is a frozen, pretrained batch norm, whose running statistics must not change."""
    means, weights = getattr(layer, "running_mean", None), list(layer.parameters())
    is_frozen = bool(weights) and not any(tensor.requires_grad for tensor in weights)
    return is_frozen and isinstance(means, Tensor) and bool(means.any())


def flatten_layers(module: nn.Module) -> list[Callable[[Tensor], Tensor]]:
    """Layers whose composition equals the module in its current mode."""
    if not all(weights.is_cpu for weights in module.parameters()):
        return [module]  # On an accelerator, torch's dropout is a single kernel.
    if type(module) is nn.Sequential and not has_hooks(module):
        return [*flatten_layers(layer) for layer in module]
    if type(module) is nn.Dropout and 0.01 <= module.p <= 0.99 and not has_hooks(module):
        return [BulkDropout(module.p)] if module.training else []
    return [module]


def has_hooks(layer: object) -> bool:
    return any(getattr(layer, name, None) for name in HOOK_ATTRIBUTES)


class BulkDropout:
    """Dropout on the CPU, with masks drawn in batches from 16 random bits per entry.

    NumPy's generator is several times as fast as torch's, which seeds it.
    """

    def __init__(self, p: float) -> None:
        dropped_count = round(p * 2**16)
        self.threshold, self.scale = dropped_count - 2**15, 1 / (1 - dropped_count / 2**16)
        self.bit_generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
        self.masks: dict[torch.Size, list[Tensor]] = defaultdict(list)

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs * self.draw_mask(inputs)

    def draw_mask(self, inputs: Tensor) -> Tensor:
        if not (masks := self.masks[inputs.shape]):
            # Up to four networks share the CPU cache.
            mask_count = min(math.ceil(CHUNK_CELLS / 4 / inputs.numel()), 100)
            size = mask_count * inputs.numel()
            draws = torch.from_numpy(
                self.bit_generator.random_raw(size // 4 + 1).view(np.int16)[:size]
            )
            scaled_masks = draws.to(inputs.dtype).ge_(self.threshold).mul_(self.scale)
            masks += scaled_masks.view(mask_count, *inputs.shape).unbind()
        return masks.pop()
