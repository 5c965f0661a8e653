import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS

from nnpiv_core import NPIV, Coefficient, Contrast, DoseResponse, Mean, debias, debias_nested
from tests.benchmarks import designs, inference_designs, studies
from tests.peers import designs as peer_designs
from tests.plugins.inference.support import (
    IGNORE_DOUBLE_ML_WARNINGS,
    LINEAR_NPIV,
    PEER_RESULTS,
    fit_double_ml,
    make_booster,
)
from tests.support import draw_confounded


def test_contrast_of_a_high_cardinality_column():
    rng, store = np.random.default_rng(0), np.arange(2000) % 40
    T = pd.DataFrame({"store": store.astype(str)})
    Y = store + rng.normal(size=2000)
    result = debias(LINEAR_NPIV, Contrast("store", "3", "10"), T, T, Y)
    assert result.estimate == pytest.approx(Y[store == 10].mean() - Y[store == 3].mean())


def test_one_stage_target_raises_in_a_nested_problem():
    data, _ = inference_designs.draw_mediation(0, n=200)
    with pytest.raises(TypeError, match="one-stage"):
        debias_nested(None, **data | {"target": Coefficient(0)})


def test_summary_names_the_reference_level():
    T = pd.DataFrame({"arm": ["treated", "untreated"] * 20})
    result = debias(LINEAR_NPIV, Coefficient("arm"), T, T, np.arange(40) % 2)
    assert result.estimate == pytest.approx(1)
    assert "'untreated' against 'treated'" in str(result)


def test_population_with_a_different_index_raises(regions):
    with pytest.raises(ValueError, match="index of population differs"):
        debias(
            LINEAR_NPIV,
            Mean(),
            regions.offer,
            regions.taken,
            regions.y.values,
            population=regions.offer[::-1],
        )


def test_targets_share_their_fits_and_subtract():
    Z, T, Y = draw_confounded(500, curve=np.sin)
    fit_sizes = []

    class CountingNPIV(NPIV):
        def _solve(self, problem, rng):
            fit_sizes.append(len(problem.game))
            super()._solve(problem, rng)

    targets = [DoseResponse(0, [0, 1]), Contrast(0, 0, 1)]
    low, high, contrast = debias(CountingNPIV(["spline"]), targets, Z, T, Y, random_state=0)
    assert fit_sizes == [400] * 5
    assert (high - low).estimate == pytest.approx(contrast.estimate)
    assert (high - low).std_error == pytest.approx(contrast.std_error)
    assert (high - high).std_error == 0


@pytest.mark.parametrize(
    "expected", PEER_RESULTS["pyfixest"], ids=lambda case: str(case["options"])
)
def test_linear_coefficient_matches_pyfixest(expected):
    firms, options = peer_designs.draw_firms(), expected["options"]
    result = debias(
        LINEAR_NPIV,
        [Coefficient("d"), Coefficient("x")],
        firms[["z", "x"]],
        firms[["d", "x"]],
        firms["y"],
        sample_weight=options["weights"] and firms[options["weights"]],
        groups=firms[options["groups"]] if options["groups"] else None,
        absorb=firms[options["absorb"]] if options["absorb"] else None,
    )
    np.testing.assert_allclose(result.estimate, expected["estimates"], rtol=1e-8)
    np.testing.assert_allclose(result.std_error, expected["std_errors"], rtol=1e-6)
    assert not result.bias_bound.any()


def test_several_treatments_match_linearmodels():
    rng = np.random.default_rng(0)
    V, X, u = rng.normal(size=(500, 2)), rng.normal(size=(500, 3)), rng.normal(size=500)
    D = V @ [[1, 0.5], [0.2, 1]] + X[:, :2] + u[:, None] + rng.normal(size=(500, 2))
    Y = D @ [1, -2] + X.sum(axis=1) + u * (1 + np.abs(V[:, 0]))
    expected = IV2SLS(Y, np.c_[np.ones(500), X], D, V).fit(cov_type="robust", debiased=True)
    result = debias(LINEAR_NPIV, [Coefficient(0), Coefficient(1)], np.c_[V, X], np.c_[D, X], Y)
    np.testing.assert_allclose(result.estimate, expected.params.iloc[-2:], rtol=1e-8)
    np.testing.assert_allclose(result.covariance, expected.cov.iloc[-2:, -2:], rtol=1e-6)


@IGNORE_DOUBLE_ML_WARNINGS
def test_flexible_coefficient_agrees_with_double_ml():
    study = studies.draw_cells(np.random.default_rng(0))
    estimate, error = fit_double_ml(
        "DoubleMLPLIV", study, make_booster(), make_booster(), make_booster()
    )
    result = debias(None, Coefficient(0), **study.data, random_state=0)
    assert result.estimate == pytest.approx(estimate, abs=0.5 * error)
    assert result.std_error == pytest.approx(error, rel=0.05)
    assert abs(debias(LINEAR_NPIV, Coefficient(0), **study.data).estimate - estimate) > 5 * error


@pytest.mark.parametrize(
    ("name", "estimate", "error"),
    [("mroz", 0.0702, 0.0358), ("card", 0.1315, 0.054), ("airfare", -0.3016, 0.613)],
)
def test_textbook_data_give_the_published_2sls(name, estimate, error):
    column, data = designs.load_real_study(name)
    linear, default = (
        debias(estimator, Coefficient(column), **data, random_state=0)
        for estimator in (LINEAR_NPIV, None)
    )
    assert linear.estimate == pytest.approx(estimate, abs=1e-4)
    assert linear.std_error == pytest.approx(error, rel=0.01)
    assert default.estimate == pytest.approx(estimate, abs=error)
