"""The one method by which controls are chosen.

A forward search adds every function of the covariates that predicts an instrument, a treatment or
the outcome: the double selection of Belloni, Chernozhukov and Hansen. If that erases an instrument,
the covariates determine it, and the search is repeated under the restriction of `restriction.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnpiv_core.plugin import MIN_ROWS, Block, ResolvedOracle, get_varying_mask
from nnpiv_plugins.common.bases.blocks import make_linear_blocks
from nnpiv_plugins.common.bases.terms import TermLibrary
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.network import add_network_units
from nnpiv_plugins.common.controls.restriction import (
    find_restriction,
    has_own_variation,
    is_restriction_rejected,
)
from nnpiv_plugins.common.controls.search import ForwardSearch
from nnpiv_plugins.common.controls.smooth_terms import add_smooth_controls
from nnpiv_plugins.common.linalg import get_nonbinary_mask
from nnpiv_plugins.common.linear.stage import LinearStage

# The search stops earlier, after a round whose terms do not predict the instruments.
MAX_ROUNDS = 3


@dataclass(frozen=True)
class ControlSelector:
    """Chooses controls from the terms of `candidates`, products, cells and a network.

    With no `candidates`, the controls are linear. `absorbs` is whether cells may be absorbed. If
    `is_pilot`, the search has one round and no network, since `debias` corrects the estimate.
    `repeat_index` seeds the network, so that the default controls depend on the data alone.
    """

    candidates: Sequence[ResolvedOracle]
    rng: np.random.Generator
    n_jobs: int | None = 1
    absorbs: bool = True
    is_pilot: bool = False
    repeat_index: int = 0

    def select_controls(self, linear: LinearStage) -> ControlSet:
        if not self.candidates:
            return ControlSet(linear, linear)
        if penalized := make_penalized_blocks(linear):
            linear = linear.without_controls()
        _ = linear.leading_instruments  # Cached here, so that every copy of the stage shares it.
        flexible = self._search(ControlSet(linear, linear), penalized)
        restriction = find_restriction(flexible)
        if restriction is None or has_own_variation(flexible, restriction):
            return flexible
        restricted = self._search(add_smooth_controls(linear, restriction, self.absorbs), penalized)
        return flexible if is_restriction_rejected(restricted, flexible) else restricted

    def _search(self, baseline: ControlSet, penalized: list[Block]) -> ControlSet:
        """Add to `baseline` the supported functions of the covariates that are not restricted."""
        linear = baseline.linear
        mask = linear.exogenous & get_varying_mask(linear.X)
        if baseline.restriction:
            mask &= ~baseline.restriction.columns
        library = TermLibrary(self.candidates, linear, linear.X, mask, mask, self.rng, self.n_jobs)
        search = ForwardSearch(baseline, library, penalized, self.absorbs and not penalized)
        controls, columns = search.run(1 if self.is_pilot else MAX_ROUNDS), library.columns
        is_curved = len(columns) > 1 and get_nonbinary_mask(linear.X[:, columns]).any()
        if self.is_pilot or baseline.restriction or not is_curved:
            return controls
        return add_network_units(controls, columns, self.repeat_index)


def make_penalized_blocks(stage: LinearStage) -> list[Block]:
    """A block for each covariate's linear term, if too few degrees of freedom remain for all."""
    if stage.residual_dof >= min(MIN_ROWS, len(stage.X) // 2):
        return []
    masks = np.eye(len(stage.exogenous), dtype=bool)[stage.exogenous]
    blocks = [*make_linear_blocks(stage.X, stage.weights, mask) for mask in masks]
    return [replace(block, rivals=len(blocks)) for block in blocks]
