import numpy as np
import pytest

from nnpiv_core import simulate


def compute_z_scores(residual, instruments):
    products = residual[:, None] * np.c_[np.ones(len(residual)), instruments, instruments**2]
    return products.sum(axis=0) / np.linalg.norm(products, axis=0)


@pytest.mark.parametrize("design", [simulate.single, simulate.many])
def test_true_function_satisfies_the_moment_condition_and_ols_is_confounded(design):
    sample = design("sin", n=20_000)
    slope, intercept = np.polyfit(np.sin(sample.T_test[:, 0]), sample.g_test, 1)
    error = sample.Y - intercept - slope * np.sin(sample.T[:, 0])
    assert np.abs(compute_z_scores(error, sample.Z)).max() < 4
    assert np.abs(compute_z_scores(error, sample.T)).max() > 20


def test_true_nested_functions_satisfy_both_moment_conditions():
    sample = simulate.nested("sigmoid", n=20_000, d=2)
    curve = simulate.CURVES["sigmoid"]
    slope, intercept = np.polyfit(curve(sample.B_test[:, 0]), sample.h_test, 1)
    g, h = intercept + slope * sample.A[:, 0] ** 3, intercept + slope * curve(sample.B[:, 0])
    assert np.abs(compute_z_scores(g - sample.Y, sample.D)).max() < 4
    assert np.abs(compute_z_scores(h - g, sample.C)).max() < 4


def test_linear_bridges_give_the_stated_mediation_mean():
    data = simulate.mediation(n=400_000)
    A, B, C, D = (np.c_[np.ones(400_000), data[name]] for name in "ABCD")
    treated = data["subset_ind1"]
    g = A @ np.linalg.solve(D[treated].T @ A[treated], D[treated].T @ data["Y"][treated])
    h = B @ np.linalg.solve(C[~treated].T @ B[~treated], C[~treated].T @ g[~treated])
    assert h.mean() == pytest.approx(4.05, abs=0.03)
