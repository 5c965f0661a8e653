import numpy as np
import pandas as pd
import pytest

from nnpiv_core import LATE, Coefficient, debias


@pytest.mark.parametrize(
    "make_labels",
    [
        lambda taken: np.where(taken, "Treated", "control"),
        lambda taken: pd.Categorical.from_codes(1 * taken, ["untreated", "treated"], ordered=True),
    ],
    ids=["mixed case", "ordered"],
)
def test_first_level_is_the_reference_level(make_labels):
    noise, u = np.random.default_rng(0).normal(size=(2, 1000))
    taken = (noise > 0) + u / 2 > 0.5
    Z, T = (pd.DataFrame({"d": make_labels(flags)}) for flags in (noise > 0, taken))
    result = debias(None, [LATE("d"), Coefficient("d")], Z, T, 2 * taken + u, random_state=0)
    assert result.estimates == pytest.approx([2, 2], abs=0.3)
    high, low = make_labels(np.array([True, False]))
    assert result.names[0] == f"d: LATE, {high} against {low}"


@pytest.mark.parametrize("convert", [np.asarray, lambda X: pd.DataFrame(X.values)])
def test_target_that_does_not_pass_a_table_raises(convert):
    x = np.arange(20.0)
    with pytest.raises(TypeError, match=r"'own' must call its function with a Table.*with_column"):
        debias(None, {"own": lambda function, X: function(convert(X))}, x, x, x)
