import numpy as np

from nnpiv_core import NPIV
from tests.benchmarks.effect_designs import COVARIATES

LINEAR_OPTIONS = {
    "outcome": "y",
    "covariates": COVARIATES,
    "estimator": NPIV([]),
    "random_state": 0,
}


def draw_study(draw, n=600, **options):
    return draw(np.random.default_rng(0), n, 0, **options)
