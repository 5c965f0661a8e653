"""Forward and backward passes.

On small networks, autograd's overhead exceeds the arithmetic. So a sequence of known layers is
differentiated manually by the chain rule, and any other network by autograd.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from nnpiv_plugins.neural.modes import BulkDropout, flatten_layers, has_hooks

type Backward = Callable[[Tensor], Any]
"""Maps the output's gradient to the input's, and stores the gradients of any weights."""
type LayerPass = Callable[[Tensor], tuple[Tensor, Backward]]


class Pass(NamedTuple):
    """One value per row. If `backward` is None, `output` carries autograd's graph."""

    output: Tensor
    backward: Backward | None = None


def compile_pass(network: nn.Module) -> Callable[[Tensor], Pass]:
    """The network in its current mode. Its weights and their `grad` must keep their storage."""
    layers = flatten_layers(network)
    if needs_autograd(layers):
        return partial(_run_with_autograd, layers)
    first_linear = [type(layer) for layer in layers].index(nn.Linear)
    layer_passes = [PASS_FACTORIES[type(layer)](layer) for layer in layers]
    layer_passes[first_linear] = _make_linear_pass(layers[first_linear], is_first=True)

    def forward(X: Tensor) -> Pass:
        tape = []
        for layer_pass in layer_passes:
            X, layer_backward = layer_pass(X)
            tape.append(layer_backward)

        def backward(gradient: Tensor) -> None:
            gradient = gradient.view(-1, 1)
            for layer_backward in reversed(tape[first_linear:]):
                gradient = layer_backward(gradient)

        return Pass(X.view(-1), backward)

    return forward


def needs_autograd(layers: list[Any]) -> bool:
    """False if every layer has a manual pass, and all weights are trained and unshared."""
    if any(type(layer) not in PASS_FACTORIES or has_hooks(layer) for layer in layers):
        return True
    linear_layers = [layer for layer in layers if type(layer) is nn.Linear]
    weights = [*(layer.weight, layer.bias) for layer in linear_layers]
    is_trained = all(tensor is not None and tensor.grad is not None for tensor in weights)
    return not (weights and is_trained and len({*map(id, weights)}) == len(weights))


def _run_with_autograd(layers: list[Any], X: Tensor) -> Pass:
    X = X.clone()  # The first layer may modify its input in place.
    for layer in layers:
        X = layer(X)
    return Pass(X.flatten())


def _make_linear_pass(layer: Any, is_first: bool = False) -> LayerPass:
    weight, bias, transposed = layer.weight.data, layer.bias.data, layer.weight.data.T
    weight_gradient, bias_gradient = layer.weight.grad, layer.bias.grad

    def backward(X: Tensor, gradient: Tensor) -> Tensor | None:
        torch.mm(gradient.T, X, out=weight_gradient)
        torch.sum(gradient, 0, out=bias_gradient)
        return None if is_first else gradient.mm(weight)

    return lambda X: (torch.addmm(bias, X, transposed), partial(backward, X))


def _make_dropout_pass(layer: BulkDropout) -> LayerPass:
    return lambda X: (X * (mask := layer.draw_mask(X)), mask.mul)


def _make_leaky_relu_pass(layer: Any) -> LayerPass:
    slope = getattr(layer, "negative_slope", 0.0)
    backward = torch.ops.aten.leaky_relu_backward.default
    return lambda X: (leaky_relu(X, slope), lambda gradient: backward(gradient, X, slope, False))


def _make_tanh_pass(_: nn.Module) -> LayerPass:
    backward = torch.ops.aten.tanh_backward.default
    return lambda X: (output := X.tanh(), lambda gradient: backward(gradient, output))


PASS_FACTORIES: dict[type, Callable[[Any], LayerPass]] = {
    nn.Linear: _make_linear_pass,
    BulkDropout: _make_dropout_pass,
    nn.LeakyReLU: _make_leaky_relu_pass,
    nn.ReLU: _make_leaky_relu_pass,
    nn.Tanh: _make_tanh_pass,
}
