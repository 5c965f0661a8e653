"""Regressions whose value on each row comes from a fit to the other half of the rows."""

from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

from nnpiv_core.plugin import (
    Array,
    Predictor,
    ResolvedOracle,
    Response,
    ValidatedRegression,
    WeightedSum,
    renumber_labels,
    validate_fitted_values,
)
from nnpiv_plugins.common.folds import deal_folds
from nnpiv_plugins.common.linear.stage import LinearStage

# More rows barely improve a response's shape. Its coefficient is still fitted on all rows.
MAX_TRAINING_ROWS = 150_000


@dataclass(frozen=True)
class HalfFits:
    """A predictor fitted to each half of the rows."""

    slot: ResolvedOracle
    halves: list[Array]
    predictors: list[Predictor]

    def predict_out_of_fold(self, X: Array) -> Array:
        """Each row's value under the other half's fit. X must have the training rows' order."""
        values = np.empty(len(X))
        for rows, predictor in zip(self.halves, self.predictors[::-1], strict=True):
            values[rows] = validate_fitted_values(self.slot, predictor.predict(X[rows]), len(rows))
        return values

    def average_predictors(self) -> WeightedSum:
        return WeightedSum.from_terms((0.5, predictor) for predictor in self.predictors)


class HalfSampleRegression:
    """Least squares whose value on each row comes from a fit to the other half of the rows.

    Its predictor is the mean of the two fits. A cluster, by the first column of `clusters`, stays
    in one half.
    """

    def __init__(
        self,
        slot: ResolvedOracle,
        X: Array,
        weights: Array,
        rng: np.random.Generator,
        n_jobs: int | None = 1,
        clusters: Array | None = None,
    ) -> None:
        ranks = rng.permutation(len(X))
        folds = (ranks >= len(X) // 2).astype(int)
        if clusters is not None and np.ptp(clusters[:, 0]):
            folds = deal_folds(renumber_labels(clusters[:, 0]), 2, rng)
        self.slot, self.X, self.n_jobs = slot, X, n_jobs
        self.halves = [np.flatnonzero(folds == fold) for fold in range(2)]
        self.training = [
            np.sort(rows[np.argsort(ranks[rows])[:MAX_TRAINING_ROWS]]) for rows in self.halves
        ]
        self.regressions = [
            ValidatedRegression(slot, X[rows], weights[rows], child_rng)
            for rows, child_rng in zip(self.training, rng.spawn(2), strict=True)
        ]

    @classmethod
    def from_stage(
        cls,
        slot: ResolvedOracle,
        stage: LinearStage,
        X: Array,
        rng: np.random.Generator,
        n_jobs: int | None = 1,
    ) -> HalfSampleRegression:
        return cls(slot, X, get_oracle_weights(slot, stage), rng, n_jobs, stage.game.clusters)

    def __call__(self, target: Array) -> Response:
        fits = self.fit(target)
        return Response(fits.average_predictors(), fits.predict_out_of_fold(self.X))

    def respond_clipped(self, target: Array) -> Response:
        """Clip to the target's range, so that extrapolation to an outlier cannot dominate."""
        predictor, fitted = self(target)
        return Response(predictor, fitted.clip(target.min(), target.max()))

    def fit(self, target: Array) -> HalfFits:
        pairs = zip(self.regressions, self.training, strict=True)
        calls = (delayed(regress)(target[rows]) for regress, rows in pairs)
        responses = Parallel(self.n_jobs, prefer="threads", require="sharedmem")(calls)
        return HalfFits(self.slot, self.halves, [response.predictor for response in responses])


def get_oracle_weights(slot: ResolvedOracle, stage: LinearStage) -> Array:
    """The stage's weights, without their precision factors if the oracle takes no weights."""
    return stage.weights if slot.takes_weights() else stage.game.weights
