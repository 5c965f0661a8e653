"""Coverage of 95% intervals: `python -m tests.benchmarks.coverage [SECTION ...]`.

Replications run in processes, on all cores.
"""

import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import gmean

from nnpiv_core import (
    LATE,
    NPIV,
    AverageDerivative,
    Coefficient,
    DataWarning,
    DoseResponse,
    Ensemble2IVL2,
    EnsembleIVL2,
    NestedNPIV,
    WeakInstrumentWarning,
    debias,
    debias_nested,
)
from tests.benchmarks import designs, harness, inference_designs, random_studies, studies
from tests.benchmarks.textbook import estimate_textbook

N_SEEDS = 400
# A call on one of these takes over a second, so they use half the seeds.
SLOW_STUDIES = ("wide", "score", "stores")
TEXTBOOK_SEEDS = 25
ONE_STAGE = [
    inference_designs.draw_curved,
    inference_designs.draw_binary,
    inference_designs.draw_clustered,
]


def call_debias(estimator, data, seed):
    with warnings.catch_warnings(action="ignore", category=WeakInstrumentWarning):
        warnings.simplefilter("ignore", DataWarning)
        return (debias_nested if "A" in data else debias)(estimator, **data, random_state=seed)


def measure_coverage(design, n_seeds=N_SEEDS, estimator=None):
    """By seed: whether the confidence set covers every true value, and its mean length."""

    def run_seed(seed):
        data, truth = design(seed)
        low, high = call_debias(estimator, data, seed).conf_int(simultaneous=True)
        return np.all((low <= truth) & (truth <= high)), np.mean(high - low)

    return np.transpose(Parallel(-1)(delayed(run_seed)(seed) for seed in range(n_seeds)))


def draw_study_arguments(draw, target, seed):
    study = draw(np.random.default_rng(seed))
    return {"target": target, **study.data}, study.truth


def draw_band_arguments(draw, n, seed):
    z, D, error, curve, doses = draw(np.random.default_rng(seed), n)
    return {"target": DoseResponse(0, doses), "Z": z, "T": D, "Y": curve(D) + error}, curve(doses)


def run_constant():
    rows = []
    for name, draw in studies.CONSTANT.items():
        samples = (draw(np.random.default_rng(seed)) for seed in range(TEXTBOOK_SEEDS))
        textbook_length = np.median(
            [result[2] for result in Parallel(-1)(map(delayed(estimate_textbook), samples))]
        )
        rows.append([name])
        for target in (Coefficient(0), AverageDerivative(0)):
            is_halved = name in SLOW_STUDIES and isinstance(target, AverageDerivative)
            covered, lengths = measure_coverage(
                partial(draw_study_arguments, draw, target), N_SEEDS >> is_halved
            )
            ratio = (
                np.median(lengths[:TEXTBOOK_SEEDS]) / textbook_length
                if textbook_length < np.inf
                else None
            )
            rows[-1] += [covered.mean(), np.median(lengths), ratio]
    pooled = [
        np.mean([row[column] for row in rows]) if column % 3 == 1 else None
        for column in range(1, 7)
    ]
    labels = ["length", "over the textbook's"]
    header = ["study", "Coefficient", *labels, "AverageDerivative", *labels]
    harness.print_table("Coverage and median length", header, [*rows, ["pooled", *pooled]])


def run_varying():
    rows = []
    for draw, target in (
        (studies.draw_skewed, AverageDerivative(0)),
        (studies.draw_stores, AverageDerivative(0)),
        (studies.draw_compliers, LATE(0)),
    ):
        name = harness.get_design_name(draw)
        n_seeds = N_SEEDS >> (name in SLOW_STUDIES)
        covered, lengths = measure_coverage(partial(draw_study_arguments, draw, target), n_seeds)
        rows.append([name, type(target).__name__, covered.mean(), np.median(lengths)])
    harness.print_table("Effects that vary", ["study", "target", "coverage", "median length"], rows)


