import numpy as np
import pytest

from nnpiv_core import Coefficient, debias
from tests.plugins.inference.support import LINEAR_NPIV


def test_sorted_binary_data_with_a_constant_prefix_is_accepted():
    treatment, outcome = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [6000, 2000, 1000, 1000], axis=1)
    result = debias(LINEAR_NPIV, Coefficient(0), treatment, treatment, outcome)
    assert result.estimate == pytest.approx(0.25)
