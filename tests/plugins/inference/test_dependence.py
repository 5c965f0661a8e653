import numpy as np
import pandas as pd
import pytest

from nnpiv_core import AverageDerivative, DataWarning, debias
from tests.benchmarks import studies
from tests.plugins.inference.support import LINEAR_NPIV
from tests.support import draw_confounded


@pytest.mark.parametrize(
    ("derive", "relation"),
    [
        (lambda t, x: t * x, "a product with"),
        (lambda t, x: (t - 3) * (x + 1), "a product with"),
        (lambda t, x: t**2, "a function of"),
        (lambda t, x: t > 0, "a function of"),
    ],
)
def test_holding_a_derived_column_fixed_warns(derive, relation):
    Z, T, Y = draw_confounded(400)
    Z, T = (pd.DataFrame({"t": t, "x": x, "derived": derive(t, x)}) for t, x in (Z.T, T.T))
    with pytest.warns(DataWarning, match=f"'derived' of T is {relation} 't'"):
        assert "'derived'" in str(debias(LINEAR_NPIV, AverageDerivative("t"), Z, T, Y))


def test_target_that_changes_both_columns_is_consistent():
    rng = np.random.default_rng(0)
    z, x, u = rng.normal([[0], [1], [0]], size=(3, 2000))

    def unit_increase(g, X):
        t = X.column(0) + 1
        return g(X.with_column(0, t).with_column(2, t * X.column(1))) - g(X)

    t = z + u
    result = debias(
        LINEAR_NPIV, unit_increase, np.c_[z, x, z * x], np.c_[t, x, t * x], t * (2 + x) + u
    )
    assert result.estimate == pytest.approx(3, abs=2 * result.std_error)


@pytest.mark.parametrize("state_count", [10, 100])
def test_cluster_level_columns_are_not_reported_as_dependent(state_count):
    study = studies.draw_state_policy(np.random.default_rng(0), state_count)
    T = np.c_[study.V, study.X, study.groups == 3]
    assert not debias(LINEAR_NPIV, AverageDerivative(0), T, T, study.Y, groups=study.groups).notes
