from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from nnpiv_core import NPIV, Coefficient, EnsembleIVL2, debias, make_oracle
from tests.benchmarks import natural_experiments as designs
from tests.benchmarks.studies import draw_conditionally_valid, make_study


def draw_codes(rng, n=2000):
    code = rng.integers(60, size=n)
    m = rng.normal(size=60)[code]
    return draw_conditionally_valid(rng, 1.0 * code[:, None], m), m


def draw_absorbed_trends(rng, n=2000):
    state, x = rng.integers(40, size=n), rng.normal(size=n)
    m = rng.normal(size=40)[state] * x
    study = draw_conditionally_valid(rng, x[:, None], m)
    return replace(study, absorb=state[:, None], groups=state), m


def draw_logit(rng, n=2000):
    X, (u, e) = rng.normal(size=(n, 8)), rng.normal(size=(2, n))
    m = expit(X.sum(axis=1))
    V = 1.0 * (rng.random(n) < m)
    return make_study(V, V + u / 2, X, V + 3 * m + u + e / 2), m


CONFOUNDED = {
    "parity": lambda rng: designs.draw_parity(rng, n=2000),
    "state_years": lambda rng: designs.draw_state_years(rng, n=2000, shape=(32, 4)),
    "curved_panel": lambda rng: designs.draw_curved_panel(rng, n=2500),
    "codes": draw_codes,
    "absorbed_trends": draw_absorbed_trends,
    "logit": draw_logit,
}


@pytest.mark.parametrize("name", CONFOUNDED)
def test_coefficient_matches_2sls_with_the_true_confounder(name):
    study, m = CONFOUNDED[name](np.random.default_rng(1))
    expected, length = designs.fit_reference(study, m)
    result = debias(None, Coefficient(0), **study.data)
    assert abs(debias(NPIV([]), Coefficient(0), **study.data).estimate - expected) > length
    assert abs(result.estimate - expected) < length / 2
    assert np.ptp(result.conf_int()) < 1.5 * length


def test_ensemble_uses_the_selected_controls():
    study, m = CONFOUNDED["parity"](np.random.default_rng(1))
    expected, length = designs.fit_reference(study, m)
    fitted = study.fit(EnsembleIVL2(random_state=0))
    assert abs(study.compute_mean_slope(fitted) - expected) < length / 2


def test_f_is_given_the_controls_in_use():
    rng = np.random.default_rng(1)
    x, v, u, e = rng.normal(size=(4, 1000))
    study = make_study(x**2 + v, x**2 + 0.3 * v + u, x, u + e)
    d, v = (a - np.polyval(np.polyfit(x, a, 2), x) for a in (study.D, study.V[:, 0]))
    expected = (v @ d) ** 2 / np.sum((v * (d - v * (v @ d) / (v @ v))) ** 2)
    assert study.fit(NPIV()).instrument_strength_["T"][0] == pytest.approx(expected, rel=0.2)


def test_cluster_level_covariates_do_not_absorb_a_randomized_instrument():
    ratios = []
    for seed in range(5):
        rng, village = np.random.default_rng(seed), np.arange(800) // 20
        a, b, shock, draw = rng.normal(size=(4, 40))[:, village]
        V, (u, e) = 1.0 * (draw > 0), rng.normal(size=(2, 800))
        study = make_study(V, 2 * V + u, np.c_[a, b], a + shock + u + e, groups=village)
        flexible, linear = (debias(m, Coefficient(0), **study.data) for m in (None, NPIV([])))
        ratios.append(flexible.std_error / linear.std_error)
    assert np.median(ratios) < 1.2


def test_only_repeats_make_the_default_controls_random():
    study, _ = draw_logit(np.random.default_rng(1), n=800)
    first, second = (debias(None, Coefficient(0), **study.data, random_state=s) for s in (0, 1))
    repeated = debias(None, Coefficient(0), **study.data, n_repeats=2)
    assert first.estimate == second.estimate != repeated.estimate
    assert abs(repeated.estimate - first.estimate) < first.std_error


def test_coefficient_uses_an_ensembles_backend(monkeypatch):
    oracle_class, widths = type(make_oracle("random_forest", "regression")), []
    bind = oracle_class.bind

    def record_width(self, X, weights):
        widths.append(X.shape[1])
        return bind(self, X, weights)

    monkeypatch.setattr(oracle_class, "bind", record_width)
    study, _ = designs.draw_parity(np.random.default_rng(1), n=100)
    debias(EnsembleIVL2(backend="random_forest"), Coefficient(0), **study.data)
    assert set(widths) == {5}
