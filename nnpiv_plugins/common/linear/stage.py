"""A one-stage game with its absorbed effects and linear controls partialled out."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from nnpiv_core.plugin import TINY, Array, Game, is_nested_in
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.column_roles import (
    MAX_MODELED_COLUMNS,
    center_columns,
    get_exogenous_mask,
    split_columns,
)
from nnpiv_plugins.common.linear.controls import LinearControls
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects
from nnpiv_plugins.common.linear.smoothers import CategorySmoother, Smoother


class LinearStage:
    """A one-stage game, given its absorbed effects and the linear terms of its covariates.

    Attributes:
        exogenous: A mask of the inputs that are covariates. The others are treatments.
        excluded: A mask of the instruments that are not covariates.
        self_instrumented: A mask of the exogenous inputs that are treated as endogenous.
        weights: The game's row weights, times any factors given to `reweight`.
    """

    def __init__(self, game: Game) -> None:
        (self.X,), (self.moment,) = game.inputs.values(), game.moments.values()
        self.game, self.Z, self.weights = game, self.moment.instruments, game.weights
        self.exogenous, self.excluded, covariates = split_columns(
            self.X, self.Z, self.weights, self.moment.categories
        )
        self.self_instrumented = np.zeros_like(self.exogenous)
        self.clusters = Clusters.from_game(game)
        if self.moment.absorbed is None:
            vars(self)["covariates"] = LinearControls.from_design(covariates, self.effects)

    def treat_as_endogenous(self, columns: Array) -> LinearStage:
        """A copy in which the covariates in the mask `columns` are self-instrumented treatments."""
        if not (selected := columns & self.exogenous).any():
            return self
        exogenous = self.exogenous & ~selected
        excluded = ~get_exogenous_mask(self.Z, self.X[:, exogenous], self.weights)
        masks = {"exogenous": exogenous, "excluded": excluded, "self_instrumented": selected}
        return self._replace(("effects",), **masks)

    def with_controls(self, controls: Design) -> LinearStage:
        """A copy with other `controls`, which must be demeaned by the effects."""
        unaffected = "effects", "covariates", "treatments_within", "instruments_within"
        return self._replace(
            (*unaffected, "jackknife_units", "leading_instruments"), controls=controls
        )

    def without_controls(self) -> LinearStage:
        return self.with_controls(self.controls.take(np.arange(0)))

    def absorb(self, labels: Array) -> LinearStage:
        """A copy with an effect for each of `labels` too, and with its linear controls alone."""
        absorbed = () if self.moment.absorbed is None else (self.moment.absorbed,)
        moment = replace(self.moment, absorbed=np.column_stack([*absorbed, labels]))
        return self._replace(("jackknife_units", "leading_instruments"), moment=moment)

    def with_target(self, target: Array) -> LinearStage:
        stage = copy.copy(self)
        for name in ("target", "ols_residual"):
            vars(stage).pop(name, None)
        stage.moment = replace(self.moment, target=target)
        return stage

    def reweight(self, factors: Array) -> LinearStage:
        return self._replace(("jackknife_units",), weights=self.weights * factors)

    def _replace(self, retained_names: tuple[str, ...], **changes: Any) -> LinearStage:
        """A copy with `changes` applied and its cache cleared, except for `retained_names`."""
        stage = copy.copy(self)
        for name, member in vars(LinearStage).items():
            if isinstance(member, cached_property) and name not in retained_names:
                vars(stage).pop(name, None)
        vars(stage).update(changes)
        return stage

    @cached_property
    def effects(self) -> FixedEffects:
        return FixedEffects(self.moment.absorbed, self.weights)

    @cached_property
    def covariates(self) -> LinearControls:
        within = center_columns(self.X, self.weights, self.exogenous).absorb_effects(self.effects)
        return LinearControls.from_design(within, self.effects)

    @cached_property
    def controls(self) -> Design:
        return self.covariates.design

    def partial_out(self, columns: Design) -> Design:
        return columns.absorb_effects(self.effects).partial_out(self.controls)

    @cached_property
    def treatments(self) -> Design:
        return self.treatments_within.partial_out(self.controls)

    @cached_property
    def treatments_within(self) -> Design:
        """The treatments, demeaned by the effects but not residualized on the controls."""
        return center_columns(self.X, self.weights, ~self.exogenous).absorb_effects(self.effects)

    def residualize(self, vector: Array) -> Array:
        """The residuals on the effects and controls, of a vector or of a matrix's columns."""
        return self.controls.residualize(self.effects.demean(vector))

    def compute_nonzero_residuals(self, columns: Array) -> Array:
        """The residuals of those `columns` that the effects and controls do not span."""
        residuals = self.partial_out(Design.from_matrix(columns, self.weights))
        return residuals.to_dense()[:, ~residuals.get_collinear_mask()]

    def sum_squared_residuals(self, columns: Array) -> Array:
        return np.asarray(self.weights @ self.residualize(columns) ** 2)

    @cached_property
    def target(self) -> Array:
        return self.residualize(self.moment.target)

    @cached_property
    def ols_residual(self) -> Array:
        """The target's least-squares residual on the treatments."""
        return self.treatments.residualize(self.target)

    def compute_variance(self, residual: Array) -> float:
        """`sum w e^2 / (n - L)`, for L controls and effects."""
        return float(self.weights @ residual**2 / max(self.residual_dof, 1)) + TINY

    @cached_property
    def instruments(self) -> Design:
        return self.instruments_within.partial_out(self.controls)

    @cached_property
    def instruments_within(self) -> Design:
        return center_columns(self.Z, self.weights, self.excluded).absorb_effects(self.effects)

    @cached_property
    def projection(self) -> Smoother | CategorySmoother:
        return self.make_projection(self.instruments)

    @cached_property
    def fitted(self) -> Array:
        """`P D`: the first stages of 2SLS."""
        return self.projection.fit(self.treatments.to_dense())

    @cached_property
    def leading_instruments(self) -> Array:
        """The instruments or, if they are many, their combinations in the leading first stages.

        They are demeaned by the effects, and a copy with other controls keeps them.
        """
        within = self.instruments_within
        if self.moment.categories is not None:
            return self.fitted[:, :MAX_MODELED_COLUMNS]
        if within.width <= MAX_MODELED_COLUMNS:
            return within.to_dense()[:, ~self.instruments.get_collinear_mask()]
        return within @ self.instruments.regress(self.treatments)[:, :MAX_MODELED_COLUMNS]

    @property
    def outcomes(self) -> Array:
        """The residuals of the leading treatments and of the target."""
        return np.column_stack([self.treatments.to_dense()[:, :MAX_MODELED_COLUMNS], self.target])

    @property
    def absorbed_count(self) -> int:
        return 0 if self.moment.absorbed is None else int(self.moment.absorbed.shape[1])

    def make_projection(self, instruments: Design) -> Smoother | CategorySmoother:
        """The projection on the categories and on `instruments`, residualized on the controls."""
        dense = Smoother(instruments.orthonormalize())
        if (categories := self.moment.categories) is None:
            return dense
        absorbed = self.effects.factors
        effects = FixedEffects(np.column_stack([*absorbed, categories]), self.weights)
        dense_terms = self.controls.concatenate(instruments).absorb_effects(effects)
        dof = effects.rank + dense_terms.whitener.shape[1] - self.count_controls([])
        return CategorySmoother(dense, effects, dense_terms, effects.factors[len(absorbed) :], dof)

    def count_controls(self, clusterings: list[Array]) -> int:
        """The rank of the controls and effects, excluding effects nested in `clusterings`."""
        return self.controls.whitener.shape[1] + self.effects.count_non_nested_effects(clusterings)

    @cached_property
    def residual_dof(self) -> int:
        return len(self.X) - self.count_controls([])

    @cached_property
    def jackknife_units(self) -> Clusters:
        """The clusters; or the rows, if most instruments vary within a single cluster only.

        Leaving out a cluster would remove all the variation of an instrument that is nested in it.
        """
        if (labels := self.clusters.primary_labels) is None:
            return self.clusters
        is_nested = [np.ptp(labels[z != np.median(z)]) == 0 for z in self.Z[:, self.excluded].T]
        for levels in () if self.moment.categories is None else self.moment.categories.T:
            is_nested += [is_nested_in(levels, labels)] * len(np.unique(levels))
        return Clusters(None, len(labels)) if 2 * sum(is_nested) > len(is_nested) else self.clusters
