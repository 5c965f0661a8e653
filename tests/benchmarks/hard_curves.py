"""Curves on which the oracle matters: `python -m tests.benchmarks.hard_curves [SECTION ...]`."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPRegressor

import nnpiv_core
from nnpiv_core import NPIV, AverageDerivative, DoseResponse, EnsembleIVL2, simulate
from tests.benchmarks import harness
from tests.benchmarks.accuracy import TwoStageLeastSquares
from tests.benchmarks.coverage import measure_coverage

ONE_STAGE = "NPIV", "EnsembleIVL2", "EnsembleIV", "AGMM"
NESTED = "NestedNPIV", "Ensemble2IVL2", "Ensemble2IV", "AGMM2L2"
LEARNERS = {
    "trees": HistGradientBoostingRegressor(early_stopping=True, max_iter=400),
    "forest": RandomForestRegressor(50, min_samples_leaf=5),
    "network": MLPRegressor(hidden_layer_sizes=(64, 64), early_stopping=True),
}


def simulate_sample(draw, n=2000, seed=0):
    return simulate.OneStageSample.drawn(partial(draw, np.random.default_rng(11_000 + seed)), n)


def draw_additive(g, rng, n):
    """The first stage's error is additive and independent."""
    z = rng.uniform(-3, 3, n)
    confounder, treatment_noise, noise = rng.normal(size=(3, n))
    t = 0.8 * z + confounder + 0.2 * treatment_noise
    return z[:, None], t[:, None], g(t), 1.5 * confounder + 0.2 * noise


def draw_scaled(rng, n):
    """The instrument scales the first stage's error."""
    z = rng.uniform(-3, 3, n)
    confounder, noise = rng.normal(size=(2, n))
    t = 0.8 * z + confounder * np.exp(0.4 * z)
    return z[:, None], t[:, None], np.abs(t), 1.5 * confounder + 0.2 * noise


def draw_two_shocks(rng, n):
    """The treatment is confounded only where the instrument is positive."""
    z = rng.uniform(-3, 3, n)
    confounder, other_shock, noise = rng.normal(size=(3, n))
    t = 0.8 * z + np.where(z > 0, confounder, other_shock)
    return z[:, None], t[:, None], np.sin(t), 1.5 * confounder + 0.2 * noise


def draw_interacting(g, rng, n, width=6):
    X = rng.normal(size=(n, width))
    z, confounder, noise = rng.normal(size=(3, n))
    t = z + 0.3 * X[:, 0] + 0.7 * confounder
    return np.c_[z, X], np.c_[t, X], g(t, *X.T[:3]), 0.7 * confounder + 0.4 * noise


INTERACTIONS = {
    "checkerboard": lambda t, a, b, c: np.sign(t * a) + np.sign(b * c),
    "box": lambda t, a, b, c: 3.0 * (t > 0) * (a > -0.5) * (b < 0.5),
    "responders": lambda t, a, b, c: t * np.sign(a * b * c),
    "rotated": lambda t, a, b, c: 2 * np.sin(t + a + b + c),
}
UNIVARIATE = {
    name: partial(simulate_sample, draw)
    for name, draw in {
        "wave": partial(draw_additive, lambda t: np.sin(1.5 * t)),
        "jump": partial(draw_additive, lambda t: 1.5 * (t > 0.5)),
        "scaled": draw_scaled,
        "two_shocks": draw_two_shocks,
    }.items()
}
INTERACTING = {
    name: partial(simulate_sample, partial(draw_interacting, g), n=4000)
    for name, g in INTERACTIONS.items()
}


def simulate_nested(h, nuisance, n=3000, seed=0):
    """`g(a, b, x) = h(b, x) + nuisance(a, x)`, whose second term has mean zero given C."""
    rng = np.random.default_rng(seed)

    def draw(row_count):
        X = rng.normal(size=(row_count, 2))
        c, d, u, v, noise = rng.normal(size=(5, row_count))
        a, b = d + 0.8 * v, c + 0.8 * u
        Y = h(b, *X.T) + nuisance(a, *X.T) + 0.7 * (u + v) + 0.4 * noise
        return np.c_[a, b, X], np.c_[b, X], np.c_[c, X], np.c_[d, c, X], Y

    *columns, Y = draw(n)
    B_test = draw(2000)[1]
    h_test = (h(*B_test.T) - Y.mean()) / Y.std()
    return simulate.NestedSample(*columns, (Y - Y.mean()) / Y.std(), B_test, h_test)


NESTED_DESIGNS = {
    "jump": partial(simulate_nested, lambda b, x, w: 3.0 * (b > 0.5), lambda a, x, w: np.sign(a)),
    "sign": partial(
        simulate_nested, lambda b, x, w: np.abs(b) * np.sign(w), lambda a, x, w: np.sin(a) * x
    ),
    "box": partial(
        simulate_nested, lambda b, x, w: 3.0 * (b > 0) * (x < 0.5), lambda a, x, w: np.tanh(a)
    ),
}


