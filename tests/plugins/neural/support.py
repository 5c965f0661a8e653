"""Samples and networks that the neural tests share."""

from torch import nn

from nnpiv_core import simulate

ONE_STAGE = ["agmm", "kernel_layer_mmd_gmm", "centroid_mmd_gmm", "mmd_gmm", "kernel_loss_agmm"]
SAMPLE = simulate.many("abs", n=200, d=2)
# An odd row count gives minibatches of unequal size.
ODD_SAMPLE = simulate.many("abs", n=101, d=2)
NESTED = simulate.nested(n=200, d=2)


def make_network(*middle):
    return nn.Sequential(nn.Linear(2, 8), *middle, nn.Tanh(), nn.Linear(8, 1))
