"""The stopping rule of the corrective loop."""

from nnpiv_core import EnsembleIVL2, simulate


def test_loop_stops_early_and_n_iter_limits_rounds():
    sample = simulate.single("abs")
    uncapped, capped = (
        EnsembleIVL2(n_iter=cap, center="linear", random_state=0).fit(*sample.data)
        for cap in (100, 1)
    )
    assert uncapped.history_["violation"][0] > 4 > 1 > uncapped.history_["violation"][-1]
    assert len(capped.history_["violation"]) == 1 < len(uncapped.history_["violation"]) < 10


def test_error_decreases_with_sample_size():
    small, large = (simulate.single("abs", n=n) for n in (2000, 60_000))
    errors = [
        sample.mse(EnsembleIVL2(random_state=0).fit(*sample.data)) for sample in (small, large)
    ]
    assert errors[1] < 0.6 * errors[0]
