import numpy as np
import pandas as pd
import pytest

from nnpiv_core import LATE, Conditional, Contrast, debias, effects
from tests.plugins.inference.support import SPLINE_NPIV, contains_truth

OPTIONS = {"n_folds": 2, "random_state": 0}


def test_overlap_is_required_only_on_the_rows_of_the_target():
    rng = np.random.default_rng(0)
    region, e = rng.integers(3, size=3000), rng.normal(size=3000)
    t = 1.0 * (region > 0) * (rng.random(3000) < 0.5)
    X = pd.DataFrame({"t": t, "region": region.astype(str)})
    data = X, X, 2 * t + region + e
    treated = debias(SPLINE_NPIV, Contrast("t"), *data, population=t > 0, **OPTIONS)
    by_region = debias(SPLINE_NPIV, Conditional(Contrast("t"), "region", "1"), *data, **OPTIONS)
    for result in treated, by_region:
        assert contains_truth(result, 2)
        assert result.bias_bound < result.std_error
    with pytest.raises(ValueError, match="no overlap"):
        debias(SPLINE_NPIV, Contrast("t"), *data, population=t == 0, **OPTIONS)


@pytest.mark.parametrize("target", [Contrast(0), LATE(0)])
@pytest.mark.parametrize("covariate", ["continuous", "categorical"])
def test_set_allows_for_a_different_effect_on_rows_without_overlap(target, covariate):
    z, x, u, e = np.random.default_rng(0).normal(size=(4, 3000))
    unmatched = x > 1.4
    if covariate == "categorical":
        x, unmatched = (np.arange(3000) % 150).astype(str), np.arange(3000) % 150 % 13 == 0
    offer = 1.0 * (z > 0) * ~unmatched
    taken = offer * (u > -1) if isinstance(target, LATE) else offer
    Z, T = (pd.DataFrame({"first": first, "x": x}) for first in (offer, taken))
    result = debias(SPLINE_NPIV, target, Z, T, taken + u + e, **OPTIONS)
    assert contains_truth(result, 1 + 3 * unmatched.mean())
    assert result.bias_bound < 1


def test_bias_bound_allows_for_rows_outside_a_subset():
    z, v, e = np.random.default_rng(0).normal(size=(3, 3000))
    frame = pd.DataFrame({"d": z > 0, "m": np.where(z > 0, np.maximum(v, -1.1), v)})
    frame["y"] = frame.m + e
    result = effects.mediation(frame, "y", "d", "m", estimator="spline", **OPTIONS)
    assert result["indirect"].bias_bound > 0.2


@pytest.mark.parametrize("rule", ["cutoff", "product", "parity"])
def test_late_with_an_instrument_that_the_covariates_determine_raises(rule):
    a, b, c, u = np.random.default_rng(2).normal(size=(4, 500))
    X = np.c_[a > 0, b > 0, c]
    offer = {"cutoff": c > 0, "product": (a > 0) & (b > 0), "parity": a * b > 0}[rule]
    taken = 2 * offer + u > 1
    with pytest.raises(ValueError, match=r"no overlap.*Coefficient"):
        debias(None, LATE(0), np.c_[offer, X], np.c_[taken, X], taken + u, **OPTIONS)
