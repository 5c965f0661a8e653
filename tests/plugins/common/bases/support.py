"""Calls of the backends that implement `bind_basis`."""

import numpy as np

from nnpiv_core import make_oracle
from nnpiv_core.protocols import BasisOracle


def fit_oracle(backend, X, target, **params):
    return make_oracle(backend, "regression", **params).bind(X, None)(target - target.mean(), 0)


def propose_blocks(backend, X, target, **params):
    oracle = make_oracle(backend, "regression", **params)
    assert isinstance(oracle, BasisOracle)
    return oracle.bind_basis(X, np.ones(len(X)), np.ones(X.shape[1], bool))(target[:, None], 0)
