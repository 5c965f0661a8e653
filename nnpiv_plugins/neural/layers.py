"""Reinitialising, copying and pickling layers, including those with normalised weights."""

import copy
import copyreg
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import torch
from sklearn.base import BaseEstimator, clone
from torch import Tensor, nn
from torch.nn.utils import parametrize

# Spectral normalisation's power iteration: torch's buffer names, and its initial step count.
POWER_ITERATION_BUFFERS = ("_u", "_v")
POWER_ITERATION_STEPS = 15


@torch.no_grad()
def reinitialize_weights(module: nn.Module) -> None:
    """Call each layer's `reset_parameters`. Frozen weights, and fully frozen layers, are kept."""
    frozen = [
        (tensor, tensor.clone()) for tensor in module.parameters() if not tensor.requires_grad
    ]
    for layer in reversed(list(module.modules())):  # A parent's reset overrides its children's.
        if any(weights.requires_grad for weights in layer.parameters()):
            _reset_layer(layer)
    for weights, saved in frozen:
        weights.copy_(saved)


def _reset_layer(layer: Any) -> None:
    """A normalised weight is computed from other tensors, which must receive the new values."""
    parametrized = getattr(layer, "parametrizations", {})
    target = _copy_unparametrized(layer) if parametrized else layer
    reset = getattr(target, "reset_parameters", None) or getattr(target, "_reset_parameters", None)
    if reset is None:
        return
    reset()
    for name, chain in parametrized.items():
        _draw_power_vectors(chain)
        new_weight, was_training = getattr(target, name).data, chain.training
        if getattr(chain, "original", new_weight[:0]).shape == new_weight.shape:
            chain.original.copy_(new_weight)
        with suppress(NotImplementedError, RuntimeError):  # It may have no right inverse.
            chain.right_inverse(new_weight)
        for _ in range(POWER_ITERATION_STEPS):
            chain.train()()
        chain.train(was_training)
    for name, weight in vars(layer).items():  # Legacy normalisation stores a plain attribute.
        if isinstance(weight, Tensor) and hasattr(layer, f"{name}_orig"):
            getattr(layer, f"{name}_orig").copy_(weight)
            _draw_power_vectors(layer)
        elif isinstance(weight, Tensor) and hasattr(layer, f"{name}_g"):
            getattr(layer, f"{name}_v").copy_(weight)
            norms = getattr(layer, f"{name}_g")
            norms.copy_((weight**2).sum_to_size(norms.shape).sqrt())


def _copy_unparametrized(layer: Any) -> nn.Module:
    """A shallow copy in which each parametrized weight is a new, ordinary parameter."""
    layer_type: Any = parametrize.type_before_parametrizations(layer)
    replica = layer_type.__new__(layer_type)
    chains = layer.parametrizations.items()
    weights = {name: nn.Parameter(chain().clone()) for name, chain in chains}
    children = {name: child for name, child in layer.named_children() if name != "parametrizations"}
    vars(replica).update(vars(layer), _parameters=layer._parameters | weights, _modules=children)
    return replica


def _draw_power_vectors(module: nn.Module) -> None:
    for name, vector in module.named_buffers():
        if name.endswith(POWER_ITERATION_BUFFERS):
            vector.normal_().div_(vector.norm())


def make_deepcopy_memo(module: nn.Module) -> dict[int, Any]:
    """A memo for `deepcopy`, which raises on lazy buffers and legacy normalised weights."""
    memo: dict[int, Any] = {}
    for buffer in filter(nn.parameter.is_lazy, module.buffers()):
        memo[id(buffer)] = nn.UninitializedBuffer()
    for value in (*vars(layer).values() for layer in module.modules()):
        if isinstance(value, Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach().cpu().clone()
    return memo


def copy_to_device(module: nn.Module, device: Any, dtype: torch.dtype | None = None) -> nn.Module:
    return copy.deepcopy(module, make_deepcopy_memo(module)).to(device, dtype)


class ModuleEstimator(BaseEstimator):
    """An estimator that supports `clone` and `pickle` with such modules as parameters."""

    def __sklearn_clone__(self) -> Self:
        def clone_parameter(name: str, value: Any) -> Any:
            if isinstance(value, nn.Module):
                return copy.deepcopy(value, make_deepcopy_memo(value))
            # A callback may be stateful, and the user has no reference to a copy.
            return value if name == "callback" else clone(value, safe=False)

        params = self.get_params(deep=False)
        return type(self)(**{name: clone_parameter(name, value) for name, value in params.items()})

    def __getstate__(self) -> dict[str, Any]:
        state = {name: _move_to_cpu(value) for name, value in super().__getstate__().items()}
        allow_pickling(state.values())
        return state


def _move_to_cpu(value: Any) -> Any:
    """A pickle that contains a GPU tensor cannot be loaded without a GPU."""
    if isinstance(value, nn.Module):
        on_cpu = all(tensor.is_cpu for tensor in (*value.parameters(), *value.buffers()))
        return value if on_cpu else copy_to_device(value, "cpu")
    return value.detach().cpu() if isinstance(value, Tensor) and not value.is_cpu else value


def allow_pickling(values: Iterable[Any]) -> None:
    """torch creates a class for each parametrized layer, whose `__getstate__` raises."""
    for module in values:
        for layer in module.modules() if isinstance(module, nn.Module) else ():
            if parametrize.is_parametrized(layer):
                copyreg.pickle(type(layer), _reduce_parametrized)


def _reduce_parametrized(layer: nn.Module) -> tuple[Any, ...]:
    """The `load_state_dict` hooks are omitted, because `weight_norm` registers a closure."""
    state: dict[str, Any] = vars(layer) | {"_load_state_dict_pre_hooks": OrderedDict()}
    return parametrized_layer, (parametrize.type_before_parametrizations(layer), state)


def parametrized_layer(layer_type: Any, state: dict[str, Any]) -> nn.Module:
    """Unpickle a parametrized layer. This function's name is part of the save format."""
    layer = layer_type.__new__(layer_type)
    nn.Module.__init__(layer)
    for name in state["_modules"]["parametrizations"]:
        layer.register_buffer(name, torch.zeros(1))
        parametrize.register_parametrization(layer, name, nn.Identity())
    vars(layer).update(state)
    return layer
