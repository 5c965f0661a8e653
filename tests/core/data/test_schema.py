"""Matching new data to the columns and levels that a fit has seen."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

from nnpiv_core import NPIV, AverageDerivative, DataWarning, IVRegressor, NestedNPIV, debias
from tests.support import draw_confounded, fit_estimator, make_short_run, parametrize_built_in

N = 240
Z, T, Y = draw_confounded(N)
REGIONS = np.array(["a", "b", "c"])[np.arange(N) % 3]
INSTRUMENTS, INPUTS = (pd.DataFrame({"x": X[:, 0], "region": REGIONS}) for X in (Z, T))


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_level_with_zero_weight_is_unseen(name):
    model = fit_estimator(
        make_short_run(name), INSTRUMENTS, INPUTS, Y, sample_weight=REGIONS != "c"
    )
    assert np.isfinite(model.predict(INPUTS[REGIONS != "c"])).all()
    with pytest.raises(ValueError, match=r"level 'c'.*seen in fit: \['a', 'b'\]"):
        model.predict(INPUTS)


def test_level_outside_its_subset_is_unseen():
    first = (np.arange(N) < N // 2) & (REGIONS != "c")
    with pytest.warns(DataWarning, match="'region' of A has levels such as 'c' on 80 rows"):
        model = fit_estimator(
            NestedNPIV([]), INSTRUMENTS, INPUTS, Y, subsetted=True, subset_ind1=first
        )
    assert np.isfinite(model.predict(INPUTS)).all()
    with pytest.raises(ValueError, match="of A has the level 'c'"):
        model.predict(INPUTS, INPUTS)


def test_singleton_level_is_supported_by_score_and_debias():
    frame = INPUTS.assign(z=Z[:, 0], region=["singleton", *REGIONS[1:]])
    model = IVRegressor(NPIV([]), "x", "z", "region")
    scores = cross_val_score(model, frame, Y, cv=3, error_score="raise")
    assert scores[0] == pytest.approx(model.fit(frame[80:], Y[80:]).score(frame[1:80], Y[1:80]))
    assert debias(model, AverageDerivative("x"), frame, Y).estimate == pytest.approx(1, abs=0.3)


def test_matching_columns_by_position_warns_if_only_one_side_has_names():
    Z, T, Y = draw_confounded()
    frame = pd.DataFrame(T, columns=["price", "income"])
    adapter = IVRegressor(NPIV([]), "price", "z", "income").fit(frame.assign(z=Z[:, 0]), Y)
    for model in (NPIV([]).fit(Z, frame, Y), adapter):
        with pytest.warns(UserWarning, match="^X does not have valid feature names.*'price'"):
            model.predict(T)
    with pytest.warns(UserWarning, match="^X has feature names"):
        NPIV([]).fit(Z, T, Y).predict(frame)
    NPIV([]).fit(Z, pd.DataFrame(T), Y).predict(T)
