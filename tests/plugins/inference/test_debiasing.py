from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from sklearn.ensemble import RandomForestRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Ridge

from nnpiv_core import (
    LATE,
    AverageDerivative,
    Coefficient,
    Contrast,
    DoseResponse,
    Ensemble2IVL2,
    EnsembleIVL2,
    IVRegressor,
    Mean,
    NestedIVRegressor,
    NestedNPIV,
    debias,
    debias_nested,
)
from nnpiv_core.estimators.base import is_nested
from tests.benchmarks import designs, inference_designs, studies
from tests.plugins.inference.support import (
    ACCEPTABLE_COVERAGE,
    DEFICIENT_COVERAGE,
    LEVEL,
    LINEAR_ENSEMBLE,
    LINEAR_NPIV,
    SPLINE_NPIV,
    assert_coverage,
    assert_error_scale,
    compute_error_scale,
    contains_truth,
)
from tests.support import draw_confounded, make_short_run, parametrize_built_in


@pytest.mark.parametrize(
    "learner",
    [
        RandomForestRegressor(5, min_samples_leaf=150),
        IsotonicRegression(increasing=False, out_of_bounds="clip"),
    ],
)
def test_piecewise_constant_learner_is_not_treated_as_linear(learner):
    z, D, error, curve, doses = studies.draw_steep_band(np.random.default_rng(0))
    estimator, data = EnsembleIVL2(learner=learner), (z, D, curve(D) + error)
    band = debias(estimator, DoseResponse(0, doses), *data, n_folds=2, random_state=0)
    assert contains_truth(band, curve(doses), simultaneous=True)
    assert band.bias_bound.all()


def test_linear_learner_gives_2sls_for_any_seed():
    data = draw_confounded(300)
    expected = debias(LINEAR_NPIV, Coefficient(0), *data)
    result = debias(EnsembleIVL2(learner=Ridge()), AverageDerivative(0), *data)
    np.testing.assert_allclose(result.conf_int(), expected.conf_int())


@pytest.mark.parametrize("keyword", [None, "groups", "sample_weight"])
def test_linear_oracles_agree_with_robust_2sls(keyword):
    data, _ = inference_designs.draw_clustered(0)
    Z, T, Y, groups = data["Z"], data["T"], data["Y"], data["groups"]
    weights = (
        np.random.default_rng(0).uniform(0.2, 3, len(Y)) if keyword == "sample_weight" else None
    )
    fit_options = {"cov_type": "clustered", "clusters": groups} if keyword == "groups" else {}
    expected = IV2SLS(Y, np.ones(len(Y)), T, Z, weights=weights).fit(**fit_options)
    options = {"groups": groups if keyword == "groups" else None, "sample_weight": weights}
    result = debias(LINEAR_ENSEMBLE, AverageDerivative(0), Z=Z, T=T, Y=Y, random_state=0, **options)
    error = expected.std_errors.iloc[-1]
    assert result.estimate == pytest.approx(expected.params.iloc[-1], abs=0.25 * error)
    assert result.std_error == pytest.approx(error, rel=0.05)


def test_card_agrees_with_2sls():
    linear, default = (
        debias(estimator, AverageDerivative("educ"), *designs.load_card(), random_state=0)
        for estimator in (LINEAR_ENSEMBLE, None)
    )
    assert linear.estimate == pytest.approx(0.1315, abs=0.02)
    assert linear.std_error == pytest.approx(0.054, rel=0.1)
    assert default.estimate == pytest.approx(**designs.NEARER_2SLS)


@pytest.mark.parametrize(
    "estimators", [(None, None), (EnsembleIVL2(), Ensemble2IVL2())], ids=["default", "ensembles"]
)
def test_intervals_cover_and_standard_errors_match_the_spread(estimators):
    """Pooled over four designs, the tests detect smaller deviations than each design's own."""
    names = "curved", "binary", "clustered", "mediation"

    @cache
    def run_replication(seed):
        data, truth = getattr(inference_designs, f"draw_{names[seed % len(names)]}")(seed, n=1000)
        debias_function = debias_nested if "A" in data else debias
        return debias_function(estimators["A" in data], **data, n_folds=2, random_state=seed), truth

    def compute_z(seed):
        result, truth = run_replication(seed)
        return (result.estimate - truth) / result.std_error

    def compute_design_z(design_index, replication):
        return compute_z(replication * len(names) + design_index)

    assert_coverage(lambda seed: contains_truth(*run_replication(seed)), LEVEL, alternative=0.865)
    for alternative in 0.78, 1.26:
        assert_error_scale(compute_z, 1, alternative)
    scales = compute_error_scale(ACCEPTABLE_COVERAGE), compute_error_scale(DEFICIENT_COVERAGE)
    for design_index in range(len(names)):
        assert_error_scale(partial(compute_design_z, design_index), *scales)


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_every_estimator_is_supported(name):
    Z, T, Y = draw_confounded(400)
    estimator, options = make_short_run(name), {"n_folds": 2, "random_state": 0}
    if is_nested(estimator):
        result = debias_nested(estimator, AverageDerivative(0), T, T, Z, Z, Y, **options)
    else:
        result = debias(estimator, AverageDerivative(0), Z, T, Y, **options)
    assert abs(result.estimate - 1) < 3 * result.std_error < 1


