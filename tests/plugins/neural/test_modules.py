"""Copying users' modules, and isolating a fit from torch's global state."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from nnpiv_core import AGMM, AGMM2L2, MMDGMM, make_estimator, simulate
from nnpiv_plugins.common.parallel.tasks import run_tasks
from nnpiv_plugins.neural.modules import enter_training_scope
from tests.plugins.neural.support import ODD_SAMPLE, make_network


def test_module_shared_by_all_slots_is_copied_and_unmodified():
    module, data = make_network(nn.BatchNorm1d(8)), simulate.nested(n=101, d=2).data
    before = copy.deepcopy(module.state_dict())
    shared, separate = (
        AGMM2L2(*modules, n_epochs=3, bs=100, random_state=0).fit(*data).predict(data[1], data[0])
        for modules in ([module] * 4, [copy.deepcopy(module) for _ in range(4)])
    )
    np.testing.assert_array_equal(shared, separate)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training
    assert all(weights.grad is None for weights in module.parameters())


def test_frozen_weights_are_kept_and_stored_once():
    module = make_network()
    module[0].weight.requires_grad_(False)
    model = AGMM(module, n_epochs=3, learner_l2=1).fit(*ODD_SAMPLE.data)
    trained = model.learners_["learner"]
    assert trained[0].weight.equal(module[0].weight)
    assert not trained[0].bias.equal(module[0].bias)
    first, *_, last = pickle.loads(pickle.dumps(model)).functions_["g"].departure.networks
    assert first[0].weight is last[0].weight


@pytest.mark.parametrize("warm_start", [False, True])
def test_warm_start_keeps_the_initial_weights(warm_start):
    module = make_network()
    model = AGMM(module, warm_start=warm_start, learner_lr=0, center=None, standardize=False)
    initial = module(torch.tensor(ODD_SAMPLE.T).float()).detach()[:, 0]
    predicted = model.fit(*ODD_SAMPLE.data, n_epochs=1).predict(ODD_SAMPLE.T)
    assert np.allclose(predicted, initial, atol=1e-6) == warm_start


def test_fit_neither_reads_nor_changes_global_random_state():
    module, predictions, thread_count = make_network(nn.Dropout(0.3)), [], torch.get_num_threads()
    with torch.random.fork_rng([]):
        for seed in (1, 2):
            state = torch.manual_seed(seed).get_state()
            model = MMDGMM(module, n_epochs=2, random_state=0).fit(*ODD_SAMPLE.data)
            predictions.append(model.predict(ODD_SAMPLE.T))
            assert torch.get_rng_state().equal(state)
    np.testing.assert_array_equal(*predictions)
    assert torch.get_num_threads() == thread_count


def test_threaded_fits_equal_sequential_fits():
    module = make_network(nn.Dropout(0.3), nn.AlphaDropout(0.1))

    def fit_and_predict(seed):
        model = AGMM(module, module, n_epochs=4, random_state=seed)
        return model.fit(*ODD_SAMPLE.data).predict(ODD_SAMPLE.T)

    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(fit_and_predict, range(3)))
    np.testing.assert_array_equal(threaded, list(map(fit_and_predict, range(3))))
    assert not np.allclose(threaded[0], threaded[1])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fit_works_with_gradients_disabled(mode):
    model = AGMM(n_epochs=2, random_state=0)
    expected = model.fit(*ODD_SAMPLE.data).predict(ODD_SAMPLE.T)
    with mode():
        np.testing.assert_array_equal(model.fit(*ODD_SAMPLE.data).predict(ODD_SAMPLE.T), expected)


def test_interrupt_preserves_the_previous_fit_and_releases_the_lock():
    def raise_interrupt(epoch, _):
        raise KeyboardInterrupt

    model = AGMM(n_epochs=2, random_state=0).fit(*ODD_SAMPLE.data)
    before, state = model.predict(ODD_SAMPLE.T), torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        model.fit(ODD_SAMPLE.Z, ODD_SAMPLE.T, -ODD_SAMPLE.Y, callback=raise_interrupt)
    np.testing.assert_array_equal(model.predict(ODD_SAMPLE.T), before)
    assert torch.get_rng_state().equal(state)
    with ThreadPoolExecutor(1) as pool:
        refitted = pool.submit(model.fit, *ODD_SAMPLE.data).result(timeout=60)
    np.testing.assert_array_equal(refitted.predict(ODD_SAMPLE.T), before)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_task_has_one_torch_thread_regardless_of_global_setting(n_jobs):
    make_estimator("agmm")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert run_tasks(lambda *_: torch.get_num_threads(), None, [()] * 4, n_jobs) == [1] * 4
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("device_type", ["cuda", "mps", "xpu"])
def test_accelerator_generator_is_seeded_and_restored(device_type, monkeypatch):
    generator, cpu_generator_type = torch.Generator().manual_seed(1), torch.Generator
    library = getattr(torch, device_type)
    monkeypatch.setattr(library, "get_rng_state", lambda device: generator.get_state())
    monkeypatch.setattr(library, "set_rng_state", lambda state, device: generator.set_state(state))
    monkeypatch.setattr(torch, "Generator", lambda device: cpu_generator_type())
    with enter_training_scope(7, torch.device(device_type, 0)):
        assert generator.initial_seed() == 7
    assert np.array_equal(generator.get_state(), cpu_generator_type().manual_seed(1).get_state())
