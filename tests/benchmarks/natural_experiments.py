"""Determined and confounded instruments: `python -m tests.benchmarks.natural_experiments`.

Each design has an effect of 1, and returns a study with the controls that make 2SLS valid.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import Parallel, delayed
from scipy import stats

import nnpiv_core
from nnpiv_core import AverageDerivative, Coefficient, Contrast, debias
from tests.benchmarks import harness
from tests.benchmarks.studies import draw_conditionally_valid, draw_normals, make_study
from tests.benchmarks.textbook import demean, residualize, sum_by_label

SEED_COUNT = 100
ESTIMATORS = ("NPIV", "EnsembleIVL2", "EnsembleIV", "AGMM")


def draw_discontinuity(rng, n=4000, cubic=0.0):
    x = rng.uniform(-1, 1, n)
    u, e = draw_normals(rng, 2, n)
    V = (x > 0).astype(float)
    D = (2 * V + x / 2 + u > 1).astype(float)
    return make_study(V, D, x, D + x + cubic * x**3 + (u + e) / 2), np.c_[x, cubic * x**3]


def draw_cohorts(rng, n=4000):
    """A difference in differences."""
    X = rng.integers(2, size=(2, n)).T.astype(float)
    u, e = draw_normals(rng, 2, n)
    V = X.prod(axis=1)
    D = 2 * V + X @ [1, 0.5] + u
    return make_study(V, D, X, D + X @ [1, -1] + 0.7 * (u + e)), X


def draw_siblings(rng, n=20_000):
    """Two children of one sex, given the sex of each, after Angrist and Evans (1998)."""
    X = np.c_[rng.integers(2, size=(2, n)).T, rng.integers(21, 36, n)].astype(float)
    u, e = draw_normals(rng, 2, n)
    V = (X[:, 0] == X[:, 1]).astype(float)
    D = (0.8 * V + 0.05 * (X[:, 2] - 28) + u > 0.7).astype(float)
    return make_study(V, D, X, D + X[:, 2] / 10 + 0.7 * (u + e)), X


def draw_class_size(rng, n=2000):
    """Classes of at most 40, after Angrist and Lavy (1999)."""
    x = rng.integers(10, 161, n).astype(float)
    u, e = draw_normals(rng, 2, n)
    V = x / np.ceil(x / 40) / 10
    D = 0.8 * V + x / 200 + 0.4 * u
    return make_study(V, D, x, D + x / 100 + (u + e) / 2), x


def draw_distance(rng, n=3000):
    """The distance to the nearest of nine sites, given both coordinates."""
    X = rng.random((n, 2))
    u, e = draw_normals(rng, 2, n)
    sites = (np.array([*np.ndindex(3, 3)]) + rng.random((9, 2))) / 3
    V = 10 * np.min([np.hypot(*(X - site).T) for site in sites], axis=0)
    D = X[:, 0] - V + u
    return make_study(V, D, X, D + X @ [1, -1] + 0.7 * (u + e)), X


def draw_embedding(rng, n=4000):
    latent = rng.normal(size=(n, 4))
    X = np.tanh(latent @ rng.normal(size=(4, 64)) / 2) + rng.normal(size=(n, 64)) / 20
    m = (latent[:, 0] * latent[:, 1] + np.abs(latent[:, 2])) / 2
    return draw_conditionally_valid(rng, X, m), m


def draw_parity(rng, n=4000):
    X = rng.normal(size=(n, 5))
    m = 0.7 * np.sign(X[:, 0] * X[:, 1] * X[:, 2])
    return draw_conditionally_valid(rng, X, m), m


def draw_state_years(rng, n=6000, shape=(31, 8)):
    labels = tuple(rng.integers(count, size=n) for count in shape)
    X = np.hstack([np.identity(count)[codes] for count, codes in zip(shape, labels, strict=True)])
    m = rng.normal(size=shape)[labels]
    return draw_conditionally_valid(rng, X, m), m


def draw_curved_panel(rng, n=5000):
    unit, year = np.divmod(np.arange(n), 5)
    effects = rng.normal(size=n // 5)[unit]
    X = rng.normal(size=(n, 3)) + effects[:, None] / 2
    m = np.where(X[:, 0] > 0, 1.5 * np.tanh(X[:, 1] * X[:, 2]), 0)
    study = draw_conditionally_valid(rng, X, m)
    return replace(study, Y=study.Y + 5 * effects, groups=unit, absorb=np.c_[unit, year]), m


DETERMINED = {
    "discontinuity": draw_discontinuity,
    **{f"cubic {cubic}": partial(draw_discontinuity, cubic=cubic) for cubic in (0.3, 1.5)},
    "cohorts": draw_cohorts,
    "siblings": draw_siblings,
    "class_size": draw_class_size,
    "distance": draw_distance,
}
CONFOUNDED = {
    "embedding": draw_embedding,
    "parity": draw_parity,
    "state_years": draw_state_years,
    "curved_panel": draw_curved_panel,
}


def fit_reference(study, controls):
    """The estimate of 2SLS with the valid `controls`, and the length of its robust interval."""
    n = len(study.Y)
    columns = demean(np.c_[study.Y, study.D, study.V, controls], study.absorb, np.ones(n))
    y, d, v = residualize(columns[:, :3], columns[:, 3:]).T
    estimate = v @ y / (v @ d)
    clusters = np.arange(n) if study.groups is None else study.groups
    scores = sum_by_label((v * (y - estimate * d) / (v @ d))[:, None], clusters)
    return estimate, 2 * stats.t.ppf(0.975, len(scores) - 1) * np.linalg.norm(scores)


def summarize_seeds(measure, draw):
    """`measure(study, seed, reference length)` for each seed, as rows."""

    def run_seed(seed):
        study, controls = draw(np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore"):
            return measure(study, seed, fit_reference(study, controls)[1])

    return np.array(Parallel(-1)(map(delayed(run_seed), range(SEED_COUNT))))


def print_coverage(designs, choose_target):
    def measure(study, seed, length):
        low, high = debias(None, choose_target(study), **study.data, random_state=seed).conf_int()
        return low <= 1 <= high, high - low, length

    rows = []
    for name, draw in designs.items():
        is_covered, *lengths = summarize_seeds(measure, draw).T
        length, reference = np.median(lengths, axis=1)
        rows.append([name, is_covered.mean(), length, length / reference])
    harness.print_table("95% sets", ["design", "coverage", "median length", "ratio"], rows)


def run_coefficient():
    mild = {f"cubic {cubic}": partial(draw_discontinuity, cubic=cubic) for cubic in (0.2, 0.5)}
    print_coverage(DETERMINED | mild | CONFOUNDED, lambda study: Coefficient(0))


def run_average():
    def choose_target(study):
        return Contrast(0, 0, 1) if len(np.unique(study.D)) == 2 else AverageDerivative(0)

    print_coverage(DETERMINED, choose_target)


def run_slopes():
    def measure(study, seed, length):
        fits = (study.fit(getattr(nnpiv_core, name)(random_state=seed)) for name in ESTIMATORS)
        return [abs(study.compute_mean_slope(fitted) - 1) / length for fitted in fits]

    rows = [
        [name, *np.median(summarize_seeds(measure, draw), axis=0)]
        for name, draw in DETERMINED.items()
    ]
    harness.print_table("Median error, in reference lengths", ["design", *ESTIMATORS], rows)


if __name__ == "__main__":
    harness.run_sections(__doc__, run_coefficient, run_average, run_slopes)
