"""A declared treatment that other columns determine."""

import numpy as np
import pandas as pd
import pytest

from nnpiv_core import NPIV, Coefficient, IVRegressor, debias, effects

z, u, e, x = np.random.default_rng(0).normal(size=(4, 600))
price, state = z + u, np.arange(600) % 40
Y = price + u + e
FRAME = pd.DataFrame(
    {
        "price": price,
        "cost": z,
        "x": x,
        "cents": 100 * price,
        "exponential": np.exp(price),
        "square": price**2,
        "rank": price.argsort().argsort(),
        "remainder": price - x,
        "treated": price > 0,
        "arm": np.where(price > 0, "drug", "placebo"),
        "state": state.astype(str),
        "policy": state % 2,
    }
)


def make_model(*roles):
    return IVRegressor(NPIV([]), *roles)


@pytest.mark.parametrize("role", ["instruments", "covariates"])
@pytest.mark.parametrize("column", ["cents", "exponential", "square", "rank"])
def test_copy_or_transform_of_the_treatment_is_an_error(column, role):
    roles = (["cost", column], "x") if role == "instruments" else ("cost", ["x", column])
    with pytest.raises(ValueError, match=f"'price' is determined by {role} column '{column}', so"):
        make_model("price", *roles).fit(FRAME, Y)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (("price", ["cost", "price"]), "instruments column 'price'"),
        (("price", "cost", ["x", "remainder"]), "'x' and covariates column 'remainder'"),
        (("price", "price", "cents"), "covariates column 'cents'"),
        (("treated", ["cost", "arm"]), "instruments column 'arm'"),
        (("policy", ["cost", "state"]), "instruments column 'state'"),
        ((["price", "x"], ["cost", "cents"]), "instruments column 'cents'"),
    ],
)
def test_debias_names_the_columns_that_determine_the_treatment(roles, message):
    with pytest.raises(ValueError, match=message):
        debias(make_model(*roles), Coefficient(0), FRAME, Y)


def test_error_gives_the_indices_of_an_arrays_columns():
    with pytest.raises(ValueError, match="column 2 is determined by instruments column 3"):
        make_model(2, [1, 3]).fit(np.c_[x, z, price, -price], Y)


def test_covariate_that_copies_an_outcome_proxy_is_an_error():
    with pytest.raises(ValueError, match=r"outcome_proxies column 'price' .* column 'cents'"):
        effects.proximal(FRAME.assign(y=Y), "y", "policy", "cost", "price", covariates="cents")


@pytest.mark.parametrize(
    "roles", [("price", "cents"), ("price", "price"), ("treated", "arm", "price")]
)
def test_sharp_design_is_least_squares_and_is_reported(roles):
    regressors = FRAME[[roles[0], *roles[2:]]].assign(constant=1).to_numpy(float)
    model = make_model(*roles).fit(FRAME, Y)
    result = debias(model, Coefficient(0), FRAME, Y)
    assert result.estimate == pytest.approx(np.linalg.lstsq(regressors, Y)[0][0])
    assert "design is sharp" in str(result)
    assert "design is sharp" in str(model.summary())


def test_exogenous_treatment_may_be_its_own_instrument():
    [note] = make_model(["price", "x"], ["cost", "x"]).fit(FRAME, Y).estimator_.notes_
    assert "treatment column 'x'" in note


def test_cluster_level_columns_and_trending_series_are_not_transforms():
    clustered = FRAME.iloc[state].reset_index(drop=True)
    assert make_model("price", "cost", "x").fit(clustered, Y).estimator_.notes_ == ()
    time = np.arange(600)
    series = FRAME.assign(price=price + 3 * time, time=time)
    assert make_model("price", "cost", "time").fit(series, Y).estimator_.notes_ == ()
