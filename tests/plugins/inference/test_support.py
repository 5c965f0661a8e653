"""The error rates of the statistical assertions themselves."""

import numpy as np
import pytest

from tests.plugins.inference.support import assert_coverage, assert_fixed_sample_coverage


@pytest.mark.parametrize(("coverage", "low", "high"), [(0.80, 0.9, 1), (0.94, 0, 0.03)])
def test_sequential_coverage_test_has_its_stated_failure_rate(coverage, low, high):
    rng, failure_count = np.random.default_rng(0), 0
    for _ in range(200):
        try:
            assert_coverage(lambda seed: rng.random() < coverage)
        except AssertionError:
            failure_count += 1
    assert low <= failure_count / 200 <= high


def test_fixed_sample_coverage_test_rejects_an_underpowered_seed_count():
    with pytest.raises(AssertionError, match="seed_count=20 has a power of only"):
        assert_fixed_sample_coverage(lambda seed: True, 20)
