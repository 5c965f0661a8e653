import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import (
    LATE,
    AverageDerivative,
    Coefficient,
    Conditional,
    Contrast,
    Derivative,
    Mean,
    debias,
)
from tests.benchmarks import effect_designs
from tests.plugins.inference.support import LINEAR_NPIV, debias_regions
from tests.support import draw_confounded


@pytest.mark.parametrize(
    ("estimator", "target", "tolerance"),
    [(LINEAR_NPIV, Coefficient, 1e-9), (None, LATE, 0.01), (None, Contrast, 0.01)],
)
def test_conditional_effect_equals_the_wald_ratio_of_each_level(
    regions, estimator, target, tolerance
):
    result = debias_regions(regions, estimator, Conditional(target("taken"), "region"))
    parts = [part for _, part in regions.groupby("region")]
    wald_results = [
        debias(LINEAR_NPIV, Coefficient(0), item.offer, item.taken, item.y) for item in parts
    ]
    assert_allclose(result.estimate, [item.estimate for item in wald_results], atol=tolerance)
    assert_allclose(result.std_error, [item.std_error for item in wald_results], rtol=0.04)
    assert_allclose(
        result.conf_int(), np.transpose([item.conf_int() for item in wald_results]), atol=0.02
    )


def test_conditional_mean_equals_the_group_mean_and_standard_error(regions):
    result = debias(
        LINEAR_NPIV, Conditional(Mean(), "region"), *[regions[["region"]]] * 2, regions.y
    )
    assert_allclose(result.estimate, regions.groupby("region").y.mean())
    assert_allclose(result.std_error, regions.groupby("region").y.sem(), rtol=0.005)


def test_population_is_equivalent_to_a_condition(regions):
    target = Coefficient("taken")
    masked = debias_regions(regions, LINEAR_NPIV, target, population=regions.region == "b")
    conditional = debias_regions(regions, LINEAR_NPIV, Conditional(target, "region", at="b"))
    assert_allclose(masked.to_frame(), conditional.to_frame())
    with pytest.raises(ValueError, match="binary mask"):
        debias_regions(regions, LINEAR_NPIV, target, population=regions.y)


def test_conditional_does_not_intervene_on_the_column():
    age, noise = np.random.default_rng(0).normal(size=(2, 1000))
    T = np.c_[age, age + noise]
    result = debias(LINEAR_NPIV, Conditional(Mean(), 0, at=[-1, 1]), T, T, 100 * age + T[:, 1])
    assert_allclose(result.estimate, [-101, 101], atol=0.3)
    assert result.std_error.max() < 0.15  # The steep trend does not count as noise.


@pytest.mark.parametrize("name", effect_designs.CURVES)
def test_band_contains_the_curve_and_excludes_a_constant(name):
    data, truth = effect_designs.CURVES[name](np.random.default_rng(0), 4000)
    low, high = debias(None, **data, random_state=0).conf_int(simultaneous=True)
    assert ((low < truth) & (truth < high)).all()
    assert low.max() > high.min()


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (Conditional(Mean(), "offer"), {}, "Unknown column of T 'offer'"),
        (Conditional(Mean(), "region", "d"), {}, "Unknown level of column 'region': 'd'"),
        (Conditional(LATE("taken"), "taken"), {}, "by must be a covariate"),
        (Conditional(Conditional(Mean(), "taken"), "region"), {}, "takes one column"),
        (Conditional(Mean(), "region"), {"groups": "region"}, "Too little data has region = a"),
        (Derivative("region", [0]), {}, "categorical"),
    ],
)
def test_invalid_condition_raises(regions, target, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        debias_regions(
            regions, LINEAR_NPIV, target, **{key: regions[name] for key, name in options.items()}
        )


def test_point_outside_the_data_range_raises():
    with pytest.raises(ValueError, match="at contains 30, but column 1 ranges from"):
        debias(LINEAR_NPIV, Conditional(AverageDerivative(0), 1, [0, 30]), *draw_confounded())


def test_linear_estimator_detects_a_heterogeneous_effect(regions):
    result = debias_regions(regions, LINEAR_NPIV, Conditional(Contrast("taken"), "region"))
    assert_allclose(result.estimate, [1, 2, 4], atol=0.2)


@pytest.mark.parametrize("target", [Coefficient(0), AverageDerivative(0)])
@pytest.mark.parametrize("at", [None, [3, 4]])
def test_integer_codes_are_conditioned_on_by_level(target, at):
    z, u, e = np.random.default_rng(0).normal(size=(3, 3900))
    code = np.arange(3900) % 13
    data = np.c_[z, code], np.c_[z + u, code], (z + u) * (1 + 2 * (code % 2)) + code % 3 + u + e
    result = debias(LINEAR_NPIV, Conditional(target, 1, at), *data, n_folds=2, random_state=0)
    assert_allclose(result.estimate, 1 + 2 * (np.array(at or range(13)) % 2), atol=0.3)


def test_rare_integers_and_an_explicit_bandwidth_are_smoothed():
    rng = np.random.default_rng(0)
    count, (z, u) = rng.poisson(8, 2000), rng.normal(size=(2, 2000))
    data = np.c_[z, count], np.c_[z + u, count], z + 2 * u
    by_level = debias(LINEAR_NPIV, Conditional(Coefficient(0), 1), *data)
    assert len(by_level) == len(set(count))
    assert_allclose(by_level.estimate, 1, atol=4 * by_level.std_error.max())
    assert len(debias(LINEAR_NPIV, Conditional(Coefficient(0), 1, bandwidth=0.3), *data)) <= 9
