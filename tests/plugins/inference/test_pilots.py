import numpy as np
import pandas as pd
import pytest

from nnpiv_core import NPIV, AverageDerivative, Coefficient, DoseResponse, Mean, debias, moment_test
from tests.plugins.inference.support import LINEAR_NPIV, contains_truth
from tests.support import draw_confounded


@pytest.mark.parametrize("unit_count", [25, 100])
def test_std_error_is_invariant_to_the_scale_of_unit_effects(unit_count):
    rng, unit = np.random.default_rng(0), np.arange(600) % unit_count
    (z, u, e), effects = rng.normal(size=(3, 600)), rng.normal(size=unit_count)[unit]
    Z, T = (pd.DataFrame({"first": x, "unit": unit.astype(str)}) for x in (z, z + u))
    small, large = (
        debias(
            None,
            AverageDerivative(0),
            Z,
            T,
            z + 2 * u + e + size * effects,
            groups=unit,
            random_state=0,
        )
        for size in (2, 100)
    )
    absorbed = debias(
        LINEAR_NPIV, Coefficient(0), z, z + u, z + 2 * u + e, groups=unit, absorb=unit
    )
    assert large.std_error == pytest.approx(small.std_error, rel=0.02)
    assert large.std_error == pytest.approx(absorbed.std_error, rel=0.1)


def test_band_with_absorbed_effects_contains_the_curve():
    rng, unit = np.random.default_rng(0), np.arange(4000) // 4
    (z, u), effects = rng.normal(size=(2, 4000)), rng.normal(size=1000)[unit]
    D, doses = z + effects + 0.5 * u, np.linspace(-2, 2, 5)
    Y = np.abs(D) + 5 * (effects - effects.mean()) + u
    labels = {"groups": unit, "absorb": unit}
    band = debias(None, DoseResponse(0, doses), z + effects, D, Y, **labels, random_state=0)
    differences = band - band[2]
    assert contains_truth(differences, np.abs(doses), simultaneous=True)
    assert differences.conf_int()[0][0] > 1


@pytest.mark.parametrize("function", [debias, moment_test])
def test_overridden_fit_is_called_with_plain_arrays(function):
    shapes = []

    class WinsorizedNPIV(NPIV):
        def fit(self, Z, T, Y):
            shapes.append(T.shape)
            return super().fit(Z, T, Y.clip(-3, 3))

    function(
        WinsorizedNPIV([]),
        *[Mean()] * (function is debias),
        *draw_confounded(),
        groups=np.arange(200) // 2,
    )
    assert shapes == [(160, 2)] * 5
