import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from nnpiv_core import Ensemble2IVL2, EnsembleIV, EnsembleIVL2, make_oracle

z, u, x, e = np.random.default_rng(0).normal(size=(4, 1200))
t = z + 0.6 * u
Z, T, Y = np.c_[z, x], np.c_[t, x], np.sin(2 * t) + t / 3 + t * x + 0.5 * (u + e)
GRID = np.stack(np.meshgrid(*[np.linspace(-4, 4, 17)] * 2, indexing="ij"), axis=-1).reshape(-1, 2)


def make_trees(**params):
    return HistGradientBoostingRegressor(max_iter=20, learning_rate=0.3, **params)


def make_lightgbm(role="regression", **params):
    return make_oracle("lightgbm", role, params=params)


def fit_surface(model):
    """The fit on a grid, with the treatment along axis 0."""
    return model.fit(Z, T, Y, random_state=0).predict(GRID).reshape(17, 17)


@pytest.mark.parametrize(
    "model",
    [
        EnsembleIVL2(learner=make_trees(monotonic_cst=[1, 0])),
        EnsembleIVL2(learner=make_trees(monotonic_cst=[1, 0]), CV=True, n_folds=2),
        EnsembleIVL2(learner=make_lightgbm(monotone_constraints=[1, 0])),
        EnsembleIV(learner=DecisionTreeClassifier(max_depth=3, monotonic_cst=[1, 0]), n_iter=20),
        EnsembleIV(learner=make_lightgbm("classification", monotone_constraints=[1, 0]), n_iter=20),
    ],
)
def test_monotone_constraint_holds_in_the_fit(model):
    steps = np.diff(fit_surface(model), axis=0)
    assert steps.min() >= -1e-9
    assert steps.sum(axis=0).mean() > 0.5


def test_each_nested_learner_keeps_its_own_constraint():
    model = Ensemble2IVL2(learnerh=make_trees(monotonic_cst=[1, 0]), random_state=0)
    h, g = (values.reshape(17, 17) for values in model.fit(T, T, Z, Z, Y).predict(GRID, GRID))
    assert np.diff(h, axis=0).min() >= -1e-9 > np.diff(g, axis=0).min()


@pytest.mark.parametrize(
    "learner",
    [
        make_trees(interaction_cst="no_interactions"),
        make_lightgbm(interaction_constraints=[[0], [1]]),
    ],
)
def test_interaction_constraint_holds_in_the_fit(learner):
    surface = fit_surface(EnsembleIVL2(learner=learner))
    assert np.abs(np.diff(np.diff(surface, axis=0), axis=1)).max() < 1e-6
    assert np.diff(surface, axis=0).min() < -0.1


def test_column_that_the_learner_drops_has_no_effect():
    columns = make_column_transformer(("passthrough", [0]))
    learner = make_pipeline(columns, DecisionTreeRegressor(max_depth=3))
    assert np.ptp(fit_surface(EnsembleIVL2(learner=learner)), axis=1).max() < 1e-9


@pytest.mark.parametrize("leaf_size", [5, 150])
def test_unconstrained_learner_gets_a_linear_center(leaf_size):
    model = EnsembleIVL2(learner=RandomForestRegressor(3, min_samples_leaf=leaf_size))
    assert model.fit(Z, T, t + x + u, random_state=0).functions_["g"].center.slopes.all()
