"""Time and memory against specialised packages: `python -m tests.benchmarks.peers [SECTION ...]`.

Times are CPU seconds on one thread, and memory is the whole process's peak in GB. The section
`panel` needs the environment `.venv-peers`, which `tests/peers/make_results.py` describes.
"""

import subprocess
from functools import partial
from tempfile import NamedTemporaryFile

import numpy as np
import pandas as pd

from nnpiv_core import NPIV, AverageDerivative, Coefficient, debias, make_estimator, simulate
from tests.benchmarks import harness, studies
from tests.benchmarks.scale import draw_sample, get_peak_memory, run_in_subprocess

PEER_PYTHON = ".venv-peers/bin/python"


def time_best_of(function, repeats=3):
    return min(harness.time_call(function) for _ in range(repeats))


def run_cells():
    from doubleml import DoubleMLData, DoubleMLPLIV
    from lightgbm import LGBMRegressor

    def fit_doubleml(study):
        trees = LGBMRegressor(n_estimators=200, num_leaves=8, n_jobs=1, verbose=-1)
        data = DoubleMLData.from_arrays(study.X, study.Y, study.D, study.V)
        DoubleMLPLIV(data, trees, trees, trees).fit()

    rows = []
    for name in ("cells", "eligibility", "score"):
        study = studies.CONSTANT[name](np.random.default_rng(0))
        seconds = time_best_of(partial(debias, None, Coefficient(0), **study.data, random_state=0))
        peer_seconds = time_best_of(partial(fit_doubleml, study))
        rows.append([name, seconds, peer_seconds, peer_seconds / seconds])
    harness.print_table("Coefficient", ["study", "debias", "DoubleMLPLIV", "times faster"], rows)


def make_panel_frame(units):
    study = studies.draw_panel(np.random.default_rng(0), units)
    columns = {"z": study.V[:, 0], "d": study.D, "x": study.X[:, 0], "y": study.Y}
    return pd.DataFrame(columns | dict(zip(("unit", "year"), study.absorb.T, strict=True)))


def debias_panel(method, frame):
    data = frame[["z", "x"]], frame[["d", "x"]], frame["y"]
    labels = {"groups": frame["unit"], "absorb": frame[["unit", "year"]]}
    estimator = NPIV([]) if method == "NPIV([])" else None
    return debias(estimator, Coefficient("d"), *data, **labels, random_state=0).conf_int()


def time_pyfixest(units):
    with NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **make_panel_frame(units))
        output = subprocess.check_output(
            [PEER_PYTHON, "-m", "tests.peers.time_pyfixest", file.name]
        )
    return tuple(map(float, output.split()))


def _measure_panel(method, units):
    if method == "pyfixest":
        return time_pyfixest(units)
    debias_panel(method, make_panel_frame(100))
    seconds = time_best_of(partial(debias_panel, method, make_panel_frame(units)), 2)
    return seconds, get_peak_memory()


def run_panel():
    methods = "pyfixest", "NPIV([])", "defaults"
    small, large = (
        [run_in_subprocess(_measure_panel, method, n) for method in methods]
        for n in (20_000, 200_000)
    )
    rows = [
        [method, seconds, seconds / large[0][0], memory, seconds / small_result[0]]
        for method, (seconds, memory), small_result in zip(methods, large, small, strict=True)
    ]
    header = ["", "seconds", "over pyfixest", "peak", "over a tenth of the units"]
    harness.print_table("A million rows in 200,000 units, clustered", header, rows)


def run_wide():
    rows = []
    for width in (100, 1000):
        Z, T, Y = draw_sample(5000, width + 1).data
        seconds = time_best_of(partial(NPIV().fit, Z, T, Y), 2)
        lstsq_seconds = time_best_of(partial(np.linalg.lstsq, T, Y))
        rows.append([width, seconds, lstsq_seconds, seconds / lstsq_seconds])
    harness.print_table("5,000 rows", ["covariates", "NPIV.fit", "lstsq", "ratio"], rows)


def draw_store_data(n_levels, n=100_000):
    Z, T, Y = draw_sample(n, 3).data
    store = np.random.default_rng(0).integers(n_levels, size=n)
    Z, T = (pd.DataFrame(X).assign(store=store.astype(str)) for X in (Z, T))
    return Z, T, Y + np.sin(store)


def _measure_levels(call_name, n_levels):
    data = draw_store_data(n_levels)
    function = (
        partial(debias, None, AverageDerivative(0))
        if call_name == "debias"
        else make_estimator(call_name).fit
    )
    return harness.time_call(function, *data), get_peak_memory()


def run_levels():
    rows = []
    for call_name in ("npiv", "ensemble_iv_l2", "debias"):
        (seconds_90, _), (seconds_300, memory), (seconds_900, _) = (
            run_in_subprocess(_measure_levels, call_name, n_levels) for n_levels in (90, 300, 900)
        )
        rows.append([call_name, seconds_300, memory, seconds_900 / seconds_90])
    header = ["", "300 levels", "peak", "900 levels over 90"]
    harness.print_table("100,000 rows with a category", header, rows)


def run_networks():
    model, (Z, T, Y) = make_estimator("agmm", random_state=0), simulate.many("abs").data
    fit_seconds = time_best_of(partial(model.fit, Z, T, Y))
    debias_seconds = time_best_of(partial(debias, model, AverageDerivative(0), Z, T, Y))
    predict_seconds = time_best_of(partial(model.predict, np.resize(T, (1_000_000, T.shape[1]))))
    header = ["fit", "debias", "in fits", "predict a million rows"]
    row = [fit_seconds, debias_seconds, debias_seconds / fit_seconds, predict_seconds]
    harness.print_table("AGMM on many/abs", header, [row])


if __name__ == "__main__":
    harness.run_sections(__doc__, run_cells, run_panel, run_wide, run_levels, run_networks)
