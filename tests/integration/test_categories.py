"""Categorical columns, above all those with too many levels for dummies."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from nnpiv_core import NPIV, Coefficient, DataWarning, EnsembleIVL2, IVRegressor, NestedNPIV, debias
from tests.benchmarks import studies
from tests.support import IGNORE_WEAK_INSTRUMENTS, draw_confounded


def draw_store_data(n=4000, n_levels=80, slopes=0.0, seed=0):
    """Frames with a category in both, the outcome, and the true g."""
    rng = np.random.default_rng(seed)
    store, (z, u, e) = rng.integers(n_levels, size=n), rng.normal(size=(3, n))
    effect, slope = rng.normal(size=(2, n_levels))[:, store]
    t = z + effect + u
    g = (1 + slopes * slope) * t + 2 * effect
    frames = (pd.DataFrame({"x": x, "store": pd.Categorical(store)}) for x in (z + effect, t))
    return *frames, g + u + e, g


def test_many_level_category_equals_its_dummies():
    Z, T, Y, _ = draw_store_data()
    dense = [np.c_[X["x"], pd.get_dummies(X["store"], dtype=float)] for X in (Z, T)]
    coded, expected = NPIV([]).fit(Z, T, Y), NPIV([]).fit(*dense, Y)
    assert_allclose(coded.predict(T), expected.predict(dense[1]), atol=1e-8)
    assert_allclose(coded.slopes_["T"]["x"], expected.slopes_["T"][0])
    assert coded.instrument_strength_["T"]["x"] == pytest.approx(
        expected.instrument_strength_["T"][0]
    )
    nested = NestedNPIV([]).fit(T, T, Z, Z, Y)
    assert_allclose(nested.predict(T), coded.predict(T), atol=1e-8)
    assert_allclose(nested.slopes_["B"]["x"][:2], coded.slopes_["T"]["x"][:2])
    with pytest.raises(ValueError, match=r"'store'.* level 99"):
        coded.predict(T.assign(store=99))


@pytest.mark.parametrize("estimator", [NPIV, EnsembleIVL2])
def test_many_level_category_may_change_the_treatments_effect(estimator):
    Z, T, Y, g = draw_store_data(slopes=0.7)
    flexible, linear = (
        np.mean((model.fit(Z, T, Y).predict(T) - g) ** 2)
        for model in (estimator(random_state=0), NPIV([]))
    )
    assert flexible < linear / 2


def compute_effects_by_level(model, *treatments):
    """`g(treatments, level) - g(0, level)` for each of 40 levels."""
    rows = [
        [[step * t for t in treatments] + [str(level)] for level in range(40)] for step in (0, 1)
    ]
    low, high = (pd.DataFrame(part, columns=["a", "b", "level"]) for part in rows)
    return model.predict(high) - model.predict(low)


@pytest.mark.parametrize("estimator", [NPIV, EnsembleIVL2])
def test_slopes_by_level_allow_for_first_stages_that_differ_by_level(estimator):
    level, (z, u, e) = np.arange(8000) % 40, np.random.default_rng(0).normal(size=(3, 8000))
    t, slopes = np.where(level < 4, 5, 1) * z + u, np.where(np.arange(40) < 4, 3, 1)
    Z, T = (pd.DataFrame({"x": x, "level": level.astype(str)}) for x in (z, t))
    g = slopes[level] * t
    flexible, linear = (
        np.mean((model.fit(Z, T, g + u + e).predict(T) - g) ** 2)
        for model in (estimator(random_state=0), NPIV([]))
    )
    assert flexible < linear / 4


def test_nonlinearity_is_not_attributed_to_slopes_by_level():
    rng, level = np.random.default_rng(0), np.arange(4000) % 80
    z, u, e = rng.normal(size=(3, 4000))
    t = z + 2 * rng.normal(size=80)[level] + u / 2
    Z, T = (pd.DataFrame({"x": x, "level": level.astype(str)}) for x in (z, t))
    model = NPIV(random_state=0).fit(Z, T, t**2 / 2 + u + e)
    assert np.mean((model.predict(T) - t**2 / 2) ** 2) < 0.05  # Linear fits by level give 0.8.


def test_slopes_by_level_are_attributed_to_the_correct_treatment():
    rng, level = np.random.default_rng(0), np.arange(8000) % 40
    (z1, z2, u, e), slopes = rng.normal(size=(4, 8000)), 1 + rng.normal(size=40)
    t1, t2 = z1 + u, z1 + z2 + u
    Z, T = (
        pd.DataFrame({"a": a, "b": b, "level": level.astype(str)}) for a, b in ((z1, z2), (t1, t2))
    )
    model = NPIV(random_state=0).fit(Z, T, slopes[level] * t1 + t2 + u + e)
    assert np.std(compute_effects_by_level(model, 1, 0) - slopes) < 0.3
    assert np.std(compute_effects_by_level(model, 0, 1)) < 0.15


@pytest.mark.parametrize("by_judge", [False, True])
@IGNORE_WEAK_INSTRUMENTS
def test_judges_as_labels_equal_judges_as_dummies(by_judge):
    study = studies.draw_judges(np.random.default_rng(0))
    judge = study.V.argmax(axis=1)
    groups = judge if by_judge else None
    labelled = pd.DataFrame({"judge": judge.astype(str), "x": study.X[:, 0]})
    coded, dense = (
        NPIV([]).fit(Z, study.T, study.Y, groups=groups)
        for Z in (labelled, np.c_[study.V, study.X])
    )
    assert coded.slopes_["T"][0].tsls == pytest.approx(dense.slopes_["T"][0].tsls)
    assert coded.slopes_["T"][0].mean == pytest.approx(dense.slopes_["T"][0].mean, abs=0.01)
    assert coded.instrument_strength_["T"][0] == pytest.approx(
        dense.instrument_strength_["T"][0], rel=0.01
    )
    assert dense.slopes_["T"][0].mean < dense.slopes_["T"][0].tsls - 0.1
    assert ("go by row" in str(coded.summary())) == by_judge
    center = (
        EnsembleIVL2(alpha=1e12, random_state=0).fit(labelled, study.T, study.Y).slopes_["T"][0]
    )
    # The centre leaves out a tenth of the rows and not one. The standard error is 0.13.
    assert center.mean == pytest.approx(coded.slopes_["T"][0].mean, abs=0.04)


@pytest.mark.parametrize("estimator", [NPIV, EnsembleIVL2])
def test_built_in_solvers_build_no_dummies_for_a_thousand_levels(estimator):
    Z, T, Y, _ = draw_store_data(n=10_000, n_levels=1000)
    tracemalloc.start()
    estimator(random_state=0).fit(Z, T, Y).predict(T)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 10_000 * 1000 / 2


def test_user_supplied_model_receives_dummies():
    widths = set()

    class WidthRecorder(LinearRegression):
        def fit(self, X, y, sample_weight=None):
            widths.add(X.shape[1])
            return super().fit(X, y, sample_weight)

    Z, T, Y, _ = draw_store_data(n=1000, n_levels=40)
    EnsembleIVL2(adversary=WidthRecorder(), n_iter=1).fit(Z, T, Y)
    assert widths == {41}
    NPIV([WidthRecorder()]).fit(Z, T, Y)
    assert widths == {40, 41}


@pytest.mark.parametrize("variant", ["East", "east ", "east.", "\uff45ast"])
def test_label_spelling_variants_warn(variant):
    frame = pd.DataFrame({"region": [variant, *["east"] * 99, *["west"] * 140]})
    with pytest.warns(DataWarning, match="'region' has the levels.*spell them alike"):
        NPIV([]).fit(frame, frame, draw_confounded(240)[2])


@pytest.mark.parametrize("slope_std", [0, 0.7])
@pytest.mark.parametrize("estimator", [NPIV, EnsembleIVL2])
def test_covariate_with_few_rows_per_level_gives_the_slope_of_absorb(estimator, slope_std):
    rng = np.random.default_rng(2)
    level, (z, u, e) = rng.integers(1100, size=3000), rng.normal(size=(3, 3000))
    effect, slope = rng.normal(size=(2, 1100))[:, level]
    t = 0.3 * z + effect + u
    Y = (1 + slope_std * slope) * t + 3 * effect + 2 * u + e / 2
    Z, T = (pd.DataFrame({"x": x, "level": level.astype(str)}) for x in (z, t))
    expected = NPIV([]).fit(z, t, Y, absorb=level).slopes_["T"][0].mean
    model = estimator(random_state=0).fit(Z, T, Y)
    assert model.slopes_["T"]["x"].mean == pytest.approx(expected, abs=0.04)


@IGNORE_WEAK_INSTRUMENTS
def test_instrument_may_have_more_levels_than_the_column_limit():
    rng = np.random.default_rng(0)
    examiner, (u, e) = np.arange(21_000) % 2100, rng.normal(size=(2, 21_000))
    t = 1.0 * (rng.normal(size=2100)[examiner] + u > 0)
    frame, Y = pd.DataFrame({"examiner": examiner.astype(str), "t": t}), t + u + e
    model = IVRegressor(NPIV([], monotonic_cst={"t": 1}), "t", "examiner").fit(frame, Y)
    assert model.estimator_.slopes_["T"]["t"].mean == pytest.approx(1, abs=0.08)
    assert debias(model, Coefficient("t"), frame, Y).estimate == pytest.approx(1, abs=0.08)
    assert model.score(frame, Y) > model.score(frame, Y + t - t.mean()) + 0.02
    with pytest.raises(ValueError, match=r"limit is 2000. Column 'examiner' of Z needs 2100 dumm"):
        EnsembleIVL2(center="mean").fit(frame[["examiner"]], t, Y)


def test_debias_rejects_an_identifier_as_an_instrument():
    _, T, Y = draw_confounded()
    with pytest.raises(ValueError, match="200 levels in 200 rows"):
        debias(None, Coefficient(0), np.arange(200).astype(str), T, Y)
