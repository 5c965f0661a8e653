import numpy as np
import pytest

from nnpiv_plugins.common.bases.oracles import fit_ridge
from nnpiv_plugins.common.bases.products import ProductBasis

rng = np.random.default_rng(0)
X, X_test, noise = rng.normal(size=(3000, 6)), rng.normal(size=(3000, 6)), rng.normal(size=3000)
WEIGHTS = np.ones(3000)


def find_products(X, target):
    bound_basis = ProductBasis().bind_basis(X, WEIGHTS, np.ones(X.shape[1], dtype=bool))
    return bound_basis(target[:, None], 0)


@pytest.mark.parametrize(
    ("function", "columns"),
    [
        (lambda X: np.sign(X[:, 1] * X[:, 4]), {1, 4}),
        (lambda X: 3.0 * (X[:, [0, 2, 5]] > -0.4).all(axis=1), {0, 2, 5}),
        (lambda X: X[:, 3] * np.sign(X[:, :3]).prod(axis=1), {0, 1, 2, 3}),
    ],
)
def test_one_product_recovers_the_function(function, columns):
    block = find_products(X, target := function(X) + noise / 2)[0]
    assert set(block.columns) == columns
    errors = fit_ridge([block], X, target, WEIGHTS).predict(X_test) - function(X_test)
    assert np.mean(errors**2) < 0.03 * function(X_test).var()


def test_additive_function_of_correlated_columns_has_no_product():
    correlated = X + 2 * X[:, :1]
    assert not find_products(correlated, np.abs(correlated[:, 1]) + noise / 4)


def test_idle_columns_do_not_hide_a_weak_product():
    wide = np.random.default_rng(1).normal(size=(3000, 100))
    [block] = find_products(wide, 0.2 * wide[:, 57] * wide[:, 83] + noise)
    assert block.columns == (57, 83)