def run_random():
    def draw_random_study(target, seed):
        study = random_studies.draw_study(seed)
        return {"target": target, **study.data}, study.truth

    rows = []
    for target, n_seeds in ((Coefficient(0), 5 * N_SEEDS), (AverageDerivative(0), N_SEEDS)):
        covered, lengths = measure_coverage(partial(draw_random_study, target), n_seeds)
        rows.append([type(target).__name__, n_seeds, covered.mean(), np.isinf(lengths).mean()])
    harness.print_table(
        "Random studies", ["target", "studies", "coverage", "share unbounded"], rows
    )


def run_bands():
    rows = [[name] for name in studies.BANDS]
    for n in (2000, 20_000):
        for row, draw in zip(rows, studies.BANDS.values(), strict=True):
            covered, widths = measure_coverage(partial(draw_band_arguments, draw, n))
            row += [covered.mean(), np.median(widths)]
    means = ["geometric mean", None, gmean([row[2] for row in rows])]
    rows.append([*means, None, gmean([row[4] for row in rows])])
    header = ["curve", "2,000 rows", "median width", "20,000 rows", "median width"]
    harness.print_table("Simultaneous bands", header, rows)


def print_coverage(estimator, cases):
    rows = []
    for name, design in cases.items():
        covered, lengths = measure_coverage(design, estimator=estimator)
        rows.append([name, covered.mean(), lengths.mean()])
    harness.print_table(type(estimator).__name__, ["design", "coverage", "mean length"], rows)


def run_one_stage():
    print_coverage(NPIV(), {harness.get_design_name(design): design for design in ONE_STAGE})
    efficient_length = inference_designs.compute_curved_efficient_length()
    print(f"The efficient length for curved is {efficient_length:.4f}.\n")


def run_ensemble():
    print_coverage(
        EnsembleIVL2(), {harness.get_design_name(design): design for design in ONE_STAGE}
    )


def run_mediation():
    cases = {
        f"mediation/{transform}": partial(inference_designs.draw_mediation, seen_through=transform)
        for transform in ("linear", "sigmoid", "exp")
    }
    print_coverage(NestedNPIV(), cases)


def run_real_data():
    rows = []
    for name in ("mroz", "card", "airfare", "401(k)"):
        column, data = designs.load_real_study(name)
        target_types = [Coefficient, AverageDerivative] + [LATE] * (name == "401(k)")
        data["target"] = [target_type(column) for target_type in target_types]
        tsls = call_debias(NPIV([]), data, 0)[0]
        rows.append([name, "2SLS", tsls.estimate, tsls.std_error, None])
        results = Parallel(-1)(delayed(call_debias)(None, data, seed) for seed in range(10))
        estimates, errors = np.transpose(
            [(result.estimate, result.std_error) for result in results], (1, 2, 0)
        )
        rows += [
            [
                name,
                target_type.__name__,
                estimate.mean(),
                error.mean(),
                estimate.std(ddof=1) / error.mean(),
            ]
            for target_type, estimate, error in zip(target_types, estimates, errors, strict=True)
        ]
    header = ["data", "target", "estimate", "standard error", "std over seeds / standard error"]
    harness.print_table("Means over seeds 0 to 9", header, rows)


def run_cost():
    rows = []
    for design in (*ONE_STAGE, inference_designs.draw_mediation):
        data, _ = design(0)
        arguments = {name: data[name] for name in data.keys() - {"target", "groups"}}
        for estimator_type in (NestedNPIV, Ensemble2IVL2) if "A" in data else (NPIV, EnsembleIVL2):
            fit_seconds, debias_seconds = np.median(
                [
                    [
                        harness.time_call(
                            partial(estimator_type(random_state=seed).fit, **arguments)
                        ),
                        harness.time_call(call_debias, estimator_type(), data, seed),
                    ]
                    for seed in range(5)
                ],
                axis=0,
            )
            labels = harness.get_design_name(design), estimator_type.__name__
            rows.append([*labels, debias_seconds, debias_seconds / fit_seconds])
    harness.print_table(
        "One call with five folds", ["design", "estimator", "seconds", "in fits"], rows
    )


if __name__ == "__main__":
    harness.run_sections(
        __doc__,
        run_constant,
        run_varying,
        run_random,
        run_bands,
        run_one_stage,
        run_ensemble,
        run_mediation,
        run_real_data,
        run_cost,
    )
