"""Reinitialising, copying and pickling normalised, lazy and attention layers."""

import pickle
import warnings

import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone
from torch import nn

from nnpiv_core import AGMM, make_estimator
from nnpiv_plugins.neural.layers import reinitialize_weights
from tests.plugins.neural.support import ODD_SAMPLE, make_network
from tests.support import draw_confounded

Z, T, Y = draw_confounded()


class Attention(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.attention = layer, nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, X):
        tokens = self.layer(X).unflatten(1, (2, 4))
        return self.attention(tokens, tokens, tokens)[0].flatten(1)


def parametrize_with_tanh(layer):
    return nn.utils.parametrize.register_parametrization(layer, "weight", nn.Tanh())


WRAPPERS = {
    "spectral_norm": nn.utils.parametrizations.spectral_norm,
    "weight_norm": nn.utils.parametrizations.weight_norm,
    "orthogonal": nn.utils.parametrizations.orthogonal,
    "no inverse": parametrize_with_tanh,
    "legacy spectral_norm": nn.utils.spectral_norm,
    "legacy weight_norm": nn.utils.weight_norm,
    "attention": Attention,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_seeded_fit_is_reproducible_and_picklable(wrap):
    def fit_agmm():
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            learner = nn.Sequential(wrap(nn.Linear(2, 8)), nn.Tanh(), nn.Linear(8, 1))
        model = make_estimator("agmm", learner=learner, n_epochs=3, random_state=0)
        return clone(model).fit(Z, T, Y)

    first, second = fit_agmm(), pickle.loads(pickle.dumps(fit_agmm()))
    assert_array_equal(second.predict(T), first.predict(T))
    assert_array_equal(clone(second).fit(Z, T, Y).predict(T), first.predict(T))


def test_reinitialized_spectral_norm_has_unit_norm():
    reinitialize_weights(layer := WRAPPERS["spectral_norm"](nn.Linear(3, 9)).eval())
    assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.1)


def test_lazy_layers_are_materialized_in_a_copy():
    lazy = nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.Tanh(), nn.Linear(8, 1))
    trained = AGMM(lazy, n_epochs=2).fit(*ODD_SAMPLE.data).learners_["learner"]
    assert str(trained) == str(make_network(nn.BatchNorm1d(8)))
    assert nn.parameter.is_lazy(lazy[1].running_mean)
