import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from nnpiv_core import LATE, NPIV, Coefficient, Conditional, Contrast, Mean, debias
from tests.plugins.inference.support import (
    LINEAR_NPIV,
    SPLINE_NPIV,
    assert_coverage,
    assert_fixed_sample_coverage,
    contains_truth,
    debias_regions,
)
from tests.support import IGNORE_WEAK_INSTRUMENTS


@IGNORE_WEAK_INSTRUMENTS
def test_interval_covers_with_six_unequal_clusters():
    groups = np.repeat(np.arange(6), [10, 10, 20, 20, 60, 120])

    def is_covered(seed):
        rng = np.random.default_rng(seed)
        z, u = rng.normal(size=(2, 240)) + rng.normal(size=(2, 6))[:, groups]
        result = debias(LINEAR_NPIV, Coefficient(0), z, z + u, z + 2 * u, groups=groups)
        return contains_truth(result, 1)

    assert_fixed_sample_coverage(is_covered, 300)


def test_interval_covers_with_cluster_level_controls():
    groups = np.arange(400) // 20

    def is_covered(seed):
        rng = np.random.default_rng(seed)
        T, shock = rng.normal(size=(20, 6))[groups], rng.normal(size=20)[groups]
        Y = T.sum(axis=1) + shock + rng.normal(size=400)
        result = debias(SPLINE_NPIV, Coefficient(0), T, T, Y, groups=groups, random_state=0)
        return contains_truth(result, 1)

    assert_fixed_sample_coverage(is_covered, 150)


def test_level_in_few_clusters_has_few_degrees_of_freedom(regions):
    firms = np.where(regions.region == "a", -1 - np.arange(3000) % 4, np.arange(3000))
    result = debias_regions(regions, LINEAR_NPIV, Conditional(Mean(), "region"), groups=firms)
    low, high = result.conf_int()
    assert (high - low)[0] > 2 * 3.18 * result.std_error[0]
    assert_allclose((high - low)[1:], 2 * 1.96 * result.std_error[1:], rtol=0.05)


@IGNORE_WEAK_INSTRUMENTS
def test_singleton_rows_do_not_affect_the_result():
    """Most firms are singletons, and so is the last year, in one firm's second row."""
    rng = np.random.default_rng(0)
    firm = np.r_[np.repeat(np.arange(12), 3), 12, 12, 13 + np.arange(60)]
    year = np.r_[np.tile(np.arange(3), 12), 0, 3, rng.integers(3, size=60)]
    z, u = rng.normal(size=(2, len(firm)))
    data = np.c_[z, 2 * z + u, z + u, firm, year]
    results, strengths = [], []
    for Z, T, Y, *labels in (data.T, data[:36].T):
        keywords = {"groups": labels[0], "absorb": np.transpose(labels)}
        results.append(debias(LINEAR_NPIV, Coefficient(0), Z, T, Y, **keywords).to_frame())
        strengths.append(NPIV([]).fit(Z, T, Y, **keywords).instrument_strength_["T"][0])
    pd.testing.assert_frame_equal(*results, rtol=1e-6)
    assert strengths[0] == pytest.approx(strengths[1])


@pytest.mark.parametrize(
    ("carrier_count", "rate", "cluster_size"),
    [(15, 0.03, 1), (80, 0.97, 1), (6, 0.3, 1), (15, 0.05, 4)],
)
def test_size_is_valid_with_few_events_among_the_carriers(carrier_count, rate, cluster_size):
    groups = np.arange(400).repeat(cluster_size)
    z, options = groups < carrier_count, {"groups": groups} if cluster_size > 1 else {}

    def is_covered(seed):
        Y = np.random.default_rng(seed).random(400)[groups] < rate
        return debias(LINEAR_NPIV, Coefficient(0), z, z, Y, **options).p_value > 0.05

    assert_coverage(is_covered)


@pytest.mark.parametrize("target", [Coefficient(0), Contrast(0)])
def test_arm_with_no_events_has_the_exact_binomial_bound(target):
    z, Y = np.arange(2000) < 100, (np.arange(2000) >= 100) & (np.arange(2000) % 100 == 0)
    result = debias(LINEAR_NPIV, target, z, z, Y, n_folds=2, random_state=0)
    expected = stats.binomtest(0, 100).proportion_ci().high
    assert result.conf_int()[1] - result.estimate == pytest.approx(expected, rel=0.1)
    assert (result - result.conf_int()[1]).p_value == pytest.approx(0.05)


def test_level_with_no_events_has_a_set_of_positive_length(regions):
    frame = regions.assign(y=(np.arange(3000) % 20 == 0) & (regions.region != "a"))
    targets = [Conditional(target, "region") for target in (Mean(), Coefficient("taken"))]
    result = debias_regions(frame, LINEAR_NPIV, targets, n_folds=2)
    low, high = result.conf_int()
    expected = stats.binomtest(0, sum(frame.region == "a")).proportion_ci().high
    assert high[0] == pytest.approx(expected, rel=0.1)
    assert np.isinf(high - low).tolist() == [False] * 3 + [True, False, False]
    assert "with 0 events" in " ".join(result.summary().notes)


def test_common_events_leave_the_wald_interval():
    z, Y = np.random.default_rng(0).random((2, 2000)) < [[0.2], [0.1]]
    result = debias(LINEAR_NPIV, Coefficient(0), z, z, Y)
    assert np.ptp(result.conf_int()) == pytest.approx(2 * 1.96 * result.std_error, rel=0.005)


@pytest.mark.parametrize("design", ["absorbed", "dummies", "cluster-level treatment"])
@IGNORE_WEAK_INSTRUMENTS
def test_terms_that_use_up_two_clusters_raise(design):
    state, year = np.indices((3, 20)).reshape(2, -1).clip(max=[[1], [20]])
    z, u = np.random.default_rng(0).normal(size=(2, 2, 20))[:, state, year]
    X = pd.DataFrame({"t": state if design == "cluster-level treatment" else z})
    X = X.assign(year=year.astype(str)) if design == "dummies" else X
    absorb = np.c_[state, year] if design == "absorbed" else None
    with pytest.raises(ValueError, match=r"groups has 2 clusters.*use 1 of their 1 degrees"):
        debias(LINEAR_NPIV, Coefficient("t"), X, X, z + u, groups=state, absorb=absorb)


def test_effects_shared_by_pairs_of_clusters_give_the_paired_t_interval():
    state, year, _ = np.indices((40, 10, 5)).reshape(3, -1)
    rng = np.random.default_rng(0)
    z, u = rng.normal(size=(2, 40, 10))[:, state, year]
    data = z, z, u + rng.normal(size=len(z))
    actual, expected = (
        debias(LINEAR_NPIV, Coefficient(0), *data, groups=groups, absorb=state // 2 * 10 + year)
        for groups in (state, state // 2)
    )
    assert np.ptp(actual.conf_int()) == pytest.approx(np.ptp(expected.conf_int()), rel=0.05)


def test_late_covers_with_no_events_among_the_encouraged():
    index = np.arange(1000)
    z, t, Y = index < 20, index < 12, (index >= 20) & (index % 30 == 0)
    result = debias(LINEAR_NPIV, LATE(0), z, t, Y, n_folds=2, random_state=0)
    assert result.p_value > 0.3  # Fisher's exact test gives 1.
