"""Studies and curves: `python -m tests.benchmarks.effects [SECTION ...]`."""

from functools import partial

import numpy as np
from joblib import Parallel, delayed

from nnpiv_core import NPIV, DoseResponse, effects
from tests.benchmarks import effect_designs as designs
from tests.benchmarks import harness
from tests.benchmarks.coverage import measure_coverage

N_SEEDS, N_ROWS = 300, 2000
STUDIES = {
    "proximal": (effects.proximal, designs.draw_proximal),
    "mediation": (effects.mediation, designs.draw_mediation),
    "long_term, surrogacy": (effects.long_term, designs.draw_long_term),
    "long_term, latent": (effects.long_term, partial(designs.draw_long_term, latent=True)),
    "two_period": (effects.two_period, designs.draw_two_period),
}


def estimate_study(name, curved, seed, n=N_ROWS):
    """The recipe's result, and the truth."""
    recipe, draw = STUDIES[name]
    arguments, truth, _ = draw(np.random.default_rng(seed), n, curved)
    return recipe(outcome="y", covariates=designs.COVARIATES, **arguments, random_state=seed), truth


def _measure_intervals(name, curved, seed):
    result, truth = estimate_study(name, curved, seed)
    low, high = np.reshape(result.conf_int(), (2, -1))
    return (low <= truth) & (truth <= high), high - low


def run_studies():
    """The linear method's length is 3.92 times the standard deviation of its estimates."""
    rows = []
    for name, (_, draw) in STUDIES.items():
        linear = [draw(np.random.default_rng(seed), N_ROWS, 0)[2] for seed in range(2000)]
        (covered, lengths), (curved, _) = (
            np.mean(
                Parallel(-1)(
                    delayed(_measure_intervals)(name, curvature, seed) for seed in range(N_SEEDS)
                ),
                axis=0,
            )
            for curvature in (0, 1)
        )
        columns = covered, lengths / (3.92 * np.std(linear, axis=0)), curved
        rows += zip(
            [name] * len(covered), estimate_study(name, 0, 0)[0].names, *columns, strict=True
        )
    header = ["study", "target", "coverage, linear", "length ratio", "coverage, curved"]
    harness.print_table(f"Seeds 0 to {N_SEEDS - 1}", header, rows)


def run_curves():
    rows = []
    for name, draw in designs.CURVES.items():
        covered, widths = measure_coverage(
            lambda seed, draw=draw: draw(np.random.default_rng(seed), N_ROWS), N_SEEDS
        )
        rows.append([name, covered.mean(), np.median(widths)])
    harness.print_table("Simultaneous bands", ["curve", "coverage", "median width"], rows)


def _measure_monotone_errors(curve, n, seed):
    """The squared errors without the constraint and with it, and the largest decrease with it."""
    rng = np.random.default_rng(seed)
    (Z, T, g, error), (_, T_test, truth, _) = (
        designs.draw_monotone(rng, rows, curve) for rows in (n, 2000)
    )
    fits = [
        NPIV(monotonic_cst=constraint, random_state=seed).fit(Z, T, g + error)
        for constraint in (None, [1, 0])
    ]
    grid = np.stack(np.meshgrid(np.linspace(-12, 12, 200), np.linspace(-9, 9, 7)), axis=-1)
    max_decrease = -np.diff(fits[1].predict(grid.reshape(-1, 2)).reshape(7, -1)).min()
    return *(np.mean((fit.predict(T_test) - truth) ** 2) for fit in fits), max_decrease


def _draw_band_arguments(curve, n, seed):
    Z, T, g, error = designs.draw_monotone(np.random.default_rng(seed), n, curve)
    doses, (x, node_weights) = np.linspace(-2, 2, 11), np.polynomial.hermite_e.hermegauss(40)
    truth = [np.average(curve(np.full(40, dose), x), weights=node_weights) for dose in doses]
    return {"target": DoseResponse(0, doses), "Z": Z, "T": T, "Y": g + error}, truth


def run_monotone():
    rows = []
    for n in (300, N_ROWS):
        for name, curve in designs.MONOTONE.items():
            unconstrained, constrained, decreases = np.transpose(
                Parallel(-1)(
                    delayed(_measure_monotone_errors)(curve, n, seed) for seed in range(50)
                )
            )
            covered, _ = measure_coverage(
                partial(_draw_band_arguments, curve, n), 150, NPIV(monotonic_cst=[1, 0])
            )
            rows.append(
                [name, n, unconstrained.mean(), constrained.mean(), decreases.max(), covered.mean()]
            )
    header = ["curve", "rows", "MSE, free", "MSE, constrained", "max decrease", "bands' coverage"]
    harness.print_table("Errors on 50 seeds, and coverage on 150", header, rows)


if __name__ == "__main__":
    harness.run_sections(__doc__, run_studies, run_curves, run_monotone)
