from functools import partial

import numpy as np
import pytest

from nnpiv_core import AverageDerivative, Coefficient, DoseResponse, Mean, debias, debias_nested
from tests.benchmarks import inference_designs, studies
from tests.peers import designs as peer_designs
from tests.plugins.inference.support import (
    LINEAR_NPIV,
    PEER_RESULTS,
    SPLINE_NPIV,
    assert_coverage,
    assert_fixed_sample_coverage,
    contains_truth,
)
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded


def is_coefficient_covered(name, seed):
    study = studies.CONSTANT[name](np.random.default_rng(seed))
    return contains_truth(debias(None, Coefficient(0), **study.data, random_state=0), 1)


@pytest.mark.parametrize(
    ("name", "seed_count"), [("weak_2", 300), ("many_instruments", 150), ("region_year", 150)]
)
@IGNORE_WEAK_INSTRUMENTS
def test_coefficient_covers(name, seed_count):
    assert_fixed_sample_coverage(partial(is_coefficient_covered, name), seed_count)


@IGNORE_WEAK_INSTRUMENTS
def test_coefficient_covers_with_a_nonlinear_confounding_index():
    assert_coverage(partial(is_coefficient_covered, "score"))


@pytest.mark.parametrize("instrument_count", [2, 5, 40])
@IGNORE_WEAK_INSTRUMENTS
def test_p_value_has_the_nominal_size_with_irrelevant_instruments(instrument_count):
    def is_covered(seed):
        rng = np.random.default_rng(seed)
        V, (u, e) = rng.normal(size=(300, instrument_count)), rng.normal(size=(2, 300))
        return debias(LINEAR_NPIV, Coefficient(0), V, u, u + 0.2 * e).p_value > 0.05

    assert_fixed_sample_coverage(is_covered, 200)


@pytest.mark.parametrize("way_count", [0, 1, 2])
@pytest.mark.parametrize("seed", range(8))
@IGNORE_WEAK_INSTRUMENTS
def test_conf_set_contains_zero_iff_the_p_value_exceeds_alpha(seed, way_count):
    study = studies.draw_weak(np.random.default_rng(seed), F=seed, n=400)
    groups = np.c_[np.arange(400) % 20, np.arange(400) // 20][:, :way_count] if way_count else None
    result = debias(LINEAR_NPIV, Coefficient(0), study.V, study.D, study.Y, groups=groups)
    for shift, expected in ((1e-6, True), (-1e-6, False)):
        intervals = result.conf_set(1 - result.p_value + shift)
        assert any(low <= 0 <= high for low, high in intervals) == expected
        assert any(low <= result.estimate <= high for low, high in intervals)
    assert ("too weak" in str(result)) == np.isinf(result.conf_int()[0])


@pytest.mark.parametrize("name", ["log", "steep"])
def test_simultaneous_bands_cover(name):
    def is_covered(seed):
        z, D, error, curve, doses = studies.BANDS[name](np.random.default_rng(seed))
        data = z, D, curve(D) + error
        band = debias(None, DoseResponse(0, doses), *data, n_folds=2, random_state=seed)
        return contains_truth(band, curve(doses), simultaneous=True)

    assert_coverage(is_covered)


def test_interval_covers_a_zero_indirect_effect():
    def is_covered(seed):
        data, treated = inference_designs.draw_unaffected_mediator(seed)
        treated_mean, cross_world_mean = (
            debias_nested(None, Mean(), **data, subset_ind2=arm, n_folds=2, random_state=seed)
            for arm in (treated, ~treated)
        )
        return contains_truth(treated_mean - cross_world_mean, 0)

    assert_coverage(is_covered)


@pytest.mark.parametrize("instrument_count", [1, 40])
@IGNORE_WEAK_INSTRUMENTS
def test_derivative_covers_with_irrelevant_instruments(instrument_count):
    def is_covered(seed):
        _, T, Y = draw_confounded(1000, seed)
        noise = np.random.default_rng(100 + seed).normal(size=(1000, instrument_count))
        data = np.c_[noise, T[:, 1]], T, Y + 3 * (Y - T.sum(axis=1))
        result = debias(SPLINE_NPIV, AverageDerivative(0), *data, n_folds=2, random_state=0)
        return contains_truth(result, 1)

    assert_coverage(is_covered)


@pytest.mark.parametrize("strength", [0, 0.3, 1])
@IGNORE_WEAK_INSTRUMENTS
def test_derivative_covers_with_a_cluster_level_instrument(strength):
    groups = np.repeat(np.arange(40), 20)

    def is_covered(seed):
        rng = np.random.default_rng(seed)
        (z, u), noise = rng.normal(size=(2, 40))[:, groups], 0.5 * rng.normal(size=(2, 800))
        t = strength * z + u + noise[0]
        options = {"groups": groups, "n_folds": 2, "random_state": seed}
        result = debias(SPLINE_NPIV, AverageDerivative(0), z, t, t + u + noise[1], **options)
        return contains_truth(result, 1)

    assert_coverage(is_covered)


@IGNORE_WEAK_INSTRUMENTS
def test_derivative_covers_with_a_hundred_weak_judges():
    def is_covered(seed):
        rng = np.random.default_rng(seed)
        judge, (u, e) = rng.integers(100, size=1000), rng.normal(size=(2, 1000))
        t = 0.2 * rng.normal(size=100)[judge] + u
        data = judge.astype(str), t, t + u + 0.3 * e
        result = debias(SPLINE_NPIV, AverageDerivative(0), *data, n_folds=2, random_state=0)
        return contains_truth(result, 1)

    assert_coverage(is_covered)


@IGNORE_WEAK_INSTRUMENTS
def test_conf_set_matches_anderson_rubin_in_all_three_shapes():
    """The errors are homoskedastic, so the robust and classical tests agree asymptotically."""
    shapes = set()
    for expected in PEER_RESULTS["ivmodels"]:
        data = peer_designs.draw_weak_instrument(expected["seed"], expected["f_statistic"])
        result = debias(LINEAR_NPIV, Coefficient(0), *data)
        intervals = result.conf_set()
        shapes.add((len(intervals), intervals[0][0] == -np.inf))
        accepted = np.reshape([flag == "1" for flag in expected["accepted"]], (-1, 3))
        for value, neighbour_flags in zip(peer_designs.HYPOTHESES, accepted, strict=True):
            assert any(low <= value <= high for low, high in intervals) in neighbour_flags
        assert result.p_value == pytest.approx(expected["p_value"], abs=0.01)
    assert shapes == {(1, False), (1, True), (2, True)}


@pytest.mark.parametrize("active_cluster_count", [1, 2, 3])
def test_conf_set_is_unbounded_if_the_instrument_varies_in_few_clusters(active_cluster_count):
    """The other clusters' scores are zero, so the t statistic stays under the critical value."""
    rng, firm = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    z, u = rng.normal(size=(2, len(firm)))
    z *= firm < active_cluster_count
    result = debias(LINEAR_NPIV, Coefficient(0), z, 3 * z + u, z + u, groups=firm, absorb=firm)
    assert result.conf_int() == (-np.inf, np.inf)
