"""Shrinkage of the covariates' slopes in high dimensions."""

import numpy as np
import pytest

from nnpiv_core import NPIV, make_estimator
from tests.benchmarks import studies
from tests.plugins.common.centering.support import CENTRED_ESTIMATORS


@pytest.mark.parametrize("name", CENTRED_ESTIMATORS)
def test_nearly_as_many_covariates_as_rows_do_not_overfit(name):
    train, test = (studies.draw_wide(np.random.default_rng(seed)) for seed in (0, 1))
    errors = [
        np.mean((train.fit(estimator).predict(test.T) - test.D - test.X[:, 0]) ** 2)
        for estimator in (make_estimator(name, random_state=0), NPIV([]))
    ]
    assert errors[0] < errors[1] / 4
