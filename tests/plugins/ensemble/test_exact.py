import pytest
from sklearn.linear_model import Lasso
from sklearn.tree import DecisionTreeRegressor

from nnpiv_core import EnsembleIVL2, simulate


@pytest.mark.parametrize("oracle", [Lasso(0.1), DecisionTreeRegressor(ccp_alpha=0.02)])
def test_regularized_oracle_is_not_classified_as_constant(oracle):
    sample = simulate.single("linear", n=1000)
    assert sample.mse(EnsembleIVL2(oracle, oracle, random_state=0).fit(*sample.data)) < 0.1
