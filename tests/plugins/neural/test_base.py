"""Training parameters, callbacks and the arguments of `predict`."""

import numpy as np
import pytest
import torch
from torch import nn

import nnpiv_core
from nnpiv_core import AGMM, DivergenceError, IVRegressor, simulate
from tests.plugins.neural.support import ODD_SAMPLE, SAMPLE, make_network


@pytest.fixture(scope="module")
def fitted_agmm():
    return AGMM(n_epochs=9, random_state=0).fit(*SAMPLE.data)


def test_norm_penalty_matches_formula_and_weight_decay_excludes_bias():
    X = np.random.default_rng(0).normal(size=300)
    linear, settings = torch.nn.Linear(1, 1), {"learner_lr": 0.02, "adversary_lr": 0.05}
    model = AGMM(linear, linear, center=None, standardize=False, adversary_l2=0, **settings)
    model.set_params(n_epochs=400, bs=300, random_state=0)
    shrunk = model.fit(X, X, 1 + X, learner_norm_reg=1, learner_l2=0).predict([0, 1])
    np.testing.assert_allclose(shrunk, [0.5, 1], atol=0.02)
    decayed = model.fit(X, X, 1 + X, learner_norm_reg=0, learner_l2=1e3).predict([0, 1])
    np.testing.assert_allclose(decayed, 1 + X.mean(), atol=0.03)


def test_a_large_ols_weight_gives_the_regression_slope():
    sample = simulate.single("linear", n=500)
    model = AGMM(torch.nn.Linear(1, 1), ols_weight=100, learner_lr=0.02, n_epochs=100)
    slope = np.diff(model.fit(*sample.data, random_state=0).predict([0, 1]))[0]
    assert slope == pytest.approx(np.polyfit(sample.T[:, 0], sample.Y, 1)[0], abs=0.02)


def test_average_and_bands_summarise_the_epochs_after_the_burn_in(fitted_agmm):
    T = SAMPLE.T_test[:700]
    epochs = np.array([fitted_agmm.predict(T, model=epoch) for epoch in range(9)])
    g, low, high = fitted_agmm.predict(T, burn_in=2, alpha=0.2)
    np.testing.assert_allclose(g, epochs[2:].mean(axis=0), atol=1e-10)
    np.testing.assert_allclose([low, high], np.quantile(epochs[2:], [0.1, 0.9], axis=0), atol=1e-5)
    np.testing.assert_allclose(fitted_agmm.predict(T), epochs[3:].mean(axis=0), atol=1e-10)
    for final_epoch in ("final", -1, np.int64(8)):
        np.testing.assert_array_equal(fitted_agmm.predict(T, model=final_epoch), epochs[-1])


def test_callback_receives_the_fit_up_to_its_epoch(fitted_agmm):
    records = {}

    def callback(epoch, model):
        records[epoch] = model.predict(SAMPLE.T, model="final"), len(model.history_["objective"])

    AGMM(n_epochs=9, random_state=0, callback=callback).fit(*SAMPLE.data)
    assert [length for _, length in records.values()] == list(range(1, 10))
    np.testing.assert_array_equal(records[4][0], fitted_agmm.predict(SAMPLE.T, model=4))


def test_adapter_does_not_copy_callback_and_callback_does_not_change_fit():
    class Monitor(list):
        def __call__(self, epoch, _):
            self.extend(epoch for _ in torch.utils.data.DataLoader([0]))

    X, monitor = np.hstack([ODD_SAMPLE.T, ODD_SAMPLE.Z]), Monitor()
    unmonitored, monitored = (
        IVRegressor(
            AGMM(make_network(), n_epochs=3, callback=callback), [0, 1], [2, 3], random_state=0
        )
        .fit(X, ODD_SAMPLE.Y)
        .predict(X)
        for callback in (None, monitor)
    )
    assert monitor == [0, 1, 2]
    np.testing.assert_array_equal(unmonitored, monitored)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "finale"}, "Did you mean 'final'"),
        ({"model": 9}, "from -9 to 8"),
        ({"burn_in": 9}, "burn_in must be from 0 to 8"),
        ({"burn_in": -1}, "burn_in"),
        ({"alpha": 1}, "between 0 and 1"),
        ({"alpha": 0.1, "model": "final"}, "model='avg'"),
    ],
)
def test_invalid_predict_argument_is_named_in_error(fitted_agmm, arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted_agmm.predict(SAMPLE.T, **arguments)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("AGMM", {"n_epochs": 0}, "n_epochs"),
        ("AGMM", {"bs": 2.5}, "bs"),
        ("AGMM", {"learner_lr": -1}, "learner_lr"),
        ("AGMM", {"ols_weight": np.nan}, "ols_weight"),
        ("AGMM", {"train_learner_every": 0}, "train_learner_every"),
        ("AGMM", {"device": "abacus"}, "device='abacus'"),
        ("AGMM", {"callback": 3}, "callback"),
        ("AGMM", {"learner": torch.nn.Linear}, "learner must be a torch.nn.Module instance"),
        ("AGMM", {"adversary": torch.nn.Linear(3, 1)}, r"adversary cannot take.*\(2,\)"),
        ("AGMM", {"learner": torch.nn.Linear(2, 2)}, r"learner \(torch\) returned the shape"),
        ("MMDGMM", {"kernel": "gausian"}, "Did you mean 'gaussian'"),
        ("MMDGMM", {"bs2": 0}, "bs2"),
        ("KernelLossAGMM", {"sigma": 0}, "sigma"),
        ("KernelLossAGMM", {"adversary_g": 3}, "adversary_g"),
        ("KernelLayerMMDGMM", {"centers": np.eye(2), "n_centers": 3}, r"\(3, 2\)"),
        ("KernelLayerMMDGMM", {"adversary_g": torch.tanh, "g_features": 5}, "gives 2 features"),
        ("CentroidMMDGMM", {"centers": np.eye(3)}, "centers"),
    ],
)
def test_invalid_parameter_is_named_in_error(name, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(nnpiv_core, name)(**params).fit(*SAMPLE.data)


def test_only_column_may_be_a_category_with_many_levels():
    level = np.arange(600) % 40
    labels = level.astype(str)
    predicted = AGMM(random_state=0).fit(labels, labels, level).predict(labels)
    assert np.corrcoef(predicted, level)[0, 1] > 0.99


@pytest.mark.parametrize("center", ["auto", "linear", "mean"])
def test_warm_start_resumes_from_fitted_learner(center):
    sample = simulate.single("abs", n=400)
    Z, T = (np.column_stack([X, np.ones(400)]) for X in (sample.Z, sample.T))
    model = AGMM(center=center, n_epochs=10, random_state=0).fit(Z, T, sample.Y)
    final, learner = model.predict(T, model="final"), model.learners_["learner"]
    model.set_params(learner=learner, warm_start=True, n_epochs=1, learner_lr=0)
    np.testing.assert_allclose(model.fit(Z, T, sample.Y).predict(T), final, atol=1e-4)


def test_non_finite_loss_raises_divergence_error():
    model = AGMM(nn.Linear(2, 1), learner_lr=1e30, n_epochs=3)
    with pytest.raises(DivergenceError, match=r"epoch 0.*learner \(torch\).*learner_lr"):
        model.fit(*ODD_SAMPLE.data)
    assert not hasattr(model, "functions_")
