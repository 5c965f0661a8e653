"""The forward search for terms and cells that predict the instruments or the reduced forms."""

from dataclasses import replace

import numpy as np

from nnpiv_core.plugin import Array, Block
from nnpiv_plugins.common.bases.blocks import compute_features
from nnpiv_plugins.common.bases.evidence import make_groups
from nnpiv_plugins.common.bases.products import ProductSearch
from nnpiv_plugins.common.bases.regression import BayesianRidge
from nnpiv_plugins.common.bases.terms import TermLibrary, Terms
from nnpiv_plugins.common.controls.cells import CellSearch
from nnpiv_plugins.common.controls.control_set import ControlSet, Features, Restriction
from nnpiv_plugins.common.controls.restriction import get_erased_mask
from nnpiv_plugins.common.controls.smooth_terms import make_mixed_products
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import get_critical_value

# The prior signal-to-noise ratio above which a feature is a control. It is lower than is optimal
# for prediction: an omitted control causes bias, and a redundant one costs one degree of freedom.
MIN_SIGNAL_TO_NOISE = 0.3


class ForwardSearch:
    """Adds to `baseline` the `library`'s terms, the `penalized` ones, products, and perhaps cells.

    Under a restriction, the library's terms could reproduce a determined instrument, so they are
    selected on the reduced forms given it. A step that would erase the instrument is discarded.
    """

    def __init__(
        self, baseline: ControlSet, library: TermLibrary, penalized: list[Block], absorbs: bool
    ) -> None:
        self.baseline, self.library, self.penalized = baseline, library, penalized
        linear, stage = baseline.linear, baseline.stage
        restricted = baseline.restriction or Restriction.make_empty(linear)
        X = linear.X[:, library.columns]
        self.products = ProductSearch(X, linear.weights, linear.clusters) if X.size else None
        self.cells = CellSearch(linear, restricted.columns, restricted.effects) if absorbs else None
        self.mixed_products = make_mixed_products(restricted.columns, library.columns)

        free = linear.leading_instruments[:, ~restricted.instruments]
        self.determined = stage.residualize(linear.leading_instruments[:, restricted.instruments])
        given = Design.from_matrix(self.determined, linear.weights)
        self.term_targets = np.hstack([free, given.residualize(stage.residualize(linear.outcomes))])
        self.all_targets = np.hstack([self.determined, self.term_targets])
        self.cell_targets = self.all_targets if baseline.restriction else free

    def run(self, max_rounds: int) -> ControlSet:
        """Repeat the steps until a round's additions do not predict the instruments."""
        controls = baseline = self.baseline
        for _ in range(max_rounds):
            previous = controls.stage
            for step in (self._add_mixed_products, self._add_terms, self._add_cells):
                extended = step(controls)
                if not (baseline.restriction and self._erases_instrument(extended)):
                    controls = extended
            if not predicts_instruments(previous, controls.stage):
                break
        if predicts_instruments(baseline.stage, controls.stage):
            return replace(controls, is_confounded=True)
        return controls

    def _erases_instrument(self, controls: ControlSet) -> bool:
        return bool(get_erased_mask(self.baseline.stage, controls.stage, self.determined).any())

    def _add_mixed_products(self, controls: ControlSet) -> ControlSet:
        if not self.mixed_products:
            return controls
        terms = Terms([], [], controls.stage.weights).prepend(self.mixed_products)
        residuals = controls.stage.compute_nonzero_residuals(self.all_targets)
        return _add_supported_features(controls, terms, residuals)

    def _add_terms(self, controls: ControlSet) -> ControlSet:
        if self.products is None:
            return controls
        if not (residuals := controls.stage.compute_nonzero_residuals(self.term_targets)).size:
            return controls
        products = self.products.propose_controls(residuals)
        blocks = self.penalized + [block.reading(self.library.columns) for block in products]
        terms = self.library.propose_terms(residuals).prepend(blocks)
        return _add_supported_features(controls, terms, residuals)

    def _add_cells(self, controls: ControlSet) -> ControlSet:
        cells = self.cells and self.cells.find_cells(controls.stage, self.cell_targets)
        return controls.add_cells(cells) if cells else controls


def _add_supported_features(controls: ControlSet, terms: Terms, residuals: Array) -> ControlSet:
    """Add the features whose prior variance, by marginal likelihood, is large enough."""
    stage = controls.stage
    columns = terms.make_design(stage.X).materialize(stage.partial_out)
    regression = BayesianRidge(columns, residuals, stage.clusters, stage.residual_dof)
    signal = regression.fit(make_groups(terms.blocks)).prior_variances * columns.squares
    order = np.argsort(-signal)[: np.sum(signal > MIN_SIGNAL_TO_NOISE)]
    if not (count := controls.count_within_dof_limit(columns.take(order))):
        return controls
    selected = np.sort(order[:count])
    is_univariate = terms.expand_mask(terms.univariate_mask)[selected]
    additive = _add_features(controls, terms, selected[is_univariate])
    controls = _add_features(additive, terms, selected[~is_univariate])
    if not predicts_instruments(additive.stage, controls.stage):
        return controls
    return replace(
        controls, interaction_count=controls.interaction_count + int(np.sum(~is_univariate))
    )


def _add_features(controls: ControlSet, terms: Terms, selected: Array) -> ControlSet:
    if not len(selected):
        return controls
    used, indices = terms.select_blocks(selected)

    def transform(X: Array) -> Array:
        return compute_features(used.blocks, X)[:, indices]

    return controls.add_features(
        Features(transform, used.make_design(controls.stage.X).take(indices))
    )


def predicts_instruments(previous: LinearStage, stage: LinearStage) -> bool:
    """The F test of the controls that `stage` adds to `previous`, for any leading instrument."""
    if (dof := previous.residual_dof - stage.residual_dof) <= 0:
        return False
    instruments = stage.leading_instruments
    before, after = (given.sum_squared_residuals(instruments) for given in (previous, stage))
    critical_value = get_critical_value(max(instruments.shape[1], 1), dof)
    return bool(np.any((before - after) * stage.residual_dof > critical_value * after))
