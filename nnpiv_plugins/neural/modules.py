"""Handling torch modules without changing the caller's objects or torch's global state."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nnpiv_core.plugin import MIN_ROWS, Array, OracleError
from nnpiv_plugins.common.parallel.threads import THREAD_LIMITERS
from nnpiv_plugins.neural.defaults import is_default
from nnpiv_plugins.neural.layers import copy_to_device, make_deepcopy_memo, reinitialize_weights
from nnpiv_plugins.neural.modes import has_hooks
from nnpiv_plugins.neural.networks import SplineNetwork
from nnpiv_plugins.neural.passes import PASS_FACTORIES

_GENERATOR_LOCK = threading.RLock()


@contextmanager
def enter_training_scope(seed: int, device: torch.device) -> Iterator[None]:
    """Enable gradients and seed torch's global generators. Both are restored on exit."""
    cudnn = torch.backends.cudnn
    with _GENERATOR_LOCK, fork_generators(device), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        if library := _get_accelerator_module(device):
            library.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        # By default, cuDNN sums a convolution's gradients in a nondeterministic order.
        was_deterministic, cudnn.deterministic = cudnn.deterministic, True
        try:
            yield
        finally:
            cudnn.deterministic = was_deterministic


def fork_generators(device: torch.device) -> AbstractContextManager[None]:
    """A context that restores the CPU's generator, and the device's, on exit."""
    if _get_accelerator_module(device):
        return torch.random.fork_rng([device], device_type=device.type)
    return torch.random.fork_rng([])


def _get_accelerator_module(device: torch.device) -> Any:
    """torch's module for the device, if the device has a separate generator."""
    library = getattr(torch, device.type, None)
    return library if hasattr(library, "set_rng_state") else None


@contextmanager
def limit_torch_threads() -> Iterator[None]:
    """torch overrides the OpenMP limit in each new thread, so it needs a separate limit."""
    with ExitStack() as stack:
        if (thread_count := torch.get_num_threads()) > 1:
            stack.callback(torch.set_num_threads, thread_count)
            torch.set_num_threads(1)
        yield


THREAD_LIMITERS.append(limit_torch_threads)


def resolve_device(device: Any) -> torch.device:
    """The device, with its index. None is the CPU."""
    try:
        return torch.empty(0, device="cpu" if device is None else device).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"device={device!r} cannot be used: {error}. Try device='cpu'.") from None


def count_weights(module: nn.Module) -> float:
    """At least 1, and infinite for a module with a lazy layer."""
    if any(map(nn.parameter.is_lazy, module.parameters())):
        return np.inf
    return sum(weights.numel() for weights in module.parameters()) or 1


def to_tensor(array: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C")).to(device)


def build_network(name: str, slot: Any, X: Array, rows: Tensor, keep_weights: bool) -> nn.Module:
    """The module to train in a slot, which returns one value per row.

    Args:
        name: The slot's name.
        slot: The slot's value: a user's module, or None for the default network.
        X: The inputs, which determine the default network's size and knots.
        rows: The same inputs, with the shape and device of training.
        keep_weights: Whether a user's module starts from its current weights.
    """
    if is_default(slot):
        return SplineNetwork(X).to(rows.device, rows.dtype)
    if not isinstance(slot, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module instance or None; got {slot!r}.")
    module, n_rows = copy_for_training(slot, rows, keep_weights), min(len(rows), MIN_ROWS)
    if (shape := probe_module(name, module, rows[:n_rows]).shape) not in ((n_rows,), (n_rows, 1)):
        raise OracleError(
            f"Before epoch 0, the {name} (torch) returned the shape {tuple(shape)} for "
            f"{n_rows} rows. It must return one number for each row."
        )
    return module


def copy_for_training(module: nn.Module, rows: Tensor, keep_weights: bool) -> nn.Module:
    """A copy on the device of `rows`. Its trainable layers are reset unless `keep_weights`."""
    module = copy_to_device(module, rows.device, rows.dtype).eval()
    if not keep_weights:
        reinitialize_weights(module)
    return module


def probe_module(name: str, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
    """Evaluate a user's module on `rows`, so that a shape mismatch is reported before training."""
    try:
        with torch.no_grad():
            output = function(rows.clone())
    except (RuntimeError, IndexError) as error:
        raise ValueError(
            f"{name} cannot take rows of shape {tuple(rows.shape[1:])}: {error}. "
            "Its first layer must accept every column, including each dummy of a category."
        ) from error
    if not isinstance(output, Tensor):
        raise TypeError(f"{name} must return one tensor; it returned {type(output).__name__}.")
    return output


def make_copier(module: nn.Module) -> Callable[[], nn.Module]:
    """A function that copies the module's current state to the CPU. Copies share frozen tensors."""
    frozen: list[Tensor] = [weights for weights in module.parameters() if not weights.requires_grad]
    if isinstance(module, SplineNetwork):
        frozen += module.buffers()
    shared = {id(tensor): _copy_to_cpu(tensor) for tensor in frozen}
    known_types = {nn.Sequential, nn.Dropout, *PASS_FACTORIES}
    is_plain = all(
        type(layer) in known_types and not has_hooks(layer) for layer in module.modules()
    )

    def copy_module() -> nn.Module:
        tensors = (*module.parameters(), *module.buffers())
        copies = {
            id(tensor): _copy_to_cpu(tensor) for tensor in tensors if id(tensor) not in shared
        }
        if is_plain:
            return _copy_with_tensors(module, shared | copies)
        return copy.deepcopy(module, shared | copies | make_deepcopy_memo(module)).eval()

    return copy_module


def _copy_with_tensors(layer: Any, tensors: dict[int, Any]) -> nn.Module:
    """A faster `deepcopy(layer).eval()`, for layers whose only mutable state is tensors."""
    replica = copy.copy(layer)
    for table in ("_parameters", "_buffers"):
        originals = getattr(layer, table).items()
        vars(replica)[table] = {name: tensors.get(id(tensor)) for name, tensor in originals}
    children = {name: _copy_with_tensors(child, tensors) for name, child in layer._modules.items()}
    vars(replica).update(training=False, _modules=children)
    return replica


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    values = tensor.detach().to("cpu", copy=True)
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(values, tensor.requires_grad)
    return values
