import numpy as np
import pytest

from nnpiv_core import LATE, Coefficient, Contrast, debias
from tests.plugins.inference.support import LINEAR_NPIV, SPLINE_NPIV, debias_regions


def test_cluster_randomised_trial_has_overlap():
    rng, groups = np.random.default_rng(0), np.arange(1500) // 30
    offer, x, u = (
        rng.permutation(50)[groups] % 2,
        rng.normal(size=50)[groups],
        rng.normal(size=1500),
    )
    taken = 2 * offer + u > 1
    data = np.c_[offer, x], np.c_[taken, x], 2 * taken + x + u
    tsls = debias(LINEAR_NPIV, Coefficient(0), *data, groups=groups)
    late = debias(None, LATE(0), *data, groups=groups, random_state=0)
    assert late.estimate == pytest.approx(tsls.estimate, abs=0.5 * tsls.std_error)


@pytest.mark.parametrize("target", [LATE, Coefficient])
def test_population_with_a_constant_treatment_raises(regions, target):
    with pytest.raises(ValueError, match="effect on the treated, use Contrast"):
        debias_regions(regions, LINEAR_NPIV, target("taken"), population=regions.taken)


@pytest.mark.parametrize("rule", ["never when x is low", "a cutoff", "a noisy cutoff"])
def test_contrast_without_overlap_raises(rule):
    x, z, e = np.random.default_rng(0).normal(size=(3, 2000))
    rules = {"never when x is low": (x > 0) & (z > 0), "a cutoff": x > 0}
    T = np.c_[rules.get(rule, x + 0.3 * z > 0), x]
    with pytest.raises(ValueError, match="no overlap"):
        debias(SPLINE_NPIV, Contrast(0), T, T, T[:, 0] + e)
