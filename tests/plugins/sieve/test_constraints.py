import numpy as np
import pandas as pd
import pytest

from nnpiv_core import NPIV, DataWarning
from tests.support import draw_confounded


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"prise": 1}, "Did you mean 'price'"),
        ({"price": 2}, "must be -1, 0 or 1"),
        ({"kind": 1}, "categorical"),
        ([1], "each of the 2 columns"),
    ],
)
def test_invalid_constraint_raises_a_descriptive_error(constraints, message):
    Z, T, Y = draw_confounded()
    T = pd.DataFrame({"price": T[:, 0], "kind": np.where(T[:, 1] > 0, "a", "b")})
    with pytest.raises((TypeError, ValueError), match=message):
        NPIV(monotonic_cst=constraints).fit(Z, T, Y)


@pytest.mark.parametrize("curve", [np.negative, np.abs])
def test_fit_warns_if_the_data_contradict_the_constraint(curve):
    Z, T, Y = draw_confounded(600, curve=curve)
    with pytest.warns(DataWarning, match="The data contradict monotonic_cst"):
        model = NPIV(["spline"], monotonic_cst={0: 1}, random_state=0).fit(Z, T, Y)
    assert "contradict" in str(model.summary())


def test_confounding_or_a_flat_function_does_not_contradict_the_constraint():
    for seed in range(10):
        z, w, u, e = np.random.default_rng(seed).normal(size=(4, 400))
        # The two first stages are nearly collinear, so the slopes' errors offset each other.
        T = np.c_[z + u, z + 0.4 * w + e]
        model = NPIV([], monotonic_cst={0: 1}).fit(np.c_[z, w], T, T[:, 1] - 2 * u)
        assert model.notes_ == ()


def test_fit_warns_if_the_data_contradict_the_sign_of_a_covariate():
    with pytest.warns(DataWarning, match="The data contradict monotonic_cst"):
        NPIV([], monotonic_cst=[1, -1]).fit(*draw_confounded())
