import numpy as np
import pytest

from nnpiv_core import (
    NPIV,
    Coefficient,
    DataWarning,
    Mean,
    NestedNPIV,
    debias,
    debias_nested,
    moment_test,
)
from nnpiv_core.data.problem import one_stage_problem
from nnpiv_plugins.common.copied_rows import report_copied_rows
from nnpiv_plugins.common.cross_fitting import CrossFitting
from nnpiv_plugins.common.sample import Sample
from tests.support import draw_confounded

ORIGINALS = np.random.default_rng(0).integers(200, size=300)
Z, T, Y = (array[ORIGINALS] for array in draw_confounded(200))
MESSAGE = f"{300 - len(set(ORIGINALS))} of the 300 rows are copies.*groups"


@pytest.mark.parametrize("outcome", [Y, Y > 0], ids=["continuous", "binary"])
def test_copies_share_a_fold(outcome):
    sample = Sample.from_arguments(False, Z, T, outcome)
    [folds] = CrossFitting(2, 2, None, False).fit_folds(
        [NPIV([])], sample, sample.predict_unknowns, np.random.default_rng(0)
    )
    for fold in folds:
        assert set(ORIGINALS[fold.held_out]).isdisjoint(ORIGINALS[~fold.held_out])
    assert sum(fold.held_out.sum() for fold in folds) == 2 * 300


def test_moment_test_warns_of_copies():
    with pytest.warns(DataWarning, match=MESSAGE):
        moment_test(NPIV([]), Z, T, Y, n_folds=2)


@pytest.mark.parametrize("design", ["binary", "rounded", "determined outcome"])
def test_equal_rows_of_discrete_data_are_not_copies(design):
    rng = np.random.default_rng(0)
    z, u, age = rng.integers([[2], [2], [2 if design == "binary" else 50]], size=(3, 3000))
    outcomes = {
        "binary": rng.random(3000) < 0.4,
        "rounded": np.round(100 * age + rng.normal(size=3000)),
        "determined outcome": age > 30,
    }
    assert not report_copied_rows(
        one_stage_problem(np.c_[z, age], np.c_[z | u, age], outcomes[design])
    )


def test_debias_warns_of_copies_and_counts_every_row():
    with pytest.warns(DataWarning, match=MESSAGE):
        result = debias(NPIV([]), Coefficient(0), Z, T, Y)
    instruments, inputs = np.c_[Z, np.ones(300)], np.c_[T, np.ones(300)]
    assert result.estimate == pytest.approx(
        np.linalg.solve(instruments.T @ inputs, instruments.T @ Y)[0]
    )
    assert "are copies" in str(result)
    assert debias(NPIV([]), Coefficient(0), Z, T, Y, groups=ORIGINALS).std_error > result.std_error
    with pytest.warns(DataWarning, match=MESSAGE):
        debias_nested(NestedNPIV([]), Mean(), T, T, Z, Z, Y, n_folds=2)
