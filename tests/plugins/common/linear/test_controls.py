"""Nearly collinear covariates: powers of a calendar year, and rounded linear identities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import NPIV, AverageDerivative, Coefficient, DataWarning, debias
from tests.support import make_converged

ROW_COUNT = 1200
STATE, YEAR = np.arange(ROW_COUNT) % 20, 2000.0 + np.arange(ROW_COUNT) // 120
CENTRED_YEAR = (YEAR - YEAR.mean()) / YEAR.std()
DUMMIES = np.eye(20)[STATE]


def draw_sample(trend, seed=0):
    """An instrument that is valid only given the trend."""
    noise, confounder, shock = np.random.default_rng(seed).normal(size=(3, ROW_COUNT))
    z = trend + noise
    t = z + confounder + shock
    return z, t, t + 2 * trend + confounder


def stack_covariates(z, t, y, covariates):
    return np.column_stack([z, covariates]), np.column_stack([t, covariates]), y


def make_powers(year, degree):
    return year[:, None] ** np.arange(1, degree + 1)


def make_state_trends(year):
    return np.hstack([DUMMIES * year[:, None], DUMMIES * year[:, None] ** 2])


def compute_reference_slope(z, t, y, controls):
    """The IV slope, by least squares on controls that are far from collinear."""
    controls = np.column_stack([np.ones(ROW_COUNT), controls])
    z_residual = z - controls @ np.linalg.lstsq(controls, z)[0]
    return z_residual @ y / (z_residual @ t)


@pytest.mark.parametrize(("degree", "spacing"), [(3, 1), (4, 1), (5, 3)])
def test_polynomial_controls_are_invariant_to_centring_the_year(degree, spacing):
    sample, years = draw_sample(CENTRED_YEAR**degree), 2000 + spacing * (YEAR - 2000)
    raw, centred = (
        stack_covariates(*sample, make_powers(year, degree)) for year in (years, CENTRED_YEAR)
    )
    raw_fit, centred_fit = (NPIV([]).fit(*arrays, groups=STATE % 3) for arrays in (raw, centred))
    expected = compute_reference_slope(*sample, centred[1][:, 1:])
    assert raw_fit.slopes_["T"][0].tsls == pytest.approx(expected, abs=1e-6 if degree < 5 else 1e-4)
    assert_allclose(raw_fit.predict(raw[1]), centred_fit.predict(centred[1]), atol=1e-3)


@pytest.mark.parametrize("absorbed", [False, True])
def test_quadratic_state_trends_are_invariant_to_centring_the_year(absorbed):
    sample = draw_sample(np.cos(STATE) * CENTRED_YEAR**2)
    labels = {"absorb": np.column_stack([STATE, YEAR]), "groups": STATE} if absorbed else {}
    effects = np.hstack([DUMMIES, make_powers(CENTRED_YEAR, 9 * absorbed)])
    raw, centred = (
        debias(
            NPIV([]),
            [Coefficient(0), AverageDerivative(0)],
            *stack_covariates(
                *sample, np.hstack([make_state_trends(year), DUMMIES[:, : 20 * (not absorbed)]])
            ),
            **labels,
            random_state=0,
        )
        for year in (YEAR, CENTRED_YEAR)
    )
    expected = compute_reference_slope(
        *sample, np.hstack([make_state_trends(CENTRED_YEAR), effects])
    )
    assert_allclose(raw.estimates, expected, atol=1e-5)
    assert_allclose(raw.conf_int(), centred.conf_int(), atol=1e-4)


@pytest.mark.parametrize("name", ["npiv", "ensemble_iv_l2", "ensemble_iv"])
def test_flexible_fits_control_for_a_cubic_in_a_calendar_year(name):
    sample = draw_sample(CENTRED_YEAR**3)
    model = make_converged(name).fit(*stack_covariates(*sample, make_powers(YEAR, 3)))
    expected = compute_reference_slope(*sample, make_powers(CENTRED_YEAR, 3))
    assert model.slopes_["T"][0].mean == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("by_state", [False, True])
@pytest.mark.parametrize(("seed", "degree"), [*enumerate([0, 0, 1, 3, 4])])
def test_float32_proportions_are_treated_as_exactly_collinear(seed, degree, by_state):
    rng = np.random.default_rng(seed)
    proportions = rng.dirichlet([5] * 4, size=ROW_COUNT)[STATE if by_state else slice(None)]
    z, t, y = draw_sample(proportions[:, 0] + CENTRED_YEAR**degree, seed)
    y, groups = (y + rng.normal(size=20)[STATE], STATE) if by_state else (y, None)
    exact, rounded = (
        NPIV([]).fit(
            *stack_covariates(z, t, y, np.hstack([columns, make_powers(YEAR, degree)])),
            groups=groups,
        )
        for columns in (proportions, np.float32(proportions))
    )
    # The medians do not sum to one, so a slope on the rounding error would add thousands.
    median_row = [[0, *np.median(proportions, axis=0), *make_powers(YEAR, degree)[0]]]
    assert_allclose(rounded.predict(median_row), exact.predict(median_row), atol=0.01)


def draw_interactions(year, degree):
    """A treatment times each power of the year, its instruments, the outcome, and g."""
    v, u = np.random.default_rng(0).normal(size=(2, ROW_COUNT))
    Z, T = (
        np.c_[column, column[:, None] * make_powers(year, degree), year] for column in (v, v + u)
    )
    g = (v + u) * (1 + CENTRED_YEAR**degree)
    return Z, T, g + u, g


def test_treatment_by_year_interaction_is_as_accurate_without_centring():
    raw, centred = (
        np.std(NPIV(random_state=0).fit(Z, T, Y).predict(T) - g)
        for Z, T, Y, g in (draw_interactions(year, 1) for year in (YEAR, CENTRED_YEAR))
    )
    assert raw < 1.2 * centred


def test_warning_names_numerically_collinear_treatments():
    Z, T, Y, g = draw_interactions(YEAR, 2)
    with pytest.warns(DataWarning, match=r"columns \[0, 1, 2\] of T .* Centre"):
        model = NPIV(random_state=0).fit(Z, T, Y)
    assert np.std(model.predict(T) - g) < 0.1 * g.std()
