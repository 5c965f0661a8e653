"""The memory use and pickling of fitted networks."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import torch

from nnpiv_core import AGMM, MMDGMM, simulate
from tests.plugins.neural.support import SAMPLE


def test_memory_at_predict_does_not_grow_with_epochs_times_rows():
    model = AGMM(torch.nn.Linear(2, 1), n_epochs=30, bs=200).fit(*SAMPLE.data)
    batches, T = [], np.zeros((20_000, 2))
    model.functions_["g"].departure.networks[-1].register_forward_pre_hook(
        lambda _, inputs: batches.append(len(inputs[0]))
    )
    tracemalloc.start()
    model.predict(T, burn_in=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(batches) <= 1024
    assert peak < 30 * len(T) * 4


def test_pickle_contains_snapshots_but_no_training_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = simulate.single(n=20_000)
    model = MMDGMM(n_epochs=2, random_state=0).fit(*sample.data)
    expected = model.predict([-1, 2], burn_in=0, alpha=0.5)
    saved = pickle.dumps(model)
    assert len(saved) < 20_000
    assert not list(tmp_path.iterdir())
    script = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer);"
        "pickle.dump(model.predict([-1, 2], burn_in=0, alpha=0.5), sys.stdout.buffer)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=saved, capture_output=True, check=True
    )
    np.testing.assert_array_equal(pickle.loads(process.stdout), expected)