def test_w_multiplies_the_estimate_and_its_error():
    data, _ = inference_designs.draw_mediation(0, n=600)
    plain, tripled = (
        debias_nested(NestedNPIV(["spline"]), **data, W=W, random_state=0) for W in (None, 3)
    )
    assert tripled.estimate == pytest.approx(3 * plain.estimate)
    assert tripled.std_error == pytest.approx(3 * plain.std_error)


def test_result_is_scale_equivariant_and_independent_of_n_jobs():
    Z, T, Y = draw_confounded(400, curve=np.sin)
    options = {"n_repeats": 2, "random_state": 0}
    plain = debias(SPLINE_NPIV, AverageDerivative(0), Z, T, Y, **options)
    rescaled = debias(
        SPLINE_NPIV, AverageDerivative(0), Z, 1e-6 * (T + 200), 1e3 * Y + 1e8, n_jobs=2, **options
    )
    np.testing.assert_allclose(rescaled.conf_int(), 1e9 * np.array(plain.conf_int()), rtol=1e-4)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (Mean(), {"groups": np.arange(200) % 3}, "3 clusters, too few for n_folds=5"),
        (Mean(), {"n_folds": 201}, "200 rows, too few"),
        (Mean(), {"groups": [0, 1]}, "groups has 2"),
        (Mean(), {"groups": [None, *range(199)]}, "groups has NaN"),
        (Mean(), {"basis": "random_forest"}, "provide a basis"),
        (Mean(), {"curvature": -1}, "curvature must be"),
        (Mean(), {"weights": np.ones(200)}, "use sample_weight"),
        (Mean(), {"weights": "spline"}, "Unknown role"),
        (Coefficient(2), {}, "not identified"),
        (LATE(0), {}, "200 values, but LATE needs a two-valued"),
        (LATE(1), {}, "the only column of T that is not also in Z"),
        (Mean, {}, "must be an instance"),
        (Contrast(2, 1, 2), {}, "not identified"),
        (Contrast("price"), {}, "Unknown column of T 'price'"),
        (lambda g, X: g(X) ** 2, {}, "not linear"),
        (lambda g, X: g(X) * X.column(0) / X.column(0).mean(), {}, "row by row"),
        (lambda g, X: g(X) * np.arange(200), {}, "row by row"),
        (lambda g, X: g(X).mean(), {}, "returned the shape"),
    ],
)
def test_invalid_arguments_raise_specific_errors(target, options, message):
    Z, T, Y = draw_confounded()
    with pytest.raises((TypeError, ValueError), match=message):
        debias(SPLINE_NPIV, target, Z, np.c_[T, np.ones(200)], Y, **options)


def test_adapter_gives_the_same_result():
    Z, T, Y = draw_confounded(500)
    frame = pd.DataFrame({"z": Z[:, 0], "t": T[:, 0], "x": T[:, 1], "firm": np.arange(500) // 5})
    adapter = IVRegressor(LINEAR_NPIV, "t", "z", "x", groups="firm")
    np.testing.assert_allclose(
        debias(adapter, Coefficient("t"), frame, Y).to_frame(),
        debias(LINEAR_NPIV, Coefficient(0), Z, T, Y, groups=frame["firm"]).to_frame(),
    )
    inputs, instruments = ["t", "x"], ["z", "x"]
    nested = NestedIVRegressor(NestedNPIV([]), A=inputs, B=inputs, C=instruments, D=instruments)
    np.testing.assert_allclose(
        debias(nested, Mean(), frame, Y).to_frame(),
        debias_nested(NestedNPIV([]), Mean(), T, T, Z, Z, Y).to_frame(),
    )
    with pytest.raises(TypeError, match="in the adapter"):
        debias(adapter, Mean(), frame, Y, groups=frame["firm"])


def test_random_state_defaults_to_that_of_the_adapter():
    Z, T, Y = draw_confounded(500)
    adapter = IVRegressor(None, 1, 0, 2, random_state=0)
    first, second = (debias(adapter, Mean(), np.c_[Z[:, 0], T], Y).estimate for _ in range(2))
    assert first == second
