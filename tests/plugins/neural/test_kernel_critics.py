"""Each kernel critic's payoff and gradient, against a dense-matrix reference."""

import numpy as np
import pytest
import torch

from nnpiv_core.data.problem import one_stage_problem
from nnpiv_plugins.neural import kernel_critics as critics
from nnpiv_plugins.neural.kernels import PROFILES
from nnpiv_plugins.neural.optimizer import OptimizerSettings

N_ROWS, NORM_REG = 12, 0.3


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        yield


@pytest.fixture
def game():
    rng = np.random.default_rng(0)
    Z, T, Y = rng.normal(size=(N_ROWS, 3)), *rng.normal(size=(2, N_ROWS))
    return one_stage_problem(Z, T, Y, rng.uniform(0.5, 2, N_ROWS)).game.map(torch.tensor)


def draw_normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def make_kernel(n_sigmas=1):
    phi = torch.nn.Linear(3, 2).double()
    return critics.Kernel(phi, PROFILES["gaussian"], -0.5 - draw_normal(n_sigmas).abs())


def compute_dense_kernel(kernel, left, right):
    return torch.exp(-(kernel.sigma**2) * ((left[:, None] - right) ** 2).sum(dim=2))


def stack_value_and_gradient(payoff, adversary):
    trained = [weights for weights in adversary.parameters() if weights.requires_grad]
    gradients = torch.autograd.grad(payoff, trained)
    return torch.cat(
        [payoff.detach()[None], *(gradient.flatten() for gradient in gradients)]
    ).numpy()


def assert_unbiased(draws, expected):
    std_error = np.std(draws, axis=0) / np.sqrt(len(draws))
    assert (np.abs(np.mean(draws, axis=0) - expected) <= 4 * std_error + 1e-9).all()
    assert std_error.max() < 0.05 * np.abs(expected).max()


@pytest.mark.parametrize("kind", ["layer", "fixed layer", "centroid"])
def test_centre_critics_equal_dense_reference(game, kind):
    if kind == "centroid":
        adversary = critics.CentroidAdversary(make_kernel(), draw_normal(4, 3), NORM_REG, False)
    else:
        adversary = critics.LayerAdversary(
            make_kernel(4), draw_normal(4, 2), NORM_REG, kind == "layer"
        )
    adversary.beta.data, adversary.bias.data = draw_normal(4), draw_normal(1)
    kernel, beta, r = adversary.kernel, adversary.beta, draw_normal(N_ROWS)
    centers = kernel.phi(adversary.centers) if kind == "centroid" else adversary.centers
    f = (
        adversary.bias
        + compute_dense_kernel(kernel, kernel.phi(game.moments["g"].instruments), centers) @ beta
    )
    norm = beta @ compute_dense_kernel(kernel, centers, centers) @ beta
    reference = (game.weights * (2 * r * f - f**2)).mean() - NORM_REG * norm

    torch.testing.assert_close(adversary(game, {"g": r})["g"], f)
    payoff = adversary.payoff(game, {"g": r})
    np.testing.assert_allclose(
        stack_value_and_gradient(payoff, adversary),
        stack_value_and_gradient(reference, adversary),
        atol=1e-10,
    )
    assert adversary.centers.requires_grad == (kind == "layer")


def test_sampled_critic_equals_dense_reference_in_expectation(game):
    coefficient = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Flatten(0)).double()
    coefficient[0].weight.data *= 5
    kernel, Z, r = make_kernel(), game.moments["g"].instruments, draw_normal(N_ROWS)
    adversary = critics.SampledAdversary(kernel, coefficient, game, (4, 6), NORM_REG)
    K, beta = (
        compute_dense_kernel(kernel, kernel.phi(Z), kernel.phi(Z)),
        game.weights * coefficient(Z) / N_ROWS,
    )
    f = K @ beta
    reference = (game.weights * (2 * r * f - f**2)).mean() - NORM_REG * beta @ K @ beta

    draws = [
        stack_value_and_gradient(adversary.payoff(game, {"g": r}), adversary) for _ in range(1500)
    ]
    assert_unbiased(draws, stack_value_and_gradient(reference, adversary))
    assert_unbiased([adversary(game, {})["g"].detach() for _ in range(1500)], f.detach().numpy())


def compute_dense_pair_payoff(adversary, game, r):
    features = adversary.kernel.phi(game.moments["g"].instruments)
    K = compute_dense_kernel(adversary.kernel, features, features) * (1 - torch.eye(N_ROWS))
    return (game.weights * r) @ K @ (game.weights * r) / (N_ROWS * (N_ROWS - 1))


def test_pair_critic_equals_dense_reference_for_both_players(game):
    adversary, r = critics.PairAdversary(make_kernel()), draw_normal(N_ROWS).requires_grad_()
    (slope,) = torch.autograd.grad(compute_dense_pair_payoff(adversary, game, r), r)
    torch.testing.assert_close(2 * game.weights * adversary(game, {"g": r})["g"] / N_ROWS, slope)
    np.testing.assert_allclose(
        stack_value_and_gradient(adversary.payoff(game, {"g": r}), adversary),
        stack_value_and_gradient(compute_dense_pair_payoff(adversary, game, r), adversary),
        atol=1e-10,
    )


def test_pairing_within_blocks_is_unbiased(game, monkeypatch):
    monkeypatch.setattr(critics, "PAIR_BLOCK_SIZE", 5)
    adversary, r = critics.PairAdversary(make_kernel()), draw_normal(N_ROWS) + 1
    draws = []
    for rows in (torch.randperm(N_ROWS) for _ in range(400)):
        payoff = adversary.payoff(game.sample(rows), {"g": r[rows]})
        draws.append(stack_value_and_gradient(payoff, adversary))
    assert_unbiased(
        draws, stack_value_and_gradient(compute_dense_pair_payoff(adversary, game, r), adversary)
    )


def test_only_weight_matrices_decay(game):
    adversary = critics.LayerAdversary(make_kernel(4), draw_normal(4, 2), 0.0, trainable=True)
    before = {name: weights.clone() for name, weights in adversary.named_parameters()}
    # With beta and the residual at zero, the payoff has no gradient.
    critics.KernelCritic(adversary, OptimizerSettings(0.1, 1.0, (0, 0.9))).step(
        game, {"g": 0 * draw_normal(N_ROWS)}
    )
    changed = [
        name for name, weights in adversary.named_parameters() if not weights.equal(before[name])
    ]
    assert changed == ["kernel.phi.weight"]
