"""The data of one call of `debias` as a game, and a pilot estimate on it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import joblib
import numpy as np

from nnpiv_core.plugin import LABEL_ROLES, Array, Game, Table
from nnpiv_plugins.common.centering.reduction import scale_columns
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.sample import Sample
from nnpiv_plugins.inference.estimands import Estimand
from nnpiv_plugins.inference.fingerprints import Fingerprint
from nnpiv_plugins.inference.functionals import TargetFunctional


class InferenceData:
    """A sample as a game on standardized columns. Targets are functionals of its last unknown.

    If `stratified`, a target's effect may vary by absorbed level, as it always may by category.
    """

    def __init__(self, sample: Sample, stratified: bool = False) -> None:
        self.sample, self.stratified = sample, stratified
        self.game, self._scalers = scale_columns(sample.problem, standardize=True, prune=False)
        self.last_unknown = list(self.game.inputs)[-1]
        self.table = sample.get_inputs(self.last_unknown)
        self.schema = sample.problem.inputs[self.last_unknown]

    @cached_property
    def clusters(self) -> Clusters:
        return Clusters.from_game(self.game)

    @cached_property
    def stages(self) -> dict[str, LinearStage]:
        return {name: LinearStage(self.game.stage(name)) for name in self.game.inputs}

    @property
    def non_singleton_mask(self) -> Array:
        """A mask that excludes each absorbed level's only row, in a one-stage problem."""
        mask = np.full(len(self.game), len(self.stages) > 1)
        mask[self.stages["g"].effects.without_singletons[0]] = True
        return mask

    def hash_columns(self) -> Fingerprint:
        """The fingerprint of the row mask, the clusters and each argument's first 100 columns."""
        layout = joblib.hash([self.sample.problem.rows, self.sample.problem.game.clusters])
        matrices = [
            table.values[:, :100]
            for name, table in self.sample.arguments.items()
            if name not in LABEL_ROLES and isinstance(table, Table)
        ]
        return Fingerprint.from_matrices(layout, matrices)

    def select_rows(self, rows: Array) -> InferenceData:
        """The one-stage data on the rows in a mask."""
        arguments, compact = self.sample.get_fit_arguments(rows), bool(self.schema.coded)
        return InferenceData(Sample.from_arguments(False, **arguments, compact=compact))

    def count_strata(self, unknown: str) -> int:
        absorbed = self.game.moments[unknown].absorbed
        if self.stratified and absorbed is not None:
            return absorbed.shape[1]
        return len(self.sample.problem.inputs[unknown].coded)

    def encode_inputs(self, table: Table) -> Array:
        return self._scalers[self.last_unknown].transform(self.schema.encode(table))

    def get_intervened_mask(
        self, estimands: Sequence[Estimand], unknown: str | None = None
    ) -> Array:
        """A mask of an unknown's encoded inputs that some estimand changes."""
        intervened = np.any([estimand.intervened for estimand in estimands], axis=0)
        if unknown in (None, self.last_unknown):
            return np.asarray(intervened[self.schema.get_source_columns()])
        return self._match_columns(self.table.values.T[intervened], unknown)

    def get_conditioning_mask(self, estimands: Sequence[Estimand], unknown: str) -> Array:
        """A mask of an unknown's encoded inputs in the condition that `estimands` share."""
        condition = estimands[0].condition
        return self._match_columns([] if condition is None else [condition], unknown)

    def _match_columns(self, columns: Iterable[Array], unknown: str) -> Array:
        """A mask of an unknown's encoded inputs whose source column equals one of `columns`."""
        X = self.sample.get_inputs(unknown).values
        matches = np.zeros(X.shape[1], dtype=bool)
        for column in columns:
            matches |= (column[:, None] == X).all(axis=0)
        return matches[self.sample.problem.inputs[unknown].get_source_columns()]

    def make_functional(self, estimands: Sequence[Estimand]) -> TargetFunctional:
        return TargetFunctional(estimands, self.table, self.encode_inputs, self.game.weights)


class Pilot(NamedTuple):
    """An initial estimate: each unknown by split and row, and its m by split, row and target."""

    values: dict[str, Array]
    plug_ins: Array

    @classmethod
    def make_zero(cls, game: Game, target_count: int) -> Pilot:
        values = {name: np.zeros((1, len(game))) for name in game.inputs}
        return cls(values, np.zeros((1, len(game), target_count)))

    def select_targets(self, indices: Sequence[int]) -> Pilot:
        return Pilot(self.values, self.plug_ins[:, :, indices])

    def average_over_splits(self) -> dict[str, Array]:
        return {name: values.mean(axis=0) for name, values in self.values.items()}
