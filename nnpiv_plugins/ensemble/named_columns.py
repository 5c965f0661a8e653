"""Data frames for a user's estimator that refers to its columns by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone

from nnpiv_core.plugin import (
    Array,
    GameOracles,
    Predictor,
    Problem,
    ResolvedOracle,
    Response,
    Scaler,
    Schema,
    ScikitClassification,
    ScikitRegression,
)
from nnpiv_plugins.common.centering.reduction import fit_scaler

FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
# Rounding to this many digits removes the error of unscaling, so that integers and zeros are exact.
SIGNIFICANT_DIGITS = 14


@dataclass(frozen=True)
class FrameDecoder:
    """The inverse of encoding and scaling: a frame with the original names, units and labels."""

    schema: Schema
    scaler: Scaler

    def decode_rows(self, X: Array) -> Any:
        location, scale = self.scaler.location, self.scaler.scale
        digits = SIGNIFICANT_DIGITS - np.ceil(np.log10(np.abs(location) + scale)).astype(int)
        X, sources, columns = location + scale * X, self.schema.get_source_columns(), {}
        for index, name in enumerate(self.schema.names or ()):
            values = X[:, sources == index]
            if levels := self.schema.levels.get(index):
                codes = values[:, 0].round() if len(levels) == 2 else values.argmax(axis=1)
                columns[name] = np.array(levels)[codes.astype(int)]
            else:
                columns[name] = values[:, 0].round(digits[sources == index][0])
        library: Any = next(filter(find_spec, FRAME_LIBRARIES))
        frame = nw.from_dict(columns, backend=library)
        categories = [frame.columns[index] for index in self.schema.levels]
        return frame.with_columns(
            frame[name].cast(nw.Categorical) for name in categories
        ).to_native()


@dataclass(frozen=True)
class FramePredictor:
    """A predictor that was fitted to a frame. This class is part of the save format."""

    predictor: Predictor
    decoder: FrameDecoder

    def predict(self, X: Array) -> Array:
        return self.predictor.predict(self.decoder.decode_rows(X))


class FrameFallback:
    """A mixin that fits `estimator` to the matrix, or to the decoded frame if it rejects that.

    Names may be in any parameter or inside a callable, so only a fit can detect them.
    """

    def __init__(self, estimator: Any, decoder: FrameDecoder) -> None:
        self.estimator, self.decoder = estimator, decoder

    def bind(self, X: Array, *weights: Any) -> Callable[..., Response]:
        adapter: Any = ScikitRegression if weights else ScikitClassification
        fit_matrix = adapter(_clone_with_errors_raised(self.estimator)).bind(X, *weights)
        fit_frame: Any = None

        def respond(*arguments: Any) -> Response:
            nonlocal fit_frame
            if fit_frame is None:
                try:
                    return fit_matrix(*arguments)
                except AttributeError, LookupError, TypeError, ValueError:
                    fit_frame = adapter(self.estimator).bind(self.decoder.decode_rows(X), *weights)
            predictor, fitted = fit_frame(*arguments)
            return Response(FramePredictor(predictor, self.decoder), fitted)

        return respond


class FrameRegression(FrameFallback, ScikitRegression):
    """`ScikitRegression` for inputs with column names."""


class FrameClassification(FrameFallback, ScikitClassification):
    """`ScikitClassification` for inputs with column names."""


def attach_column_names(oracles: GameOracles, problem: Problem, standardize: bool) -> GameOracles:
    """Give each user's estimator the decoder of its slot's input, if that input has names."""

    def attach_decoder(
        slot: ResolvedOracle, X: Array, weights: Array, schema: Schema
    ) -> ResolvedOracle:
        has_names = all(isinstance(name, str) for name in schema.names or [None])
        if not (slot.user_supplied and has_names):
            return slot
        decoder = FrameDecoder(schema, fit_scaler(X, weights, schema, standardize, prune=False))
        is_regression = isinstance(slot.oracle, ScikitRegression)
        adapter = FrameRegression if is_regression else FrameClassification
        return replace(slot, oracle=adapter(slot.oracle.estimator, decoder))

    game, learners, critics = problem.game, {}, {}
    for name, moment in game.moments.items():
        learners[name] = attach_decoder(
            oracles.learners[name], game.inputs[name], game.weights, problem.inputs[name]
        )
        weights, schema = game.weights * moment.share, problem.instruments[name]
        critics[name] = attach_decoder(oracles.critics[name], moment.instruments, weights, schema)
    return GameOracles(learners, critics)


def _clone_with_errors_raised(estimator: Any) -> Any:
    """A search would otherwise discard the candidates that name a column, with a warning."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else ()
    names = [name for name in params if name.split("__")[-1] == "error_score"]
    return clone(estimator).set_params(**dict.fromkeys(names, "raise")) if names else estimator
