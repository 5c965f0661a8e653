"""Speed against the literal published updates: `python -m tests.benchmarks.speed [SECTION ...]`.

Times are CPU seconds on one thread.
"""

import numpy as np

from nnpiv_core import (
    NPIV,
    Ensemble2IV,
    Ensemble2IVL2,
    EnsembleIV,
    EnsembleIVL2,
    EnsembleIVStar,
    NestedNPIV,
    simulate,
)
from tests.benchmarks import harness, literal

HEADER = ["estimator", "fit", "literal", "ratio", "predict 100,000 rows", "literal", "ratio"]


def iter_timing_rows(baseline, ridge, design, estimators):
    """Table rows that compare each estimator's median time on five samples with one literal fit."""
    samples = [design(seed=seed) for seed in range(5)]
    points, fitted = design(n=100_000).data[1], []
    baseline_fit = harness.time_call(lambda: fitted.append(baseline(*samples[0].data, ridge)))
    baseline_predict = harness.time_call(fitted[0].predict, points)
    for estimator in estimators:
        fit, predict = np.median(
            [
                [
                    harness.time_call(estimator.set_params(random_state=seed).fit, *sample.data),
                    harness.time_call(estimator.predict, points),
                ]
                for seed, sample in enumerate(samples)
            ],
            axis=0,
        )
        name = repr(estimator.set_params(random_state=None))
        yield (
            name,
            fit,
            baseline_fit,
            baseline_fit / fit,
            predict,
            baseline_predict,
            baseline_predict / predict,
        )


def run_one_stage():
    ridge = [EnsembleIVL2(), EnsembleIVL2(CV=True), NPIV()]
    rows = [
        *iter_timing_rows(literal.fit_one_stage, True, simulate.many, ridge),
        *iter_timing_rows(
            literal.fit_one_stage, False, simulate.many, [EnsembleIV(), EnsembleIVStar()]
        ),
    ]
    harness.print_table("many/abs, 2,000 rows", HEADER, rows)


def run_nested():
    def draw_nested(**options):
        return simulate.nested("exp", **options)

    rows = [
        *iter_timing_rows(literal.fit_nested, True, draw_nested, [Ensemble2IVL2(), NestedNPIV()]),
        *iter_timing_rows(literal.fit_nested, False, draw_nested, [Ensemble2IV()]),
    ]
    harness.print_table("nested/exp, 2,000 rows", HEADER, rows)


if __name__ == "__main__":
    harness.run_sections(__doc__, run_one_stage, run_nested)