class LinearControlFunction:
    """A learner's fit to Y, less the first stage's residual times its partially linear slope."""

    def __init__(self, learner, random_state):
        self.learner = clone(learner).set_params(random_state=random_state)

    def fit(self, Z, T, Y):
        Z = np.c_[np.ones(len(Z)), Z]
        v = T[:, 0] - Z @ np.linalg.lstsq(Z, T[:, 0])[0]
        y_residual, v_residual = (y - cross_val_predict(self.learner, T, y) for y in (Y, v))
        slope = y_residual @ v_residual / (v_residual @ v_residual)
        self.predict = self.learner.fit(T, Y - slope * v).predict


class StageByStage:
    """A one-stage estimator of g, and then another of h."""

    def __init__(self, factory, random_state):
        self.make_estimator = partial(factory, random_state=random_state)

    def fit(self, A, B, C, D, Y):
        g = self.make_estimator().fit(D, A, Y).predict(A)
        self.predict = self.make_estimator().fit(C, B, g).predict


def get_factories(names):
    return {name: getattr(nnpiv_core, name) for name in names}


def run_defaults():
    harness.compare_errors(get_factories(ONE_STAGE), UNIVARIATE, 10)
    harness.compare_errors(get_factories(ONE_STAGE), INTERACTING, 3)


def run_learners():
    factories = {}
    for name, learner in LEARNERS.items():
        factories[f"{name}, game"] = partial(EnsembleIVL2, learner=learner)
        factories[f"{name}, control function"] = partial(LinearControlFunction, learner)
    harness.compare_errors(factories, INTERACTING, 3)


def run_nested():
    factories = {"2SLS": TwoStageLeastSquares} | get_factories(NESTED)
    for name, factory in get_factories(ONE_STAGE[1:]).items():
        factories[f"{name} twice"] = partial(StageByStage, factory)
    harness.compare_errors(factories, NESTED_DESIGNS, 3)


def run_ablation():
    """Geometric means over designs. The centre alone is the fit with its departure scaled by 0."""

    def measure(factory, draw, seed):
        sample = draw(seed=seed)
        function = factory(random_state=seed).fit(*sample.data).functions_["g"]
        return sample.mse(replace(function, unit=0.0)), sample.mse(function)

    linear = [partial(simulate.single, "linear"), partial(simulate.many, "linear")]
    rows = []
    for name, factory in get_factories(ONE_STAGE[1:]).items():
        for center in "auto", "linear":
            rows.append([name, center])
            for draws in INTERACTING.values(), linear:
                make_estimator = partial(factory, center=center)
                errors = [
                    [measure(make_estimator, draw, seed) for seed in range(3)] for draw in draws
                ]
                rows[-1] += np.exp(np.log(np.mean(errors, axis=1)).mean(axis=0)).tolist()
    header = "estimator", "center", "interacting: centre", "game", "linear: centre", "game"
    harness.print_table("MSE, seeds 0 to 2", header, rows)


def run_coverage():
    """Bands and mean slopes where the plain control function is biased."""
    doses, rows = np.linspace(-2, 2, 9), []
    curves = {draw_scaled: (np.abs, np.sign), draw_two_shocks: (np.sin, np.cos)}
    for draw, (g, derivative) in curves.items():
        mean_slope = derivative(draw(np.random.default_rng(0), 10**6)[1]).mean()
        rows.append([harness.get_design_name(draw)])
        for target, truth in (DoseResponse(0, doses), g(doses)), (AverageDerivative(0), mean_slope):

            def draw_arguments(seed, draw=draw, target=target, truth=truth):
                Z, T, values, error = draw(np.random.default_rng(seed), 2000)
                return {"target": target, "Z": Z, "T": T, "Y": values + error}, truth

            rows[-1].append(measure_coverage(draw_arguments, 100)[0].mean())
    harness.print_table("Coverage, seeds 0 to 99", ["design", "band", "mean slope"], rows)


def run_idle_columns():
    """A product of two covariates, or of one and the treatment, among 100."""
    products = {"covariates": lambda t, a, b, c: t + b * c, "treatment": lambda t, a, b, c: t * c}
    cases = {
        name: partial(simulate_sample, partial(draw_interacting, g, width=100), n=20_000)
        for name, g in products.items()
    }
    harness.compare_errors({"2SLS": TwoStageLeastSquares, "NPIV": NPIV}, cases, 2)


if __name__ == "__main__":
    harness.run_sections(
        __doc__,
        run_defaults,
        run_learners,
        run_nested,
        run_ablation,
        run_coverage,
        run_idle_columns,
    )
