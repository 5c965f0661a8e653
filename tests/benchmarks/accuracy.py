"""Errors against a known truth: `python -m tests.benchmarks.accuracy [SECTION ...]`.

The section `further` also needs `pip install pynpiv`.
"""

import contextlib
import io
import warnings
from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from nnpiv_core import (
    NPIV,
    Ensemble2IV,
    Ensemble2IVL2,
    EnsembleIV,
    EnsembleIVL2,
    EnsembleIVStar,
    NestedNPIV,
    list_backends,
    simulate,
)
from tests.benchmarks import designs, further_designs, harness


class TwoStageLeastSquares:
    """One-stage or nested."""

    def __init__(self, random_state=None):
        pass

    def fit(self, *data):
        *blocks, target = (np.c_[np.ones(len(X)), X] if X.ndim > 1 else X for X in data)
        stages = [blocks] if len(blocks) == 2 else [(blocks[3], blocks[0]), (blocks[2], blocks[1])]
        for Z, X in stages:
            self.slopes = np.linalg.lstsq(Z @ np.linalg.lstsq(Z, X)[0], target)[0]
            target = X @ self.slopes
        return self

    def predict(self, X):
        return self.slopes[0] + X @ self.slopes[1:]


class Regression:
    """Gradient boosting that ignores the instruments."""

    def __init__(self, random_state):
        self.model = HistGradientBoostingRegressor(max_depth=3, random_state=random_state)

    def fit(self, Z, T, Y):
        self.predict = self.model.fit(T, Y).predict
        return self


class PynpivSieve:
    """pynpiv at its defaults, on one treatment and one instrument. `predict` runs the fit."""

    def __init__(self, random_state):
        pass

    def fit(self, Z, T, Y):
        self.data = Y, T, Z
        return self

    def predict(self, X):
        from npiv import npiv

        _, T, Z = self.data
        if max(T.shape[1], Z.shape[1]) > 1:
            return np.full(len(X), np.nan)  # With more columns it fails, or takes minutes.
        clipped = X.clip(T.min(), T.max())  # It gives NaN beyond the range of T.
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            fit = npiv(*self.data, X_eval=clipped, progress=False, ucb_h=False, ucb_deriv=False)
        return np.ravel(fit["h"])


def index_by_name(*classes):
    return {cls.__name__: cls for cls in classes}


def run_one_stage():
    estimators = index_by_name(NPIV, EnsembleIVL2, EnsembleIV, EnsembleIVStar)
    harness.compare_errors({"2SLS": TwoStageLeastSquares} | estimators, designs.ONE_STAGE, 5)


def run_nested():
    estimators = index_by_name(NestedNPIV, Ensemble2IVL2, Ensemble2IV)
    harness.compare_errors({"2SLS": TwoStageLeastSquares} | estimators, designs.NESTED, 50)


def run_backends():
    factories = {name: partial(EnsembleIVL2, backend=name) for name in list_backends()}
    harness.compare_errors(index_by_name(Regression) | factories, designs.ONE_STAGE, 5)


def run_further():
    factories = {"2SLS": TwoStageLeastSquares, "pynpiv": PynpivSieve} | index_by_name(
        NPIV, EnsembleIVL2
    )
    for cases in (further_designs.DEVELOPMENT, further_designs.HELD_OUT):
        harness.compare_errors(factories, cases, 5)


def run_more_rows():
    cases = {f"{n:,} rows": partial(simulate.single, "abs", n) for n in (2000, 20_000, 200_000)}
    harness.compare_errors(index_by_name(NPIV, EnsembleIVL2), cases, 5)


def run_real_data():
    harness.compare_on_real_data(index_by_name(NPIV, EnsembleIVL2, EnsembleIV))


if __name__ == "__main__":
    harness.run_sections(
        __doc__, run_one_stage, run_nested, run_backends, run_further, run_more_rows, run_real_data
    )
