from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nnpiv_core import NPIV
from nnpiv_plugins.sieve.overlap import restrict_to_hull
from tests.benchmarks import studies

# f(t, x) = t (2 + x), whose slope in t is s = 2 + x.
INTERACTION = SimpleNamespace(predict=lambda X: X[:, 0] * (2 + X[:, 1]))


@pytest.fixture
def stage():
    """The attributes of a `LinearStage` with one treatment and one covariate."""
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    return SimpleNamespace(
        X=np.c_[x + noise, x], weights=np.ones(400), exogenous=np.array([False, True])
    )


def test_function_is_unchanged_inside_the_hull(stage):
    points = np.vstack([stage.X, (stage.X[1:] + stage.X[:-1]) / 2])
    restricted = restrict_to_hull(INTERACTION, stage, 0)
    assert_allclose(restricted.predict(points), INTERACTION.predict(points), atol=1e-12)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("x", [-1, 0, 2])
def test_function_is_linear_with_the_shrunk_mean_slope_outside_the_hull(stage, sign, x):
    t, slopes = sign * np.array([10.0, 11, 15, 100]), 2 + stage.X[:, 1]
    predictions = restrict_to_hull(INTERACTION, stage, 0).predict(np.c_[t, np.full(4, x)])
    assert_allclose(np.diff(predictions) / np.diff(t), slopes.mean() ** 3 / np.mean(slopes**2))


def test_only_additive_fits_are_extrapolated_outside_the_hull():
    assert studies.compute_proximal_error(NPIV(random_state=0), 1000, 0) < 30
    z, u, x = np.random.default_rng(0).normal(size=(3, 3000))
    t = 2 * x + z / 2 + u / 4
    model = NPIV(random_state=0).fit(np.c_[z, x], np.c_[t, x], np.abs(t) + x + u / 4)
    assert_allclose(model.predict([[-3, 2], [3, -2]]), [5, 1], atol=0.3)


def test_no_vertex_of_the_hull_is_a_training_row(stage):
    hull = restrict_to_hull(INTERACTION, stage, 0)
    rows = np.c_[stage.X @ hull.index, stage.X[:, 0]]
    assert np.abs(np.c_[hull.floor, hull.ceiling].T[:, None] - rows).max(axis=2).min() > 1e-3
