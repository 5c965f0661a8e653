import numpy as np

from nnpiv_core import NPIV


def test_kernel_column_selection_is_invariant_to_instrument_scale():
    """Each dummy is orthogonal to the residual, so the ranking needs a tie-breaker."""
    rng = np.random.default_rng(0)
    V, X, u = rng.random((400, 14)) < 0.5, rng.normal(size=(400, 3)), rng.normal(size=400)
    D = V.sum(axis=1) / 2 + 2 * V[:, 12] * V[:, 13] + u
    Z, T, Y = np.c_[V, X], np.c_[D, X], np.sin(D) + D + u
    first, *others = (NPIV(random_state=0).fit(scale * Z, T, Y).predict(T) for scale in (1, 3, 7))
    np.testing.assert_allclose(others, [first, first], atol=1e-4)
