import numpy as np
import pytest

from nnpiv_core import make_oracle
from tests.plugins.common.boosting.support import BOOSTED


@pytest.mark.parametrize("backend", BOOSTED)
@pytest.mark.parametrize("width", [24, 120])
def test_a_curve_is_selected_at_any_column_index(backend, width):
    """More columns than the row count allows splines for, and more than are built unscreened."""
    rng = np.random.default_rng(0)
    (train, test), noise = np.exp(rng.normal(size=(2, 320, width))), rng.normal(size=320)
    errors = []
    for index in (0, width - 1):
        predictor, _ = make_oracle(backend, "regression").bind(train, None)(
            np.log(train[:, index]) + noise / 5, 0
        )
        errors.append(np.mean((predictor.predict(test) - np.log(test[:, index])) ** 2))
    linear_fit_error = 1 - 1 / (np.e - 1)
    assert max(errors) < linear_fit_error / 10


@pytest.mark.parametrize(
    "partner", [lambda x: x, lambda x: 2 * (np.abs(x) - 0.8)], ids=["line", "nonlinear"]
)
@pytest.mark.parametrize("seed", range(4))
def test_a_nonlinear_pure_interaction_is_selected_among_many_columns(partner, seed):
    rng = np.random.default_rng(seed)
    (train, test), noise = rng.normal(size=(2, 1500, 60)), rng.normal(size=1500)

    def compute_truth(X):
        return (np.abs(X[:, 40]) - 0.8) * partner(X[:, 50])

    oracle = make_oracle("lightgbm", "regression")
    predictor, _ = oracle.bind(train, None)(compute_truth(train) + noise / 2, 0)
    assert (
        np.mean((predictor.predict(test) - compute_truth(test)) ** 2)
        < np.var(compute_truth(test)) / 4
    )


def test_among_many_columns_outliers_do_not_hide_a_curve():
    rng = np.random.default_rng(0)
    train, test = rng.normal(size=(2, 1500, 40))
    target = train[:, 3] ** 2 + rng.normal(size=1500) / 3
    train[:3, 3] = 9999
    predictor, _ = make_oracle("lightgbm", "regression").bind(train, None)(target, 0)
    assert np.mean((predictor.predict(test) - test[:, 3] ** 2) ** 2) < 0.04
