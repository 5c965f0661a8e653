"""Manual and automatic differentiation."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from nnpiv_core import AGMM, make_estimator
from nnpiv_plugins.neural.modes import flatten_layers
from nnpiv_plugins.neural.optimizer import FlatOptimizer, OptimizerSettings
from nnpiv_plugins.neural.passes import compile_pass, needs_autograd
from tests.plugins.neural.support import ODD_SAMPLE, make_network
from tests.support import draw_confounded

Z, T, Y = draw_confounded()


def test_fit_is_invariant_to_module_output_shape_and_dtype():
    module = make_network()
    variants = (module, nn.Sequential(module, nn.Flatten(0)), copy.deepcopy(module).double())
    first, *others = (
        AGMM(variant, variant, n_epochs=3, random_state=0)
        .fit(*ODD_SAMPLE.data)
        .predict(ODD_SAMPLE.T)
        for variant in variants
    )
    np.testing.assert_array_equal(others, [first, first])


@pytest.mark.parametrize(
    ("name", "slot"), [("agmm", "learner"), ("agmm", "adversary"), ("mmd_gmm", "adversary_g")]
)
def test_first_layer_may_modify_its_input_in_place(name, slot):
    def fit_model(inplace):
        module = nn.Sequential(nn.LeakyReLU(0.5, inplace), nn.Linear(2, 1))
        return make_estimator(name, **{slot: module}, n_epochs=3, random_state=0).fit(Z, T, Y)

    np.testing.assert_allclose(fit_model(True).predict(T), fit_model(False).predict(T), atol=1e-4)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.LeakyReLU(0.3), nn.Tanh()], ids=str)
def test_manual_gradient_equals_autograd(activation):
    network = nn.Sequential(activation, make_network(activation))
    X, direction = torch.tensor(T).float(), torch.tensor(Y).float()
    output = network(X)[:, 0]
    expected = torch.autograd.grad(output, list(network.parameters()), direction)
    FlatOptimizer(network, OptimizerSettings(0.1, 0.0, (0, 0.9)))  # It allocates each `grad`.
    assert not needs_autograd(flatten_layers(network))
    forward_pass = compile_pass(network)(X)
    forward_pass.backward(direction)
    torch.testing.assert_close(forward_pass.output, output)
    actual = [weights.grad for weights in network.parameters()]
    torch.testing.assert_close(actual, list(expected), rtol=1e-4, atol=1e-4)
