import numpy as np
from sklearn.ensemble import RandomForestRegressor

from nnpiv_core import make_oracle
from tests.plugins.common.boosting.support import NOISE, X, standardize


def test_the_forest_is_scikit_learns_at_the_published_settings():
    target = standardize(X[:, 0] + 5 * NOISE)
    forest = RandomForestRegressor(
        40, max_depth=2, min_samples_leaf=40, min_impurity_decrease=0.001, random_state=3
    )
    fitted = make_oracle("random_forest", "regression").bind(X, None)(target, 3).fitted
    np.testing.assert_array_equal(fitted, forest.fit(X, target).predict(X))
