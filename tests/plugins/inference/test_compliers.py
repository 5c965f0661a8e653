import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from nnpiv_core import LATE, NPIV, Coefficient, Conditional, IVRegressor, debias
from tests.benchmarks import designs, studies
from tests.plugins.inference.support import (
    IGNORE_DOUBLE_ML_WARNINGS,
    LINEAR_NPIV,
    contains_truth,
    debias_regions,
    fit_double_ml,
    make_booster,
)


@pytest.mark.parametrize(("stratum_count", "absorbed"), [(10, True), (50, True), (50, False)])
def test_late_weights_strata_by_their_complier_share(stratum_count, absorbed):
    rng, stratum = np.random.default_rng(0), np.arange(8000) % stratum_count
    propensity, u = np.linspace(0.1, 0.9, stratum_count)[stratum], rng.normal(size=8000)
    offer, effect = rng.random(8000) < propensity, 1 + 24 * (propensity - 0.5) ** 2
    taken, labels = 2 * offer + u > 1, {} if absorbed else {"stratum": stratum.astype(str)}
    Z, T = (pd.DataFrame({"first": first, **labels}) for first in (offer, taken))
    options = {"absorb": stratum if absorbed else None, "n_folds": 2, "random_state": 0}
    late, linear = debias(None, [LATE(0), Coefficient(0)], Z, T, effect * taken + u, **options)
    assert contains_truth(late, effect.mean())
    assert not contains_truth(linear, effect.mean())


@pytest.mark.parametrize("target", [LATE("taken"), Conditional(LATE("taken"), "region")])
def test_late_of_a_population_uses_only_its_rows(regions, target):
    selected = np.arange(len(regions)) % 3 == 0  # No covariate predicts membership.
    frame, groups = (
        regions.assign(y=regions.y + 5 * selected * regions.taken),
        np.arange(len(regions)) // 6,
    )
    masked = debias_regions(frame, LINEAR_NPIV, target, population=selected, groups=groups)
    subset_result = debias_regions(frame[selected], LINEAR_NPIV, target, groups=groups[selected])
    assert_allclose(masked.to_frame(), subset_result.to_frame(), atol=1e-3)


@IGNORE_DOUBLE_ML_WARNINGS
def test_late_agrees_with_double_ml():
    study = studies.draw_compliers(np.random.default_rng(0), n=12_000)
    classifier = make_booster(HistGradientBoostingClassifier)
    estimate, error = fit_double_ml(
        "DoubleMLIIVM", study, make_booster(), LogisticRegression(), classifier
    )
    result = debias(None, [LATE(0), Coefficient(0)], **study.data, n_folds=2, random_state=0)
    assert result.estimate[0] == pytest.approx(estimate, abs=0.5 * error)
    assert result.std_error[0] == pytest.approx(error, rel=0.15)
    assert not result.bias_bound.any()


def test_late_without_covariates_is_the_wald_ratio():
    study = studies.draw_compliers(np.random.default_rng(0), n=500)
    late, wald = debias(None, [LATE(0), Coefficient(0)], study.V, study.D, study.Y, random_state=0)
    assert late.estimate == pytest.approx(wald.estimate)
    np.testing.assert_allclose(late.conf_int(), wald.conf_int(), rtol=0.01)


def test_401k_late_is_within_a_standard_error_of_double_ml():
    result = debias(None, LATE("p401k"), *designs.load_pension(), random_state=0)
    assert 12_520 - 1850 < result.estimate < 11_850 + 1850


@pytest.mark.parametrize("constraints", [{"taken": -1}, [-1, 0]])
def test_late_accepts_a_constraint_on_the_treatment(constraints):
    z, u, e, x = np.random.default_rng(0).normal(size=(4, 2000))
    taken = 1.0 * (2 * (z > 0) + u > 1)
    Z, T = pd.DataFrame({"x": x, "offer": z > 0}), pd.DataFrame({"taken": taken, "x": x})
    estimator = NPIV(["spline"], monotonic_cst=constraints)
    result = debias(estimator, LATE("taken"), Z, T, x - taken + u + e, n_folds=2, random_state=0)
    assert contains_truth(result, -1)
    assert result.std_error < 0.11
    assert estimator.monotonic_cst == constraints


def test_late_of_a_sharp_design_is_the_difference_in_means():
    offer, e = np.arange(400) % 2, np.random.default_rng(0).normal(size=400)
    frame, Y = pd.DataFrame({"offer": offer, "treated": offer}), 2 * offer + e
    result = debias(IVRegressor(LINEAR_NPIV, "treated", "offer"), LATE("treated"), frame, Y)
    assert result.estimate == pytest.approx(Y[offer == 1].mean() - Y[offer == 0].mean())
    assert "design is sharp" in str(result)
