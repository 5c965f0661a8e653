import numpy as np
import pytest

from nnpiv_core import Coefficient, debias


@pytest.mark.parametrize("kind", ["two dummies", "a dummy and a number", "forty curves"])
def test_screening_keeps_a_confounder_among_many_covariates(kind):
    rng = np.random.default_rng(0)
    X, (u, e, v) = rng.normal(size=(3000, 160)), rng.normal(size=(3, 3000))
    X[:, 60:] = X[:, 60:] > 0
    confounder = {
        "two dummies": 2 * X[:, 70] * X[:, 90],
        "a dummy and a number": 0.6 * (2 * X[:, 70] - 1) * X[:, 3],
        "forty curves": (X[:, :40] ** 2 - 1).sum(axis=1) / 80**0.5,
    }[kind]
    z = confounder + v
    Y = z + u + confounder + (u + e) / 2
    result = debias(None, Coefficient(0), np.c_[z, X], np.c_[z + u, X], Y, random_state=0)
    assert abs(result.estimate - 1) < 3 * result.std_error < 0.06
