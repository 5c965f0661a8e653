"""Estimators and statistical assertions that the inference tests share."""

import json
import warnings
from itertools import count

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from nnpiv_core import NPIV, EnsembleIVL2, debias
from tests.peers import designs as peer_designs

LINEAR_NPIV, SPLINE_NPIV = NPIV([]), NPIV(["spline"])
LINEAR_ENSEMBLE = EnsembleIVL2(LinearRegression(), LinearRegression())
PEER_RESULTS = json.loads(peer_designs.RESULTS_PATH.read_text())
IGNORE_DOUBLE_ML_WARNINGS = pytest.mark.filterwarnings("ignore:::(doubleml|formulaic).*")

LEVEL = 0.95
# A coverage test fails with probability at most SIGNIFICANCE if the true coverage is at least
# ACCEPTABLE_COVERAGE, and with probability at least POWER if it is at most DEFICIENT_COVERAGE.
ACCEPTABLE_COVERAGE, DEFICIENT_COVERAGE = 0.94, 0.80
SIGNIFICANCE, POWER = 0.01, 0.95


def contains_truth(result, truth, **options):
    low, high = result.conf_int(**options)
    return bool(np.all((low <= truth) & (truth <= high)))


def assert_coverage(is_covered, null=ACCEPTABLE_COVERAGE, alternative=DEFICIENT_COVERAGE):
    """Sequential binomial test of the probability that `is_covered(seed)` is true.

    The defaults need 19 seeds if every interval covers, and about 33 at a coverage of 0.95. A test
    with a fixed sample size needs about 80 for the same error rates.
    """
    _assert_null_accepted(
        is_covered, stats.bernoulli(null).logpmf, stats.bernoulli(alternative).logpmf
    )


def assert_error_scale(compute_z, null, alternative):
    """Sequential test of the standard deviation of `compute_z(seed)`, a standardized error."""
    _assert_null_accepted(compute_z, stats.norm(0, null).logpdf, stats.norm(0, alternative).logpdf)


def compute_error_scale(coverage):
    """The standard deviation of z at which a Wald interval of `LEVEL` has this `coverage`."""
    return stats.norm.ppf((1 + LEVEL) / 2) / stats.norm.ppf((1 + coverage) / 2)


def assert_fixed_sample_coverage(is_covered, seed_count):
    """One-sided binomial test of `LEVEL`, for a design that is cheap enough for many seeds."""
    min_covered = stats.binom.ppf(SIGNIFICANCE, seed_count, LEVEL)
    power = stats.binom.cdf(min_covered - 1, seed_count, DEFICIENT_COVERAGE)
    assert power >= POWER, f"seed_count={seed_count} has a power of only {power:.2f}."
    covered = sum(map(is_covered, range(seed_count)))
    assert covered >= min_covered, f"{covered} of {seed_count} intervals cover."


def _assert_null_accepted(observe, log_null, log_alternative):
    """Wald's sequential probability ratio test on `observe(0)`, `observe(1)`, and so on.

    Under either hypothesis the likelihood ratio in favour of the other is a martingale with mean 1,
    so it reaches `1 / p` with probability at most p (Ville's inequality).
    """
    observations, log_ratio = [], 0.0
    for seed in count():
        observations.append(observation := float(observe(seed)))
        log_ratio += log_alternative(observation) - log_null(observation)
        if log_ratio <= np.log(1 - POWER):
            return
        assert log_ratio < -np.log(SIGNIFICANCE), (
            f"The null hypothesis is rejected after {len(observations)} seeds, with mean "
            f"{np.mean(observations):.3f} and standard deviation {np.std(observations):.3f}."
        )


def debias_regions(frame, estimator, target, **options):
    """`debias` on the fixture `regions`."""
    data = frame[["offer", "region"]], frame[["taken", "region"]], frame.y
    return debias(estimator, target, *data, random_state=0, **options)


def fit_double_ml(model, study, *learners):
    """The estimate and standard error of the DoubleML class named `model`, on three folds."""
    with warnings.catch_warnings(action="ignore"):
        import doubleml
    data = doubleml.DoubleMLData.from_arrays(study.X, study.Y, study.D, study.V)
    fitted = getattr(doubleml, model)(data, *learners, draw_sample_splitting=False)
    folds = np.arange(len(study.Y)) % 3
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    fitted.set_sample_splitting(splits).fit()
    return fitted.coef[0], fitted.se[0]


def make_booster(booster_type=HistGradientBoostingRegressor):
    return booster_type(max_iter=60, max_leaf_nodes=8, random_state=0)
