"""Comparison with the textbook method: `python -m tests.benchmarks.ordinary [SECTION ...]`."""

import warnings
from functools import partial

import numpy as np
from joblib import Parallel, delayed

import nnpiv_core
from nnpiv_core import AGMM, NPIV, EnsembleIV, EnsembleIVL2, EnsembleIVStar, WeakInstrumentWarning
from tests.benchmarks import harness, neural, random_studies, studies
from tests.benchmarks.accuracy import TwoStageLeastSquares
from tests.benchmarks.textbook import estimate_textbook

N_RANDOM = 1000
GAMES = {"EnsembleIVL2": EnsembleIVL2, "EnsembleIV": EnsembleIV, "AGMM": AGMM}
ONE_STAGE = {"NPIV": NPIV, **GAMES, "EnsembleIVStar": EnsembleIVStar, **neural.ONE_STAGE}
NESTED = ("NestedNPIV", "Ensemble2IVL2", "Ensemble2IV", "AGMM2L2")


class NestedAdapter:
    """A nested estimator on one-stage data, where h is g."""

    def __init__(self, factory, random_state):
        self.nested = factory(random_state=random_state)
        self.predict = self.nested.predict

    def fit(self, Z, T, Y):
        self.nested.fit(T, T, Z, Z, Y)


def compute_errors(study, seed):
    """The errors of NPIV's mean slope and of the textbook's, and the textbook's standard error."""
    with warnings.catch_warnings(action="ignore", category=WeakInstrumentWarning):
        estimate = study.compute_mean_slope(study.fit(NPIV(random_state=seed)))
    textbook_estimate, std_error, _ = estimate_textbook(study)
    return estimate - study.truth, textbook_estimate - study.truth, std_error


def compute_errors_by_seed(draw, n_seeds):
    tasks = (delayed(compute_errors)(draw(seed), seed) for seed in range(n_seeds))
    return np.array(Parallel(-1)(tasks)).T


def run_constant():
    rows = []
    for name, draw in studies.CONSTANT.items():
        errors = compute_errors_by_seed(
            lambda seed, draw=draw: draw(np.random.default_rng(seed)), 100
        )
        npiv_error, textbook_error = np.median(np.abs(errors[:2]), axis=1)
        rows.append([name, npiv_error, textbook_error, npiv_error / textbook_error])
    harness.print_table("Median error, seeds 0 to 99", ["study", "NPIV", "textbook", "ratio"], rows)


def run_games():
    """The published estimators' mean slopes, where no curve in the covariates confounds."""

    def compute_game_errors(study, seed):
        with warnings.catch_warnings(action="ignore", category=WeakInstrumentWarning):
            fits = (study.fit(factory(random_state=seed)) for factory in GAMES.values())
            return np.subtract(
                [estimate_textbook(study)[0], *map(study.compute_mean_slope, fits)], study.truth
            )

    rows = []
    for name, draw in studies.CONSTANT.items():
        if name not in ("cells", "eligibility", "score"):
            tasks = (
                delayed(compute_game_errors)(draw(np.random.default_rng(seed)), seed)
                for seed in range(40)
            )
            textbook_error, *game_errors = np.median(np.abs(Parallel(-1)(tasks)), axis=0)
            rows.append([name, *(game_errors / textbook_error)])
    harness.print_table("Median error over the textbook's, seeds 0 to 39", ["study", *GAMES], rows)


def run_random():
    *errors, std_errors = compute_errors_by_seed(random_studies.draw_study, N_RANDOM)
    z_scores = np.abs(errors) / std_errors
    rows = [
        [name, np.median(z_score), np.mean(z_score > 2), np.mean(z_score > 4)]
        for name, z_score in zip(("NPIV", "textbook"), z_scores, strict=True)
    ]
    title = f"Errors in the textbook's standard errors, over {N_RANDOM} random studies"
    harness.print_table(title, ["method", "median", "share over 2", "share over 4"], rows)
    worst_seeds = np.argsort(-z_scores[0])[:10].tolist()
    rows = [
        [seed, *z_scores[:, seed], random_studies.draw_study(seed).traits] for seed in worst_seeds
    ]
    harness.print_table("The worst", ["seed", "NPIV", "textbook", "traits"], rows)


def run_curves():
    harness.compare_errors({"2SLS": TwoStageLeastSquares} | ONE_STAGE, studies.CURVES, 5)
    cases = {"lognormal, 200,000 rows": partial(studies.draw_lognormal, 200_000)}
    harness.compare_errors({"NPIV": NPIV}, cases, 5)


def run_more_rows():
    cases = {
        f"{name}, {n:,} rows": partial(studies.CURVES[name], n)
        for name in ("lognormal", "friedman")
        for n in (3000, 30_000)
    }
    nested = {name: partial(NestedAdapter, getattr(nnpiv_core, name)) for name in NESTED}
    harness.compare_errors(ONE_STAGE | nested, cases, 3)


def run_proximal():
    rows = [
        [n]
        + [
            np.median(
                [
                    studies.compute_proximal_error(factory(random_state=seed), n, seed)
                    for seed in range(20)
                ]
            )
            for factory in (TwoStageLeastSquares, NPIV, AGMM)
        ]
        for n in (1000, 5000)
    ]
    harness.print_table(
        "Proximal demand: median error, seeds 0 to 19", ["rows", "2SLS", "NPIV", "AGMM"], rows
    )


if __name__ == "__main__":
    harness.run_sections(
        __doc__, run_constant, run_games, run_random, run_curves, run_more_rows, run_proximal
    )
