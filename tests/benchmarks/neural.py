"""The neural estimators' accuracy and speed: `python -m tests.benchmarks.neural [SECTION ...]`.

Times are CPU seconds on one thread.
"""

import numpy as np
import torch
from torch import nn

import nnpiv_core
from nnpiv_core import AGMM2L2, simulate
from tests.benchmarks import designs, harness
from tests.benchmarks.literal_networks import fit_nested_networks, make_published_network

ONE_STAGE = {
    name: getattr(nnpiv_core, name)
    for name in ("AGMM", "KernelLayerMMDGMM", "CentroidMMDGMM", "MMDGMM", "KernelLossAGMM")
}
# What the NNPIV package, version 1.0.0, predicts for h and g in `compute_parity_error`.
NNPIV_PREDICTIONS = [
    [1.119700, 1.140831, 1.155539, 1.158508, 1.143144, 1.104515, 1.044439, 0.974195, 0.909475],
    [2.243443, 1.993294, 1.676544, 1.285025, 0.825989, 0.329358, -0.158126, -0.593489, -0.955687],
]


def compute_parity_error():
    """The largest distance from the NNPIV package's AGMM2L2, from the same initial weights."""
    rng, i = np.random.default_rng(0), np.arange(400)
    networks = [nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1)) for _ in range(4)]
    for weights in nn.ModuleList(networks).parameters():
        weights.data = torch.tensor(rng.normal(0, 0.5, weights.shape)).float()
    model = AGMM2L2(*networks, center=None, standardize=False, warm_start=True, betas=(0, 0.01))
    model.set_params(n_epochs=10, bs=400, learner_lr=0.01, adversary_lr=0.01)
    model.set_params(learner_l2=0.1, adversary_l2=0.01, learner_norm_reg=0.1)
    data = simulate.nested("sigmoid", n=400, d=1).data
    model.fit(*data, 1 + (i % 5) / 10, True, i % 3 > 0, i % 2 > 0)
    grid = np.linspace(-2, 2, 9)
    return np.abs(np.subtract(model.predict(grid, grid, burn_in=2), NNPIV_PREDICTIONS)).max()


def run_parity():
    print(f"AGMM2L2 against the NNPIV package: {compute_parity_error():.1e}")


def run_one_stage():
    harness.compare_errors(ONE_STAGE, designs.ONE_STAGE, 5)


def run_nested():
    harness.compare_errors({"AGMM2L2": AGMM2L2}, designs.NESTED, 50)


def run_speed():
    data = simulate.nested().data
    published = AGMM2L2(*(make_published_network(10) for _ in range(4)), n_epochs=100, bs=100)
    fits = (fit_nested_networks, AGMM2L2().fit, published.fit)
    baseline, default, user_networks = np.median(
        [[harness.time_call(fit, *data) for fit in fits] for _ in range(3)], 0
    )
    print(f"Literal nested networks: {baseline:.2f} s")
    print(f"AGMM2L2 at defaults: {default:.2f} s, {baseline / default:.1f}x")
    print(
        f"AGMM2L2 on the published networks: {user_networks:.2f} s, {baseline / user_networks:.2f}x"
    )


def run_real_data():
    harness.compare_on_real_data(ONE_STAGE, n_seeds=3)


if __name__ == "__main__":
    torch.set_num_threads(1)
    harness.run_sections(__doc__, run_parity, run_one_stage, run_nested, run_speed, run_real_data)
