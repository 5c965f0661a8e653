"""Time and memory of the public functions: `python -m tests.benchmarks.scale [SECTION ...]`.

No accuracy default was tuned on this design. Each cell runs in a separate process, on one thread.
Times are CPU seconds, and memory is the process's peak in GB, the data and the libraries included.
"""

import pickle
import resource
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import nnpiv_core
from nnpiv_core import AverageDerivative, list_backends, list_estimators, make_estimator, simulate
from nnpiv_core.estimators.base import is_nested
from tests.benchmarks import harness

PROCESS_CONTEXT = get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(["tests.benchmarks.harness"])
SHAPES = [(300, 1), (3000, 5), (30_000, 5), (3000, 200)]
MILLION = 1_000_000
SHORT_FIT_PARAMS = {"n_iter": 3, "n_burn_in": 0, "n_epochs": 1}


def draw_sample(n, width):
    """One treatment with a saturating effect, and `width - 1` covariates."""
    rng = np.random.default_rng(0)

    def draw_rows(size):
        X, (z, u, e) = rng.uniform(-2, 2, (size, width - 1)), rng.logistic(size=(3, size))
        t = z + 0.5 * u + 0.3 * X[:, :1].sum(axis=1)
        g = 3 * np.arctan(t) + np.abs(X[:, :2]).sum(axis=1) + 0.3 * X[:, 2:6].sum(axis=1)
        return np.c_[z, X], np.c_[t, X], g, u + 0.5 * e

    return simulate.OneStageSample.drawn(draw_rows, n)


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, mp_context=PROCESS_CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_fit(name, params, simulator, predict=False):
    """Fit once. A nested estimator gets the same data in both stages, so its h is g."""
    warnings.simplefilter("ignore", nnpiv_core.WeakInstrumentWarning)
    estimator = make_estimator(name, random_state=0)
    estimator.set_params(**{key: params[key] for key in params.keys() & estimator.get_params()})

    def get_fit_arguments(Z, T, Y):
        return (T, T, Z, Z, Y) if is_nested(estimator) else (Z, T, Y)

    warm_up = {
        key: SHORT_FIT_PARAMS[key] for key in SHORT_FIT_PARAMS.keys() & estimator.get_params()
    }
    # This fit loads the imports, which are timed separately.
    estimator.fit(*get_fit_arguments(*draw_sample(100, 2).data), **warm_up)
    with threadpool_limits(1):
        initial_peak, sample = get_peak_memory(), simulator()
        metrics = {"fit": harness.time_call(estimator.fit, *get_fit_arguments(*sample.data))}
        metrics |= {
            "peak": get_peak_memory(),
            "growth": get_peak_memory() - initial_peak,
            "mse": sample.mse(estimator),
        }
        if predict:
            rows = np.resize(sample.T, (MILLION, sample.T.shape[1]))
            metrics["predict_one"] = np.median(
                [harness.time_call(estimator.predict, rows[:1]) for _ in range(9)]
            )
            metrics["predict_million"] = harness.time_call(estimator.predict, rows)
            metrics["pickle"] = harness.time_call(lambda: pickle.loads(pickle.dumps(estimator)))
            metrics["size"] = len(pickle.dumps(estimator))
    return metrics


def print_sweep(title, cases):
    rows = []
    for label, (name, params) in cases.items():
        results = [
            run_in_subprocess(
                measure_fit, name, params, partial(draw_sample, *shape), shape == (3000, 5)
            )
            for shape in SHAPES
        ]
        predict_metrics = results[1]
        rows.append(
            [
                label,
                *(result["fit"] for result in results),
                *(result["mse"] for result in results[1:3]),
            ]
        )
        rows[-1] += [
            1e3 * predict_metrics["predict_one"],
            predict_metrics["predict_million"],
            1e3 * predict_metrics["pickle"],
            predict_metrics["size"] // 1000,
        ]
    header = ["", *(f"{n:,} x {width}" for n, width in SHAPES), "MSE at 3,000", "at 30,000"]
    header += ["predict 1, ms", "a million", "pickle, ms", "kB"]
    harness.print_table(title, header, rows)


