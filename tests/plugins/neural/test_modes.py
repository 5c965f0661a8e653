"""Training and evaluation modes, hooks and dropout."""

import numpy as np
import pytest
import torch
from torch import nn

from nnpiv_core import AGMM, make_oracle
from nnpiv_plugins.neural.modes import HOOK_ATTRIBUTES, BulkDropout
from tests.plugins.neural.support import ODD_SAMPLE, make_network


def test_a_network_is_in_training_mode_only_while_it_steps_and_its_hooks_run():
    module, calls = make_network(), []
    module[1].register_forward_hook(
        lambda layer, *_: calls.append((layer.training, torch.is_grad_enabled()))
    )
    AGMM(module, module, n_epochs=2).fit(*ODD_SAMPLE.data).predict(ODD_SAMPLE.T)
    assert set(calls) == {(True, True), (False, False)}


def test_bulk_dropout_masks_are_independent_with_rate_p_and_unit_mean():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        dropout = BulkDropout(0.3)
        masks = np.array([dropout(torch.ones(100, 300)).flatten().numpy() for _ in range(10)])
    np.testing.assert_allclose(np.unique(masks), [0, 1 / 0.7], rtol=1e-4)
    assert (masks == 0).mean() == pytest.approx(0.3, abs=0.004)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(10), atol=0.03)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_frozen_batch_norm_keeps_its_statistics(frozen):
    norm = nn.BatchNorm1d(8).requires_grad_(not frozen)
    norm.running_mean += 3
    module, (Z, T, Y) = make_network(norm), ODD_SAMPLE.data
    trained = AGMM(module, n_epochs=2, warm_start=True).fit(Z, T, Y).learners_["learner"]
    predictor = make_oracle("torch", "regression", module=module).bind(T, None)(Y, 0).predictor
    for trained_module in trained, *predictor.snapshots.networks:
        assert trained_module[1].running_mean.equal(norm.running_mean) == frozen


def test_torch_stores_hooks_in_the_expected_attributes():

    layer = nn.Linear(1, 1)
    for kind in "forward_pre", "forward", "full_backward_pre", "full_backward":
        getattr(layer, f"register_{kind}_hook")(print)
    assert [len(getattr(layer, name)) for name in HOOK_ATTRIBUTES] == [1] * 4
