"""The rejection rate of `moment_test` at the 5% level.

python -m tests.benchmarks.moment_test [--replications 50] [--rows 1000] [--estimators ONE NESTED]
"""

import argparse
import warnings
from functools import partial

import numpy as np

from nnpiv_core import WeakInstrumentWarning, moment_test, simulate
from nnpiv_core.report import Report

LEVEL = 0.05


def draw_linear(n, seed, direct_effect=0.0, nested=False):
    """Two instruments and a covariate. `direct_effect` is the second instrument's effect on Y."""
    draws = np.random.default_rng(seed).normal(size=(6, n))
    z1, z2, covariate, confounder, noise, measurement_error = draws
    treatment = z1 + z2 + confounder
    Y = treatment + covariate + direct_effect * z2 + confounder + np.abs(z1) * noise
    Z, T = np.column_stack([z1, z2, covariate]), np.column_stack([treatment, covariate])
    if nested:
        return {
            "A": T,
            "B": np.column_stack([treatment + measurement_error, covariate]),
            "C": Z,
            "D": Z,
            "Y": Y,
        }
    return {"Z": Z, "T": T, "Y": Y}


def draw_simulated(design, curve, n, seed):
    data = design(curve, n=n, seed=seed).data
    return dict(zip("ZTY" if len(data) == 3 else "ABCDY", data, strict=True))


DESIGNS = {
    "linear, unequal variances": draw_linear,
    "single/abs": partial(draw_simulated, simulate.single, "abs"),
    "single/sin": partial(draw_simulated, simulate.single, "sin"),
    "many/abs": partial(draw_simulated, simulate.many, "abs"),
    "nested, linear": partial(draw_linear, nested=True),
    "nested, mediation": simulate.mediation,
    "invalid instrument, 0.15": partial(draw_linear, direct_effect=0.15),
    "invalid instrument, 0.3": partial(draw_linear, direct_effect=0.3),
    "nested, invalid instrument, 0.3": partial(draw_linear, direct_effect=0.3, nested=True),
}


def compute_rejection_rate(estimator, design, n, replications):
    p_values = [
        moment_test(estimator, **design(n, seed), random_state=seed).p_value
        for seed in range(replications)
    ]
    return float(np.mean(np.less(p_values, LEVEL)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=50)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--estimators", nargs=2, default=["npiv", "nested_npiv"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", WeakInstrumentWarning)
    rows = []
    for name, design in DESIGNS.items():
        estimator = options.estimators[name.startswith("nested")]
        rate = compute_rejection_rate(estimator, design, options.rows, options.replications)
        rows.append((name, estimator, "power" if "invalid" in name else "false alarms", rate))
    title = f"{options.replications} samples of {options.rows:,} rows, level {LEVEL}"
    print(Report(title, ("design", "estimator", "measure", "rate"), rows))


if __name__ == "__main__":
    main()
