import pickle

import numpy as np
import pytest

from nnpiv_core import NPIV, Coefficient, Contrast, debias, make_estimator
from tests.benchmarks import natural_experiments as designs
from tests.benchmarks.studies import make_study
from tests.plugins.inference.support import assert_coverage, contains_truth


def build_study(rng, V, X, h):
    u, e = rng.normal(size=(2, len(V)))
    return make_study(1.0 * V, 2 * V + u, X, 2 * V + h + 1.5 * u + e / 2)


def draw_exposure(rng, n=1500):
    X = np.c_[rng.exponential(size=n), rng.normal(size=n)]
    return build_study(rng, X.prod(axis=1), X, X[:, 1] ** 2), np.c_[X, X[:, 1] ** 2]


def draw_integer_years(rng, n=1000):
    year, group = rng.integers(16, size=n), rng.integers(2, size=n)
    h = group + rng.normal(size=16)[year]
    controls = np.c_[group, np.identity(16)[year]]
    return build_study(rng, group * (year > 7), np.c_[2000.0 + year, group], h), controls


def draw_covariate_trend(rng, n=1000):
    group, post = rng.integers(2, size=(2, n))
    X = np.c_[group, post, group + rng.normal(size=n)]
    return build_study(rng, group * post, X, X[:, 2] * post), np.c_[X, X[:, 2] * post]


DETERMINED = {
    "cohorts": lambda rng: designs.draw_cohorts(rng, n=1000),
    "class_size": designs.draw_class_size,
    "distance": lambda rng: designs.draw_distance(rng, n=1500),
    "exposure": draw_exposure,
    "integer_years": draw_integer_years,
    "covariate_trend": draw_covariate_trend,
}


@pytest.mark.parametrize("name", DETERMINED)
def test_coefficient_is_close_to_2sls_with_the_valid_controls(name):
    study, controls = DETERMINED[name](np.random.default_rng(1))
    expected, length = designs.fit_reference(study, controls)
    result = debias(None, Coefficient(0), **study.data)
    assert abs(result.estimate - expected) < length / 2
    assert np.ptp(result.conf_int()) < 2 * length
    assert "The instrument ('v0') is determined" in result.notes[-1]


def test_discontinuity_covers_with_a_curve_too_small_to_detect():
    def is_covered(seed):
        study, _ = designs.draw_discontinuity(np.random.default_rng(seed), cubic=0.3)
        return contains_truth(debias(None, Coefficient(0), **study.data), 1)

    assert_coverage(is_covered)


def test_contrast_in_a_discontinuity_is_about_as_precise_as_the_coefficient():
    study, _ = designs.draw_discontinuity(np.random.default_rng(1), n=1500, cubic=1.5)
    result = debias(
        None, [Contrast(0, 0, 1), Coefficient(0)], **study.data, n_folds=2, random_state=0
    )
    assert contains_truth(result[0], 1)
    assert np.ptp(result[0].conf_int()) < 3 * np.ptp(result[1].conf_int())


@pytest.mark.parametrize("name", ["npiv", "ensemble_iv_l2", "ensemble_iv"])
def test_estimator_keeps_the_instrument_and_names_the_restriction(name):
    study, controls = designs.draw_discontinuity(np.random.default_rng(1), n=2000, cubic=1.5)
    expected, length = designs.fit_reference(study, controls)
    fitted = pickle.loads(pickle.dumps(study.fit(make_estimator(name, random_state=0))))
    assert abs(study.compute_mean_slope(fitted) - expected) < length / 2
    assert "determined by the covariates (1)" in fitted.notes_[-1]


def test_note_names_only_the_determining_covariates():
    study, _ = designs.draw_siblings(np.random.default_rng(1), n=2000)
    assert "covariates (1, 2)," in study.fit(NPIV()).notes_[-1]


@pytest.mark.parametrize("kind", ["noise", "exceptions"])
def test_nearly_determined_instrument_with_own_variation_is_not_restricted(kind):
    rng = np.random.default_rng(1)
    x, v = rng.normal(size=(2, 2000))
    m = 3 * np.abs(x) if kind == "noise" else 1.0 * (x > 0)
    V = m + 0.3 * v if kind == "noise" else np.where(np.abs(v) > 2.6, 1 - m, m)
    result = debias(None, Coefficient(0), **build_study(rng, V, x, m / 3).data)
    assert not result.notes
    assert abs(result.estimate - 1) < 3 * result.std_error
