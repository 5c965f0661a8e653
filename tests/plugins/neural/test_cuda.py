"""Training on a GPU, against known truths and against the CPU."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from nnpiv_core import (
    AverageDerivative,
    DivergenceError,
    debias,
    make_estimator,
    make_oracle,
    simulate,
)
from tests.plugins.neural.support import ONE_STAGE

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SAMPLE, NESTED = simulate.many("abs", n=203, d=2), simulate.nested(n=203, d=2)
IMAGES = SAMPLE.T[:, :, None, None] * np.eye(12)


def make_gpu_estimator(name, **options):
    return make_estimator(name, **{"device": "cuda", "random_state": 0} | options)


def get_sample(name):
    return NESTED if name == "agmm2_l2" else SAMPLE


def fit_and_predict(model, name, **options):
    """In both kinds of sample, the second array is the input of `predict`."""
    data = get_sample(name).data
    return model.fit(*data, **options).predict(data[1])


def make_network(*middle):
    return nn.Sequential(nn.Linear(2, 16), *middle, nn.Tanh(), nn.Linear(16, 1))


def make_cnn():
    hidden = nn.Conv2d(2, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.MaxPool2d(2)
    return nn.Sequential(*hidden, nn.Dropout(0.2), nn.Flatten(), nn.Linear(128, 1))


@pytest.mark.parametrize("name", ONE_STAGE)
def test_defaults_recover_a_curve(name):
    sample = simulate.single("abs", seed=200)  # Regression's MSE is 0.27, linear IV's 0.16.
    assert sample.mse(make_gpu_estimator(name).fit(*sample.data)) < 0.04


def test_nested_defaults_recover_a_curve():
    sample = simulate.nested("exp", seed=200)  # Linear IV's MSE is 0.06.
    assert sample.mse(make_gpu_estimator("agmm2_l2").fit(*sample.data)) < 0.025


@pytest.mark.parametrize("name", ["agmm", "agmm2_l2"])
def test_deterministic_fit_equals_cpu_fit(name):
    slots = (
        ("learner", "adversary")
        if name == "agmm"
        else ("learnerh", "learnerg", "adversary1", "adversary2")
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        networks = {slot: make_network() for slot in slots}
    model = make_gpu_estimator(
        name, **networks, warm_start=True, bs=203, n_epochs=20, betas=(0.3, 0.9)
    )
    assert_allclose(
        fit_and_predict(model, name), fit_and_predict(model, name, device="cpu"), atol=1e-3
    )


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.BatchNorm1d(16, momentum=momentum) for momentum in (0.1, None)),
        *(nn.LayerNorm(16), nn.RReLU(), nn.PReLU(), nn.GELU(), nn.AlphaDropout(0.1)),
        nn.utils.parametrizations.orthogonal(nn.Linear(16, 16)),
        nn.utils.parametrizations.spectral_norm(nn.Linear(16, 16)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_seeded_fit_is_reproducible_with_any_layer(layer):
    model = make_gpu_estimator("agmm", learner=make_network(layer), n_epochs=3)
    assert_array_equal(fit_and_predict(model, "agmm"), fit_and_predict(model, "agmm"))


def test_seeded_image_fit_is_reproducible_and_restores_torch_state():
    model, state = (
        make_gpu_estimator("agmm", learner=make_cnn(), n_epochs=5),
        torch.cuda.get_rng_state(),
    )
    first, second = (model.fit(SAMPLE.Z, IMAGES, SAMPLE.Y).predict(IMAGES) for _ in range(2))
    assert_array_equal(first, second)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert not torch.backends.cudnn.deterministic


@pytest.mark.parametrize("name", ONE_STAGE)
def test_panel_slope_is_accurate_and_reproducible(name):
    rng, unit, year = np.random.default_rng(0), np.arange(2000) // 10, np.arange(2000) % 10
    effect, shock, noise = rng.normal(size=200)[unit], *rng.normal(size=(2, 2000))
    Z = effect + noise
    T, labels = Z + shock, {"groups": unit, "absorb": np.column_stack([unit, year])}
    Y = T + 3 * effect + year + shock
    first, second = (
        make_gpu_estimator(name, n_epochs=15).fit(Z, T, Y, **labels).predict([-1, 1])
        for _ in range(2)
    )
    assert np.diff(first)[0] / 2 == pytest.approx(1, abs=0.15)
    assert_array_equal(first, second)


def test_gpu_predictions_and_bands_equal_cpu():
    model = make_gpu_estimator("agmm", learner=make_cnn(), n_epochs=6).fit(
        SAMPLE.Z, IMAGES, SAMPLE.Y
    )
    torch.cuda.reset_peak_memory_stats()
    on_gpu = model.predict(IMAGES, alpha=0.2, device="cuda")
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
    assert_allclose(on_gpu, model.predict(IMAGES, alpha=0.2), atol=5e-3)


def test_model_with_gpu_parameters_unpickles_without_gpu(tmp_path):
    learner, centers = make_network().cuda(), torch.tensor(SAMPLE.Z[:9], device="cuda")
    model = make_gpu_estimator("centroid_mmd_gmm", learner=learner, centers=centers, n_epochs=3)
    model.fit(*(torch.tensor(array, device="cuda") for array in SAMPLE.data))
    (path := tmp_path / "model").write_bytes(
        pickle.dumps((model, SAMPLE.T, model.predict(SAMPLE.T)))
    )
    program = (
        "import pickle, sys; model, T, g = pickle.load(open(sys.argv[1], 'rb'));"
        "assert (model.predict(T) == g).all()"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", program, path], env=environment, cwd=root, check=True)
    assert next(model.learner.parameters()).is_cuda


def test_fit_succeeds_after_divergence_error():
    linear = nn.Linear(2, 1)
    with pytest.raises(DivergenceError):
        make_gpu_estimator("agmm", learner=linear, adversary=linear, learner_lr=1e30).fit(
            *SAMPLE.data
        )
    assert np.isfinite(fit_and_predict(make_gpu_estimator("agmm", n_epochs=2), "agmm")).all()


@pytest.mark.parametrize("name", ["ensemble_iv_l2", "ensemble_iv"])
def test_the_oracles_recover_a_curve(name):
    sample = simulate.single("abs", seed=200)
    learner_task = "regression" if name == "ensemble_iv_l2" else "classification"
    learner, critic = (
        make_oracle("torch", slot_task, device="cuda") for slot_task in (learner_task, "regression")
    )
    model = make_estimator(name, learner=learner, adversary=critic, random_state=0)
    assert sample.mse(model.fit(*sample.data)) < 0.04


def test_threaded_debias_equals_sequential():
    Z, T, Y = simulate.single("linear", n=500).data
    sequential, threaded = (
        debias(
            make_gpu_estimator("agmm"),
            AverageDerivative(0),
            Z=Z,
            T=T,
            Y=Y,
            random_state=0,
            n_jobs=n_jobs,
        )
        for n_jobs in (1, 2)
    )
    assert_allclose(threaded.conf_int(), sequential.conf_int())


def test_fits_do_not_leak_gpu_memory():
    def measure_allocated_bytes():
        fit_and_predict(make_gpu_estimator("agmm", n_epochs=3), "agmm")
        return torch.cuda.memory_allocated()

    first = measure_allocated_bytes()
    assert [measure_allocated_bytes() for _ in range(3)][-1] <= first
