import numpy as np
import pytest

from nnpiv_core import Coefficient, debias
from tests.plugins.inference.support import LINEAR_NPIV


def estimate_coefficient(columns):
    """The columns are the instrument, the treatment, the outcome and the covariates."""
    z, t, y, *covariates = columns
    Z, T = (np.column_stack([column, *covariates]) for column in (z, t))
    return debias(LINEAR_NPIV, Coefficient(0), Z, T, y)


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("first_moved_row", [0, 5800])
def test_results_on_rows_reordered_within_sort_keys_do_not_combine(is_binary, first_moved_row):
    z, u, e = np.random.default_rng(0).normal(size=(3, 6000))
    state, columns = np.arange(6000) // 100, np.array([z, z + u, z + 2 * u + e])
    columns = np.vstack([columns > 0 if is_binary else columns, state, state % 2, state % 3])
    order = np.lexsort([e * (np.arange(6000) >= first_moved_row), state])
    result = estimate_coefficient(columns)
    assert (result - estimate_coefficient(columns.copy())).std_error < 1e-10
    with pytest.raises(ValueError, match="in the same order"):
        result - estimate_coefficient(columns[:, order])


@pytest.mark.parametrize("is_binary", [False, True])
def test_different_outcomes_with_equal_value_counts_combine(is_binary):
    rng = np.random.default_rng(0)
    z, u = rng.normal(size=(2, 500))
    z, t, y = np.greater([z, z + u, z + 2 * u], 0) * 1.0 if is_binary else (z, z + u, z + 2 * u)
    placebo = rng.permutation(y)
    first, second, expected = (
        estimate_coefficient([z, t, outcome]) for outcome in (y, placebo, y - placebo)
    )
    assert (first - second).std_error == pytest.approx(expected.std_error)
