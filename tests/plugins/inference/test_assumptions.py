import numpy as np

from nnpiv_core import AverageDerivative, DoseResponse, debias
from tests.plugins.inference.support import LINEAR_NPIV, SPLINE_NPIV
from tests.support import draw_confounded


def test_summary_gives_the_share_of_rows_at_a_boundary_mass():
    z, u, e = np.random.default_rng(0).normal(size=(3, 1000))
    t = np.maximum(z + u - 1, 0) ** 2
    data = AverageDerivative(0), z, t, t + u + e
    [note] = debias(SPLINE_NPIV, *data, n_folds=2, random_state=0).notes
    assert note.startswith(f"{np.mean(t == 0):.0%} of the rows are at the boundary 0")
    assert all(name in note for name in ("Coefficient", "Contrast", "population"))
    assert not debias(SPLINE_NPIV, *data, population=t > 0, n_folds=2, random_state=0).notes
    assert not debias(LINEAR_NPIV, *data, n_folds=2).notes


def test_summary_of_a_band_states_the_assumed_smoothness():
    band = debias(SPLINE_NPIV, DoseResponse(0, [0, 1]), *draw_confounded(), curvature=2, n_folds=2)
    [note] = band.notes
    assert "curvature=2" in note
    assert "jump" in note
