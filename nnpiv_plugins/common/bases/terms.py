"""The nonlinear terms that a set of backends proposes for some columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnpiv_core.plugin import (
    LARGE_SUBSAMPLE,
    Array,
    BasisOracle,
    Block,
    BoundBasis,
    ResolvedOracle,
    draw_seed,
    get_varying_mask,
    thin_rows,
)
from nnpiv_plugins.common.bases.blocks import (
    Learned,
    compute_features,
    count_features,
    get_block_indices,
)
from nnpiv_plugins.common.bases.regression import scale_to_unit_rms
from nnpiv_plugins.common.half_samples import HalfFits, HalfSampleRegression
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.parallel.threads import limit_blas_threads
from nnpiv_plugins.common.screening import ColumnScreen

# Each screening target requires one search per backend.
MAX_SCREENING_TARGETS = 12
# With more than `MAX_COLUMNS` columns, the bases receive only the significant ones, padded in rank
# order to `MIN_COLUMNS`.
MIN_COLUMNS, MAX_COLUMNS = 24, 150


@dataclass(frozen=True)
class Terms:
    """Blocks of features, with the half-sample fits of each learned block, or else None."""

    blocks: list[Block]
    half_fits: list[HalfFits | None]
    weights: Array

    @property
    def univariate_mask(self) -> Array:
        """A mask of the blocks that depend on one column."""
        return np.array([len(block.columns) == 1 for block in self.blocks], dtype=bool)

    def make_design(self, X: Array) -> Design:
        """The features of X, whose rows match the training rows. Learned ones are out of fold."""
        predictions = [
            None if fits is None else fits.predict_out_of_fold(X[:, block.columns])[:, None]
            for block, fits in zip(self.blocks, self.half_fits, strict=True)
        ]

        def compute_columns(rows: slice) -> Array:
            if not any(self.half_fits):
                return compute_features(self.blocks, X[rows])
            pairs = zip(self.blocks, predictions, strict=True)
            return np.hstack(
                [
                    block.transform(X[rows]) if values is None else values[rows]
                    for block, values in pairs
                ]
            )

        return Design(compute_columns, count_features(self.blocks), self.weights)

    def prepend(self, blocks: list[Block]) -> Terms:
        return Terms(blocks + self.blocks, [None] * len(blocks) + self.half_fits, self.weights)

    def select(self, block_mask: Sequence[bool] | Array) -> Terms:
        indices = np.flatnonzero(block_mask)
        return Terms(
            [self.blocks[j] for j in indices], [self.half_fits[j] for j in indices], self.weights
        )

    def select_blocks(self, indices: Array) -> tuple[Terms, Array]:
        """The blocks with a feature at the ascending `indices`, and those features' new indices."""
        feature_mask = np.isin(np.arange(count_features(self.blocks)), indices)
        block_mask = self.sum_by_block(feature_mask) > 0
        return self.select(block_mask), np.flatnonzero(feature_mask[self.expand_mask(block_mask)])

    def select_features(self, X: Array, indices: Array) -> Design:
        """The features at the ascending `indices`. Unused blocks are not evaluated."""
        terms, indices = self.select_blocks(indices)
        return terms.make_design(X).take(indices)

    def expand_mask(self, block_mask: Sequence[bool] | Array) -> Array:
        """Convert a mask of blocks to a mask of features."""
        return np.repeat(np.array(block_mask, dtype=bool), [block.size for block in self.blocks])

    def sum_by_block(self, values: Array) -> Array:
        """Sum `values`, one per feature, within each block."""
        return np.array([values[indices].sum() for indices in get_block_indices(self.blocks)])


class TermLibrary:
    """Backends bound to the columns of X in `input_mask`. Each term uses one in `column_mask`.

    A `BasisOracle` proposes its blocks. Any other oracle proposes its fit to each target.
    """

    def __init__(
        self,
        candidates: Sequence[ResolvedOracle],
        stage: LinearStage,
        X: Array,
        input_mask: Array,
        column_mask: Array,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        self.weights, self.rng, self.X = stage.weights, rng, X
        self.columns = np.flatnonzero(input_mask)
        self.column_mask = column_mask & input_mask & get_varying_mask(X)
        self.rows = thin_rows(len(X), LARGE_SUBSAMPLE)
        self.oracles, self.learners = [], []
        for candidate in candidates if self.column_mask.any() else ():
            if isinstance(candidate.oracle, BasisOracle):
                self.oracles.append(candidate.oracle)
            else:
                inputs = X[:, self.columns]
                self.learners.append(
                    HalfSampleRegression.from_stage(candidate, stage, inputs, rng, n_jobs)
                )
        self.bases = None if len(self.columns) > MAX_COLUMNS else self._bind_bases(self.columns)

    def propose_terms(self, screening_targets: Array) -> Terms:
        """Propose terms that predict the columns of `screening_targets`."""
        screening_targets = scale_to_unit_rms(
            screening_targets[:, :MAX_SCREENING_TARGETS], self.weights
        )
        columns = self.columns
        if (bases := self.bases) is None:
            bases = self._bind_bases(columns := self._screen_columns(screening_targets))
        blocks = [
            block.reading(columns)
            for basis in bases
            for block in basis(screening_targets[self.rows], draw_seed(self.rng))
        ]
        if self.bases is None:
            candidate_count = int(self.column_mask.sum())
            blocks = [replace(block, rivals=max(block.rivals, candidate_count)) for block in blocks]
        half_fits: list[HalfFits | None] = [None] * len(blocks)
        for learner in self.learners:
            for screening_target in screening_targets.T:
                with limit_blas_threads(learner.n_jobs):
                    half_fits.append(fits := learner.fit(screening_target))
                feature = Learned(fits.average_predictors().merge_terms())
                blocks.append(Block(learner.slot.source, tuple(self.columns.tolist()), feature, 1))
        return Terms(blocks, half_fits, self.weights)

    def _screen_columns(self, targets: Array) -> Array:
        """The columns whose curves or products best predict a target (Fan and Lv's screening)."""
        screen = ColumnScreen(self.X[:, self.columns], self.weights)
        ratios = screen.score_columns(targets, self.column_mask[self.columns])
        ranked = self.columns[np.argsort(-ratios.round(3), kind="stable")]
        count = np.clip(np.sum(ratios > 1), MIN_COLUMNS, MAX_COLUMNS)
        return np.union1d(ranked[:count], ranked[self.column_mask[ranked]][: MIN_COLUMNS // 4])

    def _bind_bases(self, columns: Array) -> list[BoundBasis]:
        if not self.oracles:
            return []
        sample = self.X[self.rows][:, columns], self.weights[self.rows], self.column_mask[columns]
        return [oracle.bind_basis(*sample) for oracle in self.oracles]
