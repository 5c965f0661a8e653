import pytest

from nnpiv_core import EnsembleIV, simulate


def test_uncentred_bound_must_include_the_outcome_mean():
    Z, T, Y = simulate.single(n=200).data
    with pytest.raises(ValueError, match="excludes the mean of Y"):
        EnsembleIV(max_abs_value=4, center=None).fit(Z, T, Y + 6)
    assert EnsembleIV(center=None).fit(Z, T, Y + 6).predict(T).mean() == pytest.approx(6, abs=0.2)
