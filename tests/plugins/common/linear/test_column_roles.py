import numpy as np

from nnpiv_plugins.common.linear.column_roles import get_exogenous_mask

z, u, _, x = np.random.default_rng(0).normal(size=(4, 2000))


def list_exogenous_flags(X, Z):
    return get_exogenous_mask(np.column_stack(X), np.column_stack(Z), np.ones(len(Z[0]))).tolist()


def test_exogenous_mask_is_invariant_to_units_coding_and_float32():
    inputs = [1e6 * x + 3, x + z, x.astype(np.float32), 0 * x + 7, x + 1e-2 * u]
    assert list_exogenous_flags(inputs, [z, x]) == [True, True, True, True, False]


def test_full_rank_instruments_match_only_their_affine_copies():
    noise = np.random.default_rng(1).normal(size=(200, 200))
    assert list_exogenous_flags([u[:200], 2 * noise[5] + 1], list(noise)) == [False, True]
