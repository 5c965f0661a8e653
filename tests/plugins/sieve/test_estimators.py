import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import NearestNeighbors

from nnpiv_core import NPIV, NestedNPIV, simulate
from tests.benchmarks import designs, further_designs
from tests.support import draw_confounded


def get_term_names(estimator):
    return {key.partition(", degrees")[0] for key, dof in estimator.choices_.items() if dof}


def test_npiv_equals_2sls_on_a_linear_design():
    Z, T, Y = simulate.single("linear").data
    estimator = NPIV(random_state=0).fit(Z, T, Y)
    slope = np.cov(Z[:, 0], Y)[0, 1] / np.cov(Z[:, 0], T[:, 0])[0, 1]
    np.testing.assert_allclose(estimator.predict(T), slope * (T[:, 0] - T.mean()), atol=5e-3)
    assert get_term_names(estimator) == {"g: linear terms"}


# `max_mse` is the lowest MSE of 2SLS, an RKHS estimator and the NNPIV package's estimators.
@pytest.mark.parametrize(
    ("design", "max_mse", "term"),
    [("many/abs", 0.0188, "g: spline(0)"), ("demand", 0.0547, "g: product(1, 2)")],
)
def test_choices_report_the_true_terms(design, max_mse, term):
    sample = designs.ONE_STAGE[design]()
    estimator = NPIV(random_state=0).fit(*sample.data)
    assert sample.mse(estimator) < max_mse
    assert term in get_term_names(estimator)


def test_nested_npiv_recovers_both_nonlinear_functions():
    c, d, u, v = np.random.default_rng(0).normal(size=(4, 6000))
    B = c + 0.5 * u
    A = np.cbrt(np.abs(B) + 2 * d + u)  # So E[A^3 - |B| given c] = 0.
    estimator = NestedNPIV(random_state=0).fit(A, B, c, d, A**3 + u + 0.3 * v)
    grid = np.linspace(-1.5, 1.5, 13)
    h, g = estimator.predict(grid, grid)
    for fitted, truth in ((h, np.abs(grid)), (g, grid**3)):
        best_line = np.polyval(np.polyfit(grid, truth, 1), grid)
        assert np.mean((fitted - truth) ** 2) < np.mean((best_line - truth) ** 2) / 2


# The MSE of a shrunk linear fit with inverse-variance weights.
LINEAR_MSE = {
    "binary": 0.1851,
    "interaction": 0.1801,
    "skewed": 0.088,
    "folded": 0.2139,
    "unequal": 0.0288,
}


@pytest.mark.parametrize("name", further_designs.DEVELOPMENT)
def test_mse_is_under_a_fifth_of_linear_mse_on_nonlinear_designs(name):
    sample = further_designs.DEVELOPMENT[name]()
    assert sample.mse(NPIV(random_state=0).fit(*sample.data)) < LINEAR_MSE[name] / 5


@pytest.mark.parametrize("candidate", ["lightgbm", HistGradientBoostingRegressor(max_iter=30)])
def test_tree_backend_reduces_the_mse_of_splines(candidate):
    def draw_sample(n, rng=np.random.default_rng(0)):  # noqa: B008
        Z, u = rng.normal(size=(n, 3)), rng.normal(size=n)
        T = Z + np.outer(u, [0.3, 0, 0])
        return Z, T, 3.0 * (T > 0).all(axis=1), 0.3 * u

    sample = simulate.OneStageSample.drawn(draw_sample, 6000)
    spline_only = NPIV(["spline"], random_state=0).fit(*sample.data)
    combined = NPIV(["spline", candidate], random_state=0).fit(*sample.data)
    assert sample.mse(combined) < 0.8 * sample.mse(spline_only)
    assert any(
        term.startswith(("g: tree(", "g: product(", "g: HistGradientBoosting"))
        for term in get_term_names(combined)
    )


def test_card_agrees_with_2sls():
    Z, T, Y = designs.load_card()
    effect = designs.compute_schooling_effect(NPIV(random_state=0).fit(Z, T, Y), T)
    assert effect == pytest.approx(**designs.NEARER_2SLS)


def test_simulated_effect_in_the_401k_data_is_recovered():
    """Each household gets the assets of the nearest one, by income and age, that has no plan."""
    Z, T, Y = designs.load_pension()
    features, donors = np.c_[np.log(T["inc"]), T["age"] / 20], Z["e401k"] == 0
    nearest = NearestNeighbors(n_neighbors=20).fit(features[donors]).kneighbors(features)[1]
    errors = []
    for seed in range(4):
        donor_indices = nearest[
            np.arange(len(Y)), np.random.default_rng(seed).integers(20, size=len(Y))
        ]
        confounding = 20_000 * Z["e401k"] * (T["p401k"] - T["p401k"][~donors].mean())
        Y_simulated = Y[donors].to_numpy()[donor_indices] + 10_000 * T["p401k"] + confounding
        errors.append(
            designs.compute_pension_effect(NPIV(random_state=0).fit(Z, T, Y_simulated), T) - 10_000
        )
    assert abs(np.mean(errors)) < 2000


def test_unknown_backend_error_suggests_a_name():
    with pytest.raises(ValueError, match="Did you mean 'spline'"):
        NPIV(["splines"]).fit(*simulate.single(n=100).data)


def test_summary_starts_with_npiv_2sls_and_ols_mean_slopes():
    Z, T, Y = draw_confounded(2000, curve=lambda t: t + np.abs(t - 1))
    model = NPIV(random_state=0).fit(Z, T, Y)
    instruments, inputs = (np.c_[X, np.ones(2000)] for X in (Z, T))
    tsls, ols = (np.linalg.solve(X.T @ inputs, X.T @ Y)[0] for X in (instruments, inputs))
    step = np.array([0.05, 0])
    mean = np.mean(model.predict(T + step) - model.predict(T - step)) / 0.1
    ((label, *slopes),) = model.summary().lead.rows
    assert (label, slopes) == (
        "T[0]",
        [pytest.approx(mean, abs=0.01), pytest.approx(tsls), pytest.approx(ols)],
    )
    header = str(model.summary()).split()[:6]
    assert header == ["Mean", "slopes", "treatment", "NPIV", "2SLS", "OLS"]


def test_final_payoff_detects_misspecification_of_a_linear_fit():
    linear, nonlinear = (
        NPIV(*args, random_state=0).fit(*simulate.single("abs").data) for args in ([[]], [])
    )
    assert linear.history_["payoff"][-1] > 0.03 > 10 * nonlinear.history_["payoff"][-1]
