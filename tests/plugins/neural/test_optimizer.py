"""OAdam against a NumPy implementation of its update."""

import copy
import io

import numpy as np
import pytest
import torch

from nnpiv_core import AGMM, make_oracle
from nnpiv_plugins.neural.optimizer import OAdam
from tests.support import draw_confounded

INITIAL_POINT = np.array([1.0, -2.0, 0.5])


def run_reference(n_steps, lr, betas, weight_decay, amsgrad, eps=1e-8):
    x, mean, square, max_square, previous_u = INITIAL_POINT, 0, 0, 0, 0
    for t in range(1, n_steps + 1):
        gradient = 4 * x**3 * np.cos(t) + weight_decay * x
        mean = betas[0] * mean + (1 - betas[0]) * gradient
        square = betas[1] * square + (1 - betas[1]) * gradient**2
        max_square = np.maximum(max_square, square) if amsgrad else square
        u = mean / (1 - betas[0] ** t) / (np.sqrt(max_square / (1 - betas[1] ** t)) + eps)
        x, previous_u = x - 2 * lr * u + lr * previous_u, u
    return x


def run_steps(x, optimizer, steps):
    for t in steps:
        optimizer.zero_grad()
        ((x**4).sum() * np.cos(t)).backward()
        optimizer.step()


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("weight_decay", [0, 0.3])
@pytest.mark.parametrize("betas", [(0.9, 0.999), (0, 0.01), (0.5, 0.6)])
def test_update_matches_the_formula_across_a_state_dict_round_trip(betas, weight_decay, amsgrad):
    settings = {"lr": 0.05, "betas": betas, "weight_decay": weight_decay, "amsgrad": amsgrad}
    x = torch.tensor(INITIAL_POINT, requires_grad=True)
    optimizer, saved = OAdam([x], **settings), io.BytesIO()
    run_steps(x, optimizer, range(1, 11))
    np.testing.assert_allclose(x.detach(), run_reference(10, **settings), atol=1e-10)

    torch.save(optimizer.state_dict(), saved)
    saved.seek(0)
    x = copy.deepcopy(x)
    resumed = OAdam([x])
    resumed.load_state_dict(torch.load(saved))
    run_steps(x, resumed, range(11, 26))
    np.testing.assert_allclose(x.detach(), run_reference(25, **settings), atol=1e-10)


def test_step_runs_a_closure_and_skips_parameters_without_gradients():
    used, unused = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)

    def closure():
        (loss := 3 * used.sum()).backward()
        return loss

    assert OAdam([used, unused], lr=0.1, weight_decay=1).step(closure) == 3
    assert (used.item(), unused.item()) == pytest.approx((0.8, 1))


@pytest.mark.parametrize("invalid", [{"lr": -1}, {"betas": (0, 1)}, {"betas": 0.9}, {"eps": -1}])
def test_invalid_setting_is_named_in_error(invalid):
    with pytest.raises((ValueError, TypeError), match=next(iter(invalid))):
        OAdam([torch.ones(1, requires_grad=True)], **invalid)


class RebindingMaxNorm(torch.nn.Linear):
    def forward(self, X):
        self.weight.data = self.weight.data.renorm(2, 0, 0.5)
        return super().forward(X)


class InPlaceMaxNorm(torch.nn.Linear):
    def forward(self, X):
        self.weight.data.renorm_(2, 0, 0.5)
        return super().forward(X)


def test_module_that_rebinds_its_weights_trains_as_if_updated_in_place():
    Z, T, Y = draw_confounded()

    def fit_values(layer):
        model = AGMM(layer, layer, n_epochs=10, random_state=0).fit(Z, T, Y)
        oracle = make_oracle("torch", "regression", module=layer)
        return model.predict(T), oracle.bind(T, None)(Y, 0).fitted

    expected = fit_values(InPlaceMaxNorm(2, 1))
    np.testing.assert_allclose(fit_values(RebindingMaxNorm(2, 1)), expected, atol=1e-5)
