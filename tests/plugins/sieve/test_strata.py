import numpy as np
import pandas as pd
import pytest

from nnpiv_core import LATE, AverageDerivative, Coefficient, Contrast, debias, effects
from tests.plugins.inference.support import LINEAR_NPIV, SPLINE_NPIV, contains_truth

OPTIONS = {"n_folds": 2, "random_state": 0}


def draw_strata(level_count, level_size):
    """The strata, a binary column that is rare in the odd ones, and three normal columns."""
    rng, stratum = np.random.default_rng(0), np.arange(level_count * level_size) % level_count
    offer = 1.0 * (rng.random(len(stratum)) < np.where(stratum % 2, 0.12, 0.5))
    return stratum, offer, *rng.normal(size=(3, len(stratum)))


def make_frame(first, stratum):
    return pd.DataFrame({"first": first, "stratum": stratum.astype(str)})


@pytest.mark.parametrize("target", [LATE(0), Contrast(0)])
@pytest.mark.parametrize(("level_count", "level_size"), [(200, 60), (26, 120)])
def test_effect_is_the_mean_over_strata_with_unequal_propensities(target, level_count, level_size):
    stratum, offer, u, e, _ = draw_strata(level_count, level_size)
    taken = offer * (u > -1)
    Y = taken * (1 + 2 * (stratum % 2)) + u + e
    Z, T = make_frame(offer, stratum), make_frame(taken, stratum)
    result = debias(SPLINE_NPIV, target, Z, T, Y, **OPTIONS)
    wald_ratios = [
        np.cov(offer[rows], Y[rows])[0, 1] / np.cov(offer[rows], taken[rows])[0, 1]
        for rows in stratum == np.arange(level_count)[:, None]
    ]
    assert contains_truth(result, 2)
    assert result.estimate == pytest.approx(np.mean(wald_ratios), abs=result.std_error)


@pytest.mark.parametrize("varying", ["instrument", "first stage"])
def test_derivative_is_the_mean_over_strata_with_unequal_information(varying):
    stratum, _, v, u, e = draw_strata(100, 60)
    fitted = v * np.where(stratum % 2, 0.6, 1.5)
    Z, t = make_frame(fitted if varying == "instrument" else v, stratum), fitted + u
    Y = t * (1 + 2 * (stratum % 2)) + u + e
    result = debias(SPLINE_NPIV, AverageDerivative(0), Z, make_frame(t, stratum), Y, **OPTIONS)
    assert result.estimate == pytest.approx(2, abs=0.1)


def test_strata_that_differ_by_chance_keep_the_pooled_standard_error():
    stratum, _, z, u, e = draw_strata(400, 5)
    data = make_frame(z, stratum), make_frame(z + u, stratum), z + 2 * u + e
    result = debias(SPLINE_NPIV, AverageDerivative(0), *data, **OPTIONS)
    assert result.std_error < 1.2 * debias(LINEAR_NPIV, Coefficient(0), *data).std_error


def test_indirect_effect_is_the_mean_over_strata():
    stratum, treated, v, e, _ = draw_strata(32, 120)
    slopes = 0.5 + stratum % 2
    mediator = 0.8 * treated + v
    frame = make_frame(treated, stratum).assign(m=mediator, y=slopes * mediator + 0.3 * e)
    result = effects.mediation(
        frame, "y", "first", "m", covariates="stratum", estimator="spline", **OPTIONS
    )
    shifts = frame.groupby([stratum, treated]).m.mean().unstack() @ np.array([-1, 1])
    assert result["indirect"].estimate == pytest.approx(np.mean(shifts * slopes[:32]), abs=0.05)
