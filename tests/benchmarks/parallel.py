"""The speed-up from a second core: `python -m tests.benchmarks.parallel`, on an idle machine.

Each fit is the first in a new interpreter, so its time includes starting threads or processes.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from joblib import parallel_config
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_limits

from nnpiv_core import EnsembleIVL2, simulate
from nnpiv_plugins.inference.debiasing import debias
from nnpiv_plugins.inference.targets import AverageDerivative


def run_cross_validation(sample, n_jobs):
    fit = EnsembleIVL2(CV=True, random_state=0, n_jobs=n_jobs).fit(*sample.data)
    return np.concatenate([fit.cv_scores_, fit.predict(sample.T[:100])])


def run_cross_fitting(sample, n_jobs):
    result = debias(None, AverageDerivative(0), *sample.data, random_state=0, n_jobs=n_jobs)
    return np.array([result.estimate, result.std_error])


def time_computation(compute, n_rows, n_jobs, backend):
    """The result and its wall-clock seconds. The baseline has one thread throughout."""
    sample = simulate.many(n=n_rows)
    with threadpool_limits(1 if n_jobs == 1 else None), parallel_config(backend):
        start = time.perf_counter()
        result = compute(sample, n_jobs)
        seconds = time.perf_counter() - start
    if backend == "loky":
        get_reusable_executor(reuse=True).shutdown()
    return result, seconds


def time_in_subprocess(*arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(time_computation, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    settings = {
        "one thread": (1, "threading"),
        "2 threads": (2, "threading"),
        "2 processes": (2, "loky"),
    }
    print(f"{'':18}{'':13}{'seconds':>8}{'speed-up':>10}{'largest difference':>20}")
    for compute in (run_cross_validation, run_cross_fitting):
        task = compute.__name__.removeprefix("run_")
        runs = [
            [time_in_subprocess(compute, options.rows, *setting) for setting in settings.values()]
            for _ in range(options.repeats)
        ]
        medians = np.median([[seconds for _, seconds in run] for run in runs], axis=0)
        results = [result for result, _ in runs[0]]
        for name, seconds, result in zip(settings, medians, results, strict=True):
            print(
                f"{task:18}{name:13}{seconds:8.1f}{medians[0] / seconds:9.2f}x"
                f"{np.abs(result - results[0]).max():20.1g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