def run_estimators():
    print_sweep("Every estimator at its defaults", {name: (name, {}) for name in list_estimators()})


def run_backends():
    cases = {name: ("ensemble_iv_l2", {"backend": name}) for name in list_backends()}
    print_sweep("EnsembleIVL2 on every backend", cases)


def run_growth():
    cases = {name: (name, SHORT_FIT_PARAMS) for name in list_estimators()}
    cases["ensemble_iv_l2, defaults"] = "ensemble_iv_l2", {}
    rows = []
    for label, case in cases.items():
        small, large = (
            run_in_subprocess(measure_fit, *case, partial(draw_sample, n, 5))
            for n in (100_000, MILLION)
        )
        ratios = [large[metric] / small[metric] for metric in ("fit", "growth")]
        rows.append([label, large["fit"], ratios[0], large["peak"], ratios[1]])
    header = ["", "a million rows", "over 100,000", "peak", "its growth, over 100,000"]
    harness.print_table(f"Ten times the rows, at {SHORT_FIT_PARAMS}", header, rows)


def run_million():
    rows = []
    for name in ("ensemble_iv_l2", "npiv", "agmm"):
        results = [
            run_in_subprocess(measure_fit, name, {}, partial(simulate.many, "abs", n))
            for n in (10_000, 100_000, MILLION)
        ]
        rows.append([name, results[1]["fit"], results[2]["fit"], results[2]["peak"]])
        rows[-1] += [result["mse"] for result in results]
    header = ["", "100,000 rows", "a million", "peak", "MSE at 10,000", "100,000", "a million"]
    harness.print_table("many/abs at defaults", header, rows)


def run_interfaces():
    def fit_and_score_adapter(Z, T, Y):
        frame = pd.DataFrame(np.c_[Z[:, 0], T])
        model = nnpiv_core.IVRegressor(treatment=1, instruments=0, covariates=list(frame)[2:])
        return model.fit(frame, Y).score(frame, Y)

    ridge = nnpiv_core.EnsembleIVL2
    calls = {
        "NPIV.fit": nnpiv_core.NPIV().fit,
        "IVRegressor, fit and score": fit_and_score_adapter,
        "EnsembleIVL2(CV=True).fit": ridge(CV=True).fit,
        "moment_test(NPIV)": partial(nnpiv_core.moment_test, "npiv"),
        "compare_backends, two of them": partial(
            nnpiv_core.compare_backends, ridge(), backends=["lightgbm", "spline"]
        ),
        "debias(NPIV)": partial(nnpiv_core.debias, None, AverageDerivative(0)),
        "debias(EnsembleIVL2)": partial(nnpiv_core.debias, ridge(), AverageDerivative(0)),
    }
    samples = [draw_sample(*shape) for shape in SHAPES]
    rows = [
        [name, *(harness.time_call(call, *sample.data) for sample in samples)]
        for name, call in calls.items()
    ]
    harness.print_table("Other calls", ["", *(f"{n:,} x {width}" for n, width in SHAPES)], rows)


def run_imports():
    def time_import(module):
        code = (
            f"import time; t = time.process_time(); import {module}; print(time.process_time() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-c", code]))

    core_seconds, sklearn_seconds = np.median(
        [[time_import("nnpiv_core"), time_import("sklearn.ensemble")] for _ in range(5)], 0
    )
    print(
        f"import nnpiv_core: {core_seconds:.2f} s, {core_seconds / sklearn_seconds:.2f} times "
        "import sklearn.ensemble\n"
    )


if __name__ == "__main__":
    harness.run_sections(
        __doc__, run_estimators, run_backends, run_growth, run_million, run_interfaces, run_imports
    )
