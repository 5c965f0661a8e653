import numpy as np
import pytest

from nnpiv_core import (
    AverageDerivative,
    Coefficient,
    Contrast,
    Mean,
    NestedNPIV,
    debias,
    debias_nested,
)
from tests.plugins.inference.support import LINEAR_NPIV, SPLINE_NPIV

z, u, e, x = np.random.default_rng(0).normal(size=(4, 2000))
t = z + u


@pytest.mark.parametrize("is_in_z", [False, True])
def test_population_outside_the_inputs_gets_its_own_effect(is_in_z):
    Z, Y = np.c_[z, x > 0] if is_in_z else z, t * np.where(x > 0, 3, 1) + u + e
    result = debias(
        SPLINE_NPIV, AverageDerivative(0), Z, t, Y, population=x > 0, n_folds=2, random_state=0
    )
    assert result.estimate == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("population", [t > 0, z > 0], ids=["treated", "offered"])
def test_population_defined_by_the_treatment_or_an_arm_uses_all_rows(population):
    data = z > 0, t > 0, (t > 0) + u + e
    result = debias(LINEAR_NPIV, Contrast(0), *data, population=population, n_folds=2)
    assert result.estimate == pytest.approx(debias(LINEAR_NPIV, Coefficient(0), *data).estimate)


@pytest.mark.parametrize(
    ("target", "population"),
    [(Coefficient(0), t > 0), (Coefficient(0), abs(t) < 1), (AverageDerivative(0), t + e > 0)],
)
def test_population_that_depends_on_the_treatment_raises(target, population):
    with pytest.raises(ValueError, match="population depends on the treatment"):
        debias(LINEAR_NPIV, target, z, t, t + u + e, population=population)


def test_nested_population_outside_the_inputs_raises():
    with pytest.raises(ValueError, match="not a function of B"):
        debias_nested(NestedNPIV([]), Mean(), t, t, z, z, t + u, population=x > 0)
