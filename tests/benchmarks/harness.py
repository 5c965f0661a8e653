"""Shared benchmark code: section selection, timing, and mean errors over seeds."""

import argparse
import time
import warnings

import lightgbm  # noqa: F401  A library's threads can be limited only once it is loaded.
import numpy as np
from joblib import Parallel, delayed
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from nnpiv_core import WeakInstrumentWarning
from nnpiv_core.report import Report
from tests.benchmarks import designs


def run_sections(description, *sections):
    """Run the sections named on the command line, or all. The function `run_x` is section `x`."""
    sections_by_name = {section.__name__.removeprefix("run_"): section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sections", nargs="*", help=f"any of {', '.join(sections_by_name)}; default: all"
    )
    selected = parser.parse_args().sections or list(sections_by_name)
    if unknown := set(selected) - set(sections_by_name):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    warnings.simplefilter("ignore", WeakInstrumentWarning)
    with threadpool_limits(1):
        for name in selected:
            sections_by_name[name]()


def time_call(function, *arguments):
    """The CPU seconds that a call takes."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def get_design_name(draw):
    return draw.__name__.removeprefix("draw_")


def print_table(title, header, rows):
    print(Report(title, header, rows), end="\n\n", flush=True)


def compare_errors(factories, cases, n_seeds):
    """Print each estimator's MSE by design. A factory takes `random_state`, and may be a class."""

    def measure_errors(factory, draw):
        """The mean MSE, and the mean time of a fit."""
        warnings.simplefilter("ignore", WeakInstrumentWarning)
        measurements = []
        for seed in range(n_seeds):
            sample, estimator = draw(seed=seed), factory(random_state=seed)
            seconds = time_call(estimator.fit, *sample.data)
            measurements.append((sample.mse(estimator), seconds))
        return np.mean(measurements, axis=0)

    tasks = (
        delayed(measure_errors)(factory, draw)
        for factory in factories.values()
        for draw in cases.values()
    )
    results = np.reshape(Parallel(-1)(tasks), (len(factories), len(cases), 2)).transpose(0, 2, 1)
    columns = [[*errors, gmean(errors), seconds.mean()] for errors, seconds in results]
    rows = zip([*cases, "geometric mean", "seconds a fit"], *columns, strict=True)
    print_table(f"MSE, mean of seeds 0 to {n_seeds - 1}", ["design", *factories], list(rows))


def compare_on_real_data(factories, n_seeds=5):
    """Print the minimum and the maximum mean effect over seeds."""
    studies = [
        (designs.load_card(), designs.compute_schooling_effect),
        (designs.load_pension(), designs.compute_pension_effect),
    ]
    rows = []
    for name, factory in factories.items():
        rows.append([name])
        for (Z, T, Y), compute_effect in studies:
            effects = [
                compute_effect(factory(random_state=seed).fit(Z, T, Y), T)
                for seed in range(n_seeds)
            ]
            rows[-1] += [min(effects), max(effects)]
    header = ["estimator", "Card, least", "greatest", "401(k), least", "greatest"]
    print_table(
        f"Mean effect over seeds 0 to {n_seeds - 1}; 2SLS gives 0.1315 and 9,419", header, rows
    )
