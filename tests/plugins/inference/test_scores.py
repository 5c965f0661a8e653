import numpy as np
import pytest

from nnpiv_core import (
    AverageDerivative,
    Coefficient,
    Contrast,
    DataWarning,
    Derivative,
    DoseResponse,
    debias,
)
from nnpiv_core.plugin import Representer
from tests.benchmarks import studies
from tests.plugins.inference.support import (
    LINEAR_NPIV,
    SPLINE_NPIV,
    assert_coverage,
    assert_fixed_sample_coverage,
    contains_truth,
)
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded


def test_bias_bound_grows_with_observed_and_assumed_curvature():
    z, D, error, _, doses = studies.BANDS["linear"](np.random.default_rng(0))

    def compute_bias_bound(Y, **options):
        return debias(
            SPLINE_NPIV, DoseResponse(0, doses), z, D, Y, random_state=0, **options
        ).bias_bound

    linear_bound = compute_bias_bound(D + error).mean()
    assert compute_bias_bound(4 * np.sin(2 * D) + error).mean() > 2 * linear_bound
    assert compute_bias_bound(D + error, curvature=3).mean() > 1.5 * linear_bound
    assert compute_bias_bound(D + error, curvature=0).mean() < 0.01 * linear_bound


@IGNORE_WEAK_INSTRUMENTS
def test_exogenous_effect_is_covered_beside_a_weakly_instrumented_proxy():
    def draw_data(seed):
        rng = np.random.default_rng(seed)
        confounders, noise = rng.normal(size=(2, 1000)), rng.normal(size=(6, 1000))
        d = confounders.sum(axis=0) + noise[0]
        V, W = confounders * [[1], [0.05]] + noise[1:3], confounders + noise[3:5]
        return np.c_[d, V.T], np.c_[d, W.T], d + confounders.sum(axis=0) + noise[5]

    def estimate_derivative(seed):
        return debias(LINEAR_NPIV, AverageDerivative(0), *draw_data(seed), n_folds=2)

    assert_fixed_sample_coverage(lambda seed: contains_truth(estimate_derivative(seed), 1), 100)
    expected = debias(LINEAR_NPIV, Coefficient(0), *draw_data(99))
    assert estimate_derivative(99).std_error == pytest.approx(expected.std_error)


@IGNORE_WEAK_INSTRUMENTS
def test_treatment_effect_is_identified_with_a_redundant_proxy():
    rng = np.random.default_rng(0)
    confounder, noise = rng.normal(size=3000), rng.normal(size=(5, 3000))
    d, v, *W = confounder + noise[:4]
    data = np.c_[d, v], np.column_stack([d, *W]), d + confounder + noise[4]
    effect, proxy = debias(
        LINEAR_NPIV, [AverageDerivative(0), AverageDerivative(1)], *data, random_state=0
    )
    assert contains_truth(effect, 1)
    assert np.ptp(effect.conf_int()) < 0.3
    assert proxy.bias_bound == np.inf


def test_custom_weights_are_used_and_balanced_on_the_linear_terms():
    class QuadraticWeights:
        def __init__(self, size):
            self.size = size

        def represent(self, request, rng):
            return Representer(self.size * request.stage.Z[:, :1] ** 2)

    Z, T, Y = draw_confounded(500)

    def compute_estimate(size, Y):
        return debias(
            LINEAR_NPIV, AverageDerivative(0), Z, T, Y, weights=QuadraticWeights(size)
        ).estimate

    assert compute_estimate(0, Y) == pytest.approx(
        debias(LINEAR_NPIV, Coefficient(0), Z, T, Y).estimate
    )
    assert compute_estimate(1, Y) != pytest.approx(compute_estimate(0, Y))
    assert compute_estimate(1, T @ [3, -1] + 7) == pytest.approx(3)
    with pytest.raises(ValueError, match="QuadraticWeights must give finite weights"):
        compute_estimate(np.nan, Y)


@IGNORE_WEAK_INSTRUMENTS
def test_derivative_covers_and_coefficient_raises_if_a_covariate_is_missing_from_z():
    def is_covered(seed):
        z, x, u = np.random.default_rng(seed).normal(size=(3, 600))
        T = np.c_[z + 0.5 * x + u, x + 0.12 * z]
        with pytest.raises(ValueError, match="fewer instruments than treatments"):
            debias(LINEAR_NPIV, Coefficient(0), z, T, T @ [1, 3] + u)
        result = debias(LINEAR_NPIV, AverageDerivative(0), z, T, T @ [1, 3] + u, random_state=seed)
        return contains_truth(result, 1)

    assert_coverage(is_covered)


def test_constant_outcome_has_no_significant_effect():
    Z, T, _ = draw_confounded()
    assert debias(None, Coefficient(0), Z, T, np.full(200, 3.0)).p_value > 0.9


@pytest.mark.parametrize("level_count", [3, 8])
def test_discrete_instrument_does_not_leak_the_error_into_the_weights(level_count):
    rng, doses = np.random.default_rng(0), np.array([-1, 1, 3])
    z, (u, e) = rng.integers(level_count, size=2000), rng.normal(size=(2, 2000))
    t = 2 * z / (level_count - 1) + u
    Y = t + u + (u**2 - 1 + e) / 2
    result = debias(None, DoseResponse(0, doses), z.astype(str), t, Y, random_state=0)
    low, high = result.conf_int(simultaneous=True)
    assert ((low < doses) & (doses < high) & (high - low < 2)).all()


@pytest.mark.parametrize("target", [DoseResponse, Derivative])
def test_extrapolated_interval_widens_to_contain_a_quadratic(target):
    Z, T, Y = draw_confounded(2000, curve=lambda t: t**2 / 4)
    doses = T[:, 0].max() + np.array([0, 5, 50])
    low, high = debias(None, target(0, doses), Z, T, Y, random_state=0).conf_int()
    truth = doses**2 / 4 if target is DoseResponse else doses / 2
    assert np.all((low < truth) & (truth < high))
    assert np.all(np.diff(high - low) > 0)


def test_unidentified_curvature_widens_the_interval():
    rng = np.random.default_rng(0)
    z, u = rng.integers(2, size=20_000), rng.normal(size=20_000)
    t = z + u
    result = debias(SPLINE_NPIV, Contrast(0, 2, 3), z, t, 0.1 * t**2 + u, random_state=0)
    low, high = result.conf_int()
    assert low < 0.5 < high
    assert "cannot identify" in str(result)


def test_derivative_of_a_duplicated_column_is_not_identified():
    Z, T, Y = draw_confounded(1000)
    with pytest.warns(DataWarning, match="Column 2 of T is a function of 0"):
        result = debias(SPLINE_NPIV, AverageDerivative(0), Z, T[:, [0, 1, 0]], Y, random_state=0)
    assert result.conf_int() == (-np.inf, np.inf)
    assert (result.bias_bound, result.p_value) == (np.inf, 1)
    assert "collinear" in str(result)
