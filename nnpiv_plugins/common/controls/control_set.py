"""A stage's controls: its linear terms, and the features and cells that were added to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import LARGE_SUBSAMPLE, Array, Block, thin_rows
from nnpiv_plugins.common.controls.cells import Cells
from nnpiv_plugins.common.linear.design import MAX_CACHED_CELLS, Design
from nnpiv_plugins.common.linear.effects import FixedEffects
from nnpiv_plugins.common.linear.stage import LinearStage

# A selected series' squared approximation error over its estimation error. On simulated
# confounders it ranges from 0.3 to 1.2.
APPROXIMATION_RATIO = 0.8


class Features(NamedTuple):
    """Functions of the covariates, as a `transform` of any rows and as a `design` on the stage's.

    The two differ for a learned feature, whose values on the stage's rows are out of fold.
    """

    transform: Callable[[Array], Array]
    design: Design

    @classmethod
    def from_transform(
        cls, transform: Callable[[Array], Array], width: int, stage: LinearStage
    ) -> Features:
        return cls(transform, Design(lambda rows: transform(stage.X[rows]), width, stage.weights))


class Restriction(NamedTuple):
    """Masks of the determined leading instruments, and of their inputs and absorbed effects."""

    instruments: Array
    columns: Array
    effects: Array

    @classmethod
    def make_empty(cls, stage: LinearStage) -> Restriction:
        sizes = stage.leading_instruments.shape[1], len(stage.exogenous), stage.absorbed_count
        return cls(*(np.zeros(size, dtype=bool) for size in sizes))


@dataclass(frozen=True)
class ControlSet:
    """The controls in use.

    Attributes:
        linear: The stage with its linear controls alone.
        stage: The stage with all the controls.
        features: The nonlinear controls.
        cells: The crossed categories whose levels are absorbed.
        restriction: What identifies the effect, if the covariates determine an instrument.
        smooth_blocks: The controls in the determining covariates, which are among `features`.
        is_confounded: Whether the nonlinear controls predict the instruments.
        interaction_count: How many features of several columns were added, among those that predict
            the instruments as a group.
    """

    linear: LinearStage
    stage: LinearStage
    features: tuple[Features, ...] = ()
    cells: tuple[Cells, ...] = ()
    restriction: Restriction | None = None
    smooth_blocks: tuple[Block, ...] = ()
    is_confounded: bool = False
    interaction_count: int = 0

    def add_features(self, features: Features) -> ControlSet:
        stage = _add_controls(self.stage, features.design)
        return replace(self, stage=stage, features=(*self.features, features))

    def add_cells(self, cells: Cells) -> ControlSet:
        extended = replace(self, cells=(*self.cells, cells))
        if cells.slope_column is None:  # New effects change the residuals of every control.
            return extended.apply(self.linear)
        slopes = _make_level_slopes(cells, self.linear)
        return replace(extended, stage=_add_controls(self.stage, slopes))

    def apply(self, linear: LinearStage) -> ControlSet:
        """The same controls on a stage that has the same rows, with any weights or units."""
        if linear.controls.width and not self.linear.controls.width:  # They are penalised.
            linear = linear.without_controls()
        stage, designs = linear, [features.design for features in self.features]
        for cells in self.cells:
            if cells.slope_column is None:
                stage = stage.absorb(cells.labels)
            else:
                designs.append(_make_level_slopes(cells, self.linear))
        for design in designs:
            stage = _add_controls(stage, Design(design.columns, design.width, stage.weights))
        return replace(self, linear=linear, stage=stage)

    def transform(self, X: Array) -> Array:
        """Columns that span the linear controls and the features, on any rows X."""
        covariates = X.compress(self.linear.exogenous, axis=1)
        linear = self.linear.covariates.transform(covariates)[:, : self.linear.controls.width]
        return np.hstack([linear, *(features.transform(X) for features in self.features)])

    def regress(self, targets: Array) -> Array:
        """The coefficients of `targets` on the columns of `transform`, from a bounded subsample."""
        stage = self.stage
        rows = thin_rows(len(targets), min(LARGE_SUBSAMPLE, MAX_CACHED_CELLS // stage.X.shape[1]))
        effects = FixedEffects(np.column_stack(stage.effects.factors)[rows], stage.weights[rows])
        columns = Design.from_matrix(self.transform(stage.X[rows]), effects.weights)
        return columns.absorb_effects(effects).regress(targets[rows])

    def estimate_approximation_bias(self, q: Array, structural_residual: Array) -> Array:
        """`c K / n E_n[q v] gamma`: the size of the bias from what K interaction terms miss.

        Here v is the instruments' residual, and gamma is the `structural_residual`'s coefficient
        on their nonlinear fit. A series' estimation error is `K Var(v) / n`, and at the selected K
        its squared approximation error is about c times that. For curves in one column it is
        negligible.
        """
        if self.restriction:
            return np.zeros(q.shape[1])
        stage, instruments = self.stage, self.linear.leading_instruments
        residuals = stage.residualize(instruments)
        fitted = Design.from_matrix(self.linear.residualize(instruments) - residuals, stage.weights)
        direction = residuals @ fitted.regress(structural_residual)
        share = APPROXIMATION_RATIO * self.interaction_count / self.linear.residual_dof
        return np.asarray(share * (stage.weights * direction) @ q / len(q))

    def count_within_dof_limit(self, columns: Design) -> int:
        """The number of leading `columns` that keep the added controls within 1/4 of the dof.

        That holds for the degrees of freedom of the rows, and for those of the clusters.
        """
        clusters, added = self.stage.clusters, self.linear.residual_dof - self.stage.residual_dof
        added -= self.stage.effects.rank - self.linear.effects.rank
        count = min(columns.width, (self.stage.residual_dof + added) // 4 - added)
        if clusters.primary_labels is None or count <= 0:
            return max(count, 0)
        used = clusters.compute_intraclass_correlations(self.stage.controls)
        linear_dof, added_dof = map(np.sum, np.split(used, [self.linear.controls.width]))
        totals = added_dof + np.cumsum(clusters.compute_intraclass_correlations(columns))
        return int(np.sum(totals[:count] <= (clusters.primary_labels.max() - linear_dof) / 4))


def _add_controls(stage: LinearStage, columns: Design) -> LinearStage:
    return stage.with_controls(stage.controls.concatenate(stage.partial_out(columns)).materialize())


def _make_level_slopes(cells: Cells, stage: LinearStage) -> Design:
    """For each level, the slope's column on its rows less their mean, and zero on the others."""
    labels, levels, weights = cells.labels, np.arange(cells.labels.max() + 1), stage.weights
    x = FixedEffects(labels[:, None], np.ones(len(labels))).demean(stage.X[:, cells.slope_column])
    return Design(lambda rows: (labels[rows, None] == levels) * x[rows, None], len(levels), weights)
