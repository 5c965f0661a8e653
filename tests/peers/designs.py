"""The data behind `results.json`."""

from pathlib import Path

import numpy as np
import pandas as pd

RESULTS_PATH = Path(__file__).with_name("results.json")
# Each row is a hypothesis between two neighbours, which allow for a small shift of a set's ends.
HYPOTHESES = np.linspace(-3, 3, 61)
AR_GRID = HYPOTHESES[:, None] + np.outer(1 + HYPOTHESES**2, [-0.03, 0, 0.03])


def draw_firms():
    """An unbalanced panel in which some firms have a single row."""
    rng = np.random.default_rng(0)
    firm, year = rng.integers(250, size=600), rng.integers(12, size=600)
    z, x, u, e = rng.normal(size=(4, 600)) + rng.normal(size=(4, 250))[:, firm]
    d = z + x + u
    y = d + x + u + e * (1 + np.abs(z)) + rng.normal(size=12)[year] * z
    columns = {"z": z, "x": x, "d": d, "y": y, "w": rng.uniform(0.2, 3, 600)}
    return pd.DataFrame(columns | {"firm": firm, "year": year, "state": firm % 15})


def draw_weak_instrument(seed, f_statistic, row_count=50_000):
    """Z, T and Y with homoskedastic errors and a concentration parameter of `f_statistic`."""
    z, u, e = np.random.default_rng(seed).normal(size=(3, row_count))
    d = (f_statistic / row_count) ** 0.5 * z + u
    return z[:, None], d[:, None], d + 0.9 * u + 0.44 * e
