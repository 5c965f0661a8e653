from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import NPIV, EnsembleIVL2, effects
from tests.benchmarks import effect_designs as designs
from tests.plugins.inference.effects.support import LINEAR_OPTIONS, draw_study


@pytest.mark.parametrize(
    "estimator", ["spline", "ensemble_iv_l2", "ensemble2_iv_l2", EnsembleIVL2(backend="kernel")]
)
def test_any_estimator_or_backend_is_supported(estimator):
    roles, _, linear = draw_study(designs.draw_mediation)
    result = effects.mediation(**roles, **LINEAR_OPTIONS | {"estimator": estimator, "n_folds": 2})
    assert (np.abs(result.estimates - linear) < result.std_error).all()


def test_result_is_invariant_to_labels_polars_and_unused_values():
    roles, *_ = draw_study(designs.draw_long_term)
    frame = roles.pop("frame").assign(firm=np.arange(600) // 4, size=np.arange(600) % 3)
    run_recipe = partial(effects.long_term, **roles, **LINEAR_OPTIONS)
    expected = run_recipe(frame, groups=frame["firm"], sample_weight=frame["size"])
    recoded = frame.assign(d=frame.d.map({0: "control", 1: "Treated"}), y=frame.y.fillna(1e9))
    recoded.loc[recoded["size"] == 0, "s"] = np.nan
    recoded = pl.DataFrame(
        {name: recoded[name].to_numpy(object, na_value=None).tolist() for name in recoded}
    )
    result = run_recipe(
        recoded.with_columns(day=pl.date(2020, 1, 1)), groups="firm", sample_weight="size"
    )
    assert_allclose(result.to_frame(), expected.to_frame())
    assert "1 stands for 'Treated' and 0 for 'control'" in str(result)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"surrogates": "ss"}, "Unknown column of frame 'ss'. Did you mean 's'"),
        ({"surrogates": []}, "surrogates needs at least one column"),
        ({"outcome": None}, "outcome needs one column"),
        ({"surrogates": ["s", "s"]}, "'s' is twice in surrogates"),
        ({"surrogates": "x1"}, "'x1' is in both surrogates and covariates"),
        ({"by": "s"}, "'s' is in both surrogates and by"),
        ({"treatment": "x1", "covariates": []}, "treatment must be binary, but column 'x1' has"),
        ({"experiment": "sample"}, "experiment must be 0 or 1"),
        ({"assume": "latent_unconfounded"}, "NaN or inf in column 'd'"),
        ({"assume": "surrogate"}, "Did you mean 'surrogacy'"),
        ({"at": [1]}, "Give both"),
        ({"covariate": "x1"}, "Did you mean 'covariates'"),
        ({"estimator": "npvi"}, "Did you mean 'npiv'"),
        ({"estimator": NPIV(monotonic_cst={"s": 1})}, "takes no monotonic_cst"),
    ],
)
def test_invalid_roles_raise_specific_errors(changes, message):
    roles, *_ = draw_study(designs.draw_long_term)
    roles["frame"]["sample"] = np.where(roles["frame"].trial, "trial", "records")
    with pytest.raises((TypeError, ValueError), match=message):
        effects.long_term(**roles | LINEAR_OPTIONS | changes)


def test_indices_and_lists_of_columns_are_equivalent_to_names():
    roles, *_ = draw_study(designs.draw_proximal)
    frame = roles["frame"].assign(a=np.arange(600) % 40, b=np.arange(600) % 23)
    run_recipe = partial(effects.proximal, **roles | {"frame": frame}, **LINEAR_OPTIONS)
    expected = run_recipe(by="x3", groups=["a", "b"]).to_frame()
    assert run_recipe(by=2, groups=[frame.a, frame.b]).to_frame().equals(expected)


def test_names_give_the_direction_of_labelled_treatments_and_outcomes():
    d, m, e = np.random.default_rng(0).normal(size=(3, 200))
    binary = pl.DataFrame({"d": d > 0, "m": m + (d > 0), "y": m + d + e > 0})
    labelled = binary.with_columns(
        d=np.where(binary["d"], "drug", "control"), y=np.where(binary["y"], "well", "ill")
    )
    result, expected = (
        effects.mediation(frame, "y", "d", "m", estimator=NPIV([]), random_state=0)
        for frame in (labelled, binary)
    )
    assert result.to_frame().index[0] == "direct, outcome well against ill, d drug against control"
    assert_allclose(result.to_frame(), expected.to_frame())
    assert result["direct"].estimate == expected["direct"].estimate
