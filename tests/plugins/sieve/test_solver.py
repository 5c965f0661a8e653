"""`NPIV` on simulated studies, compared with the textbook method and reference implementations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import NPIV
from nnpiv_plugins.common.linear import design
from nnpiv_plugins.inference.debiasing import debias
from nnpiv_plugins.inference.targets import Coefficient
from tests.benchmarks import random_studies, studies
from tests.benchmarks.textbook import estimate_textbook
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded


def compute_slope_error(study):
    return study.compute_mean_slope(study.fit(NPIV(random_state=0))) - study.truth


# The textbook method's standard errors: its median 95% interval width divided by 3.92.
STD_ERRORS = {
    "plain": 0.022,
    "small": 0.088,
    "dominant_covariate": 0.022,
    "weak_12": 0.43,
    "many_instruments": 0.108,
    "judges": 0.16,
    "wide": 0.146,
    "cells": 0.016,
    "eligibility": 0.016,
    "score": 0.022,
    "state_policy": 0.22,
    "panel": 0.018,
    "region_year": 0.086,
}


@pytest.mark.parametrize("name", STD_ERRORS)
@IGNORE_WEAK_INSTRUMENTS
def test_mean_slope_rmse_is_within_two_standard_errors(name):
    errors = [
        compute_slope_error(studies.CONSTANT[name](np.random.default_rng(seed)))
        for seed in range(5)
    ]
    assert np.sqrt(np.mean(np.square(errors))) < 2 * STD_ERRORS[name]


# By seed, the standard error of `estimate_textbook`, rounded down. It takes longer than the fit.
RANDOM_STUDY_STD_ERRORS = [
    0.0783, 44400, 5.56e-06, 8.08e-06, 1200, 0.0939, 223, 0.00258,
    0.00186, 1.16, 0.0205, 1990, 0.0956, 308, 4.32, 5.79e-07,
    0.00993, 266, 0.0102, 0.0128, 0.701, 0.00991, 22.7, 8370,
]  # fmt: skip


@pytest.mark.parametrize("seed", [0, 2, 12, 15, 20])
def test_recorded_standard_errors_match_the_textbook_method(seed):
    std_error = estimate_textbook(random_studies.draw_study(seed, rows=1000))[1]
    assert std_error == pytest.approx(RANDOM_STUDY_STD_ERRORS[seed], rel=0.02)


@pytest.mark.parametrize("seed", range(24))
@IGNORE_WEAK_INSTRUMENTS
def test_a_random_study_is_within_four_of_the_textbooks_standard_errors(seed):
    study = random_studies.draw_study(seed, rows=1000)
    assert abs(compute_slope_error(study)) < 4 * RANDOM_STUDY_STD_ERRORS[seed]


@pytest.mark.parametrize("clustered", [False, True])
def test_overidentified_fit_without_backends_equals_jackknife_iv(clustered):
    study = studies.draw_many_instruments(np.random.default_rng(0), n=300, k=20)
    groups = np.arange(300) // (3 if clustered else 1)
    V, D, Y = (values - values.mean(axis=0) for values in (study.V, study.D, study.Y))
    P = V @ np.linalg.pinv(V)
    first_stage = (P - 19 / 20 * P * (groups[:, None] == groups) / (1 - 1 / 300)) @ D
    model = NPIV([]).fit(study.V, study.D, study.Y, groups=groups if clustered else None)
    assert model.slopes_["T"][0].mean == pytest.approx(first_stage @ Y / (first_stage @ D))


@IGNORE_WEAK_INSTRUMENTS
def test_slope_is_recovered_with_more_covariates_than_rows():
    errors = [
        compute_slope_error(studies.draw_wide(np.random.default_rng(seed), n=200, p=250))
        for seed in range(3)
    ]
    assert np.abs(errors).max() < 0.25  # The bias of OLS is 0.5.


def test_chunks_do_not_change_the_fit(monkeypatch):
    study = random_studies.draw_study(
        0, rows=1000, structure="unbalanced", covariates=2, confounding="curve", instruments=3
    )
    expected = study.fit(NPIV(random_state=0)).predict(study.T)
    monkeypatch.setattr(design, "MAX_CACHED_CELLS", 0)
    monkeypatch.setattr(design, "CHUNK_ROWS", 400)
    assert_allclose(
        study.fit(NPIV(random_state=0)).predict(study.T), expected, atol=1e-5 * expected.std()
    )


def test_fit_is_independent_of_the_feature_cache_size(monkeypatch):
    Z, T, Y = draw_confounded(3000, curve=np.sin)
    expected = NPIV(random_state=0).fit(Z, T, Y).predict(T)
    for cells in 0, 10_000, 20_000:
        monkeypatch.setattr("nnpiv_plugins.common.linear.design.MAX_CACHED_CELLS", cells)
        np.testing.assert_allclose(
            NPIV(random_state=0).fit(Z, T, Y).predict(T), expected, atol=1e-3
        )


@pytest.mark.parametrize("seed", [2, 6, 20])
def test_irrelevant_instruments_do_not_bend_a_skewed_treatment(seed):
    traits = {"rows": 1000, "structure": "independent", "instruments": 1, "kind": "normal"}
    traits |= {"treatment": "skewed", "covariates": 20, "confounding": "product"}
    study = random_studies.draw_study(seed, **traits, noise="equal", weighted=False, strength=0.3)
    std_error = debias(None, Coefficient(0), **study.data).std_error
    assert abs(study.compute_mean_slope(study.fit(NPIV())) - study.truth) < 3 * std_error
