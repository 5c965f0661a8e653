import numpy as np
import pytest

from nnpiv_core import NPIV, EnsembleIVL2, simulate
from tests.benchmarks import studies


def test_npiv_has_lower_mse_than_the_ensemble_with_200_confounded_treatments():
    sample = simulate.many("linear", n=3000, d=200)
    npiv_mse, ensemble_mse = (
        sample.mse(estimator_class(random_state=0).fit(*sample.data))
        for estimator_class in (NPIV, EnsembleIVL2)
    )
    assert npiv_mse < ensemble_mse


def test_only_insignificant_slopes_are_shrunk():
    rng = np.random.default_rng(0)
    Z, u = rng.normal(size=(2000, 6)), rng.normal(size=2000)
    T = Z + rng.normal(size=(2000, 6)) + u[:, None] / 4
    error = NPIV([]).fit(Z, T, u).slopes_["T"][0].tsls
    Y = (2.5 / np.sqrt(2000) - error) * T[:, 0] + u  # The first slope has a t statistic of 2.5.
    slopes = NPIV(random_state=0).fit(Z, T, Y).slopes_["T"]
    assert slopes[0].mean == pytest.approx(slopes[0].tsls, rel=0.1)
    assert sum(slope.mean**2 for slope in [*slopes.values()][1:]) < sum(
        slope.tsls**2 for slope in [*slopes.values()][1:]
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["censored", "skewed"])
def test_nonlinear_confounding_does_not_bias_the_slope(kind, seed):
    z, u, e = np.random.default_rng(seed).normal(size=(3, 3000))
    t = np.maximum(z + u, 0) if kind == "censored" else np.exp((z + u) / 2)
    slopes = NPIV(random_state=0).fit(z, t, t + u + e / 2).slopes_["T"][0]
    assert slopes.mean == pytest.approx(1, abs=0.15)


def test_mse_decreases_with_sample_size_for_a_skewed_treatment():
    small_sample_mse, large_sample_mse = (
        np.mean(
            [
                (sample := studies.draw_lognormal(n, seed)).mse(
                    NPIV(random_state=0).fit(*sample.data)
                )
                for seed in range(3)
            ]
        )
        for n in (1000, 20_000)
    )
    assert large_sample_mse < small_sample_mse / 4 < 0.002


# `max_mse` is the lowest MSE of 2SLS and the NNPIV package's forest and kernel estimators.
@pytest.mark.parametrize(
    ("name", "max_mse"), [("subgroups", 0.0214), ("index", 0.121), ("friedman", 0.0478)]
)
def test_interactions_are_recovered(name, max_mse):
    sample = studies.CURVES[name]()
    assert sample.mse(NPIV(random_state=0).fit(*sample.data)) < max_mse
