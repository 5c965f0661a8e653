import numpy as np
import pandas as pd
import pytest

from nnpiv_plugins.common.sample import Sample
from tests.support import draw_confounded


@pytest.mark.parametrize(("labels", "expected"), [([10, 30], [10, 30]), (["yes", "no"], [1, 0])])
def test_folds_get_the_outcome_of_the_full_sample(labels, expected):
    Z, T, _ = draw_confounded(20)
    sample = Sample.from_arguments(False, Z, T, pd.Categorical(labels * 10))
    assert sample.get_fit_arguments(np.arange(2))["Y"].tolist() == expected
