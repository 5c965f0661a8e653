import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from tests.support import draw_confounded, fit_estimator, make_short_run, parametrize_built_in

Z, T, Y = draw_confounded()


@pytest.mark.parametrize("name", parametrize_built_in("estimator"))
def test_summary_reports_the_fitted_attributes(name):
    with pytest.raises(NotFittedError):
        make_short_run(name).summary()
    model = fit_estimator(make_short_run(name), Z, pd.DataFrame(T, columns=["<script>", "age"]), Y)
    rows = dict(model.summary().rows)
    assert rows["rows"] == 200
    assert rows["inputs of g"] == "<script>, age"
    assert rows["final payoff"] == model.history_["payoff"][-1]
    for argument, strength in model.instrument_strength_.items():
        assert rows[f"first-stage F, {argument}['<script>']"] == strength["<script>"]
    assert rows.get("best alpha") == getattr(model, "best_alpha_", None)
    assert "<script>" not in model.summary()._repr_html_()


def test_summary_reports_choices():
    model = fit_estimator(make_short_run("ensemble_iv_l2"), Z, T, Y)
    model.choices_ = {"knots": 7, "weights": {"spline": 1 / 3}}
    assert ["knots", "7"] in map(str.split, str(model.summary()).splitlines())
    assert "spline 0.3333" in str(model.summary())
