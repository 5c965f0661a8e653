import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

from nnpiv_plugins.common.screening import ColumnScreen, get_critical_value

ROW_COUNT, COLUMN_COUNT = 1000, 8
COLUMNS, ALL_COLUMNS = np.arange(COLUMN_COUNT), np.ones(COLUMN_COUNT, dtype=bool)


def draw_screen(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    return X, ColumnScreen(X, np.ones(ROW_COUNT)), rng


def test_the_critical_value_is_bonferronis():
    assert get_critical_value() == pytest.approx(1.96**2, abs=1e-3)
    assert get_critical_value(10, dof=3) == pytest.approx(chi2.isf(0.005, 3))


def test_a_basis_is_orthonormal_and_has_no_more_functions_than_a_column_has_values():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=500), rng.integers(3, size=500), rng.random(500) < 0.1, [7] * 500]
    basis = ColumnScreen(X, np.ones(500)).basis
    for column, rank in enumerate([5, 2, 1, 0]):
        gram = basis[:, column] @ basis[:, column].T
        assert_allclose(gram @ gram, gram, atol=1e-3)
        assert np.trace(gram) == pytest.approx(rank, abs=1e-3)


def test_the_product_statistic_is_the_squared_robust_t():
    X, screen, rng = draw_screen()
    residual = 0.2 * X[:, 1] * X[:, 4] + np.abs(X[:, 1]) * rng.normal(size=ROW_COUNT)
    scores = np.prod([x - x.mean() for x in (X[:, 1], X[:, 4], residual)], axis=0)
    expected = scores.sum() ** 2 / np.sum(scores**2) / get_critical_value(28)
    ratios = screen.test_products(residual[:, None], COLUMNS, ALL_COLUMNS, 1)
    assert ratios[0, 1, 0, 4] == pytest.approx(expected, rel=1e-3)


def test_noise_is_significant_at_about_the_stated_level():
    """At a rate of 0.05, a count outside 8 to 35 in 400 has a probability under 0.002."""
    X, screen, rng = draw_screen()
    noise = rng.normal(size=(ROW_COUNT, 400))
    residuals = (noise - X @ np.linalg.lstsq(X, noise)[0]).T[:, :, None]
    curve_count = sum(screen.test_curves(r).max() > 1 for r in residuals)
    product_count = sum(
        screen.test_products(r, COLUMNS, ALL_COLUMNS, 2).max() > 1 for r in residuals
    )
    assert 8 <= curve_count <= 35
    assert 8 <= product_count <= 35


def test_a_curve_and_a_pure_interaction_rank_first():
    X, screen, rng = draw_screen()
    residual = np.cos(2 * X[:, 6]) + X[:, 0] * X[:, 3] + rng.normal(size=ROW_COUNT) / 2
    assert set(screen.rank_columns(residual[:, None])[:3]) == {0, 3, 6}
