"""The hidden units of a small network: a general basis for functions of many covariates.

It captures what sums of curves, boxes and products approximate slowly, such as a logistic function
of an index, an oblique threshold, or a function of an embedding's latent factors.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from nnpiv_core.plugin import LARGE_SUBSAMPLE, Array, Scaler, thin_rows
from nnpiv_plugins.common.bases.evidence import Group
from nnpiv_plugins.common.bases.regression import BayesianRidge
from nnpiv_plugins.common.controls.control_set import ControlSet, Features
from nnpiv_plugins.common.controls.search import predicts_instruments
from nnpiv_plugins.common.linear.design import MAX_CACHED_CELLS, Design

LAYER_SIZES = 16, 48
FEATURE_COUNT = 2 * sum(LAYER_SIZES)
# Tuned on simulated confounders. The units need only span the function, not predict it well.
TRAINING = frozendict(
    alpha=0.1, learning_rate_init=0.02, max_iter=40, early_stopping=True, n_iter_no_change=8
)


@dataclass(frozen=True)
class HiddenUnits:
    """A ReLU network's activations, alone and times `tanh` of its last input."""

    compute_inputs: Callable[[Array], Array]
    scaler: Scaler
    layers: list[tuple[Array, Array]]

    @classmethod
    def fit(
        cls,
        compute_inputs: Callable[[Array], Array],
        X: Array,
        targets: Array,
        weights: Array,
        seed: int,
    ) -> HiddenUnits:
        """Train on a bounded subsample, until the held-out loss stops improving."""
        rows = thin_rows(len(X), min(LARGE_SUBSAMPLE, MAX_CACHED_CELLS // X.shape[1]))
        inputs, targets = compute_inputs(X[rows]), targets[rows]
        order = np.lexsort(
            [targets[:, 0].round(6), inputs[:, -1].round(6)]
        )  # Any row order gives one fit.
        inputs, targets, weights = inputs[order], targets[order], weights[rows][order]
        stds = inputs.std(axis=0)
        scaler = Scaler(np.arange(len(stds)), inputs.mean(axis=0), np.where(stds > 0, stds, 1))
        network = MLPRegressor(
            hidden_layer_sizes=LAYER_SIZES,
            batch_size=len(inputs) // 8,
            random_state=seed,
            **TRAINING,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(
                scaler.transform(inputs).astype(np.float32),
                np.squeeze(targets / targets.std(axis=0).clip(1e-100)).astype(np.float32),
                sample_weight=weights,
            )
        layers = zip(network.coefs_[:-1], network.intercepts_[:-1], strict=True)
        return cls(compute_inputs, scaler, list(layers))

    def transform(self, X: Array) -> Array:
        activations = [inputs := self.scaler.transform(self.compute_inputs(X))]
        for weights, intercepts in self.layers:
            activations.append(np.maximum(activations[-1] @ weights + intercepts, 0))
        units = np.hstack(activations[1:])
        gate = np.tanh(inputs[:, -1:])
        return np.hstack([units, units * gate])


def add_network_units(controls: ControlSet, columns: Array, seed: int) -> ControlSet:
    """Add the units of a network for the instruments, if the covariates predict those.

    After interactions that predict the instruments, the units stay with no test: the approximation
    error that they remove is too small to detect. Otherwise they must predict a reduced form,
    given the instruments. The network sees no outcome, so that test is valid in sample.
    """
    linear, stage = controls.linear, controls.stage
    instruments = linear.leading_instruments
    if not (
        stage.residual_dof >= 4 * FEATURE_COUNT
        and (controls.is_confounded or predicts_instruments(linear.without_controls(), linear))
        and (residuals := stage.compute_nonzero_residuals(instruments)).size
    ):
        return controls
    coefficients = controls.regress(instruments)

    def stack_inputs(X: Array) -> Array:
        return np.hstack([X[:, columns], controls.transform(X) @ coefficients])

    targets = linear.compute_nonzero_residuals(instruments)
    units = HiddenUnits.fit(stack_inputs, stage.X, targets, stage.weights, seed)
    features = Features.from_transform(units.transform, FEATURE_COUNT, stage)
    residualized = stage.partial_out(features.design.materialize())
    if controls.count_within_dof_limit(residualized) < FEATURE_COUNT:
        return controls
    if not controls.interaction_count:
        given = Design.from_matrix(residuals, stage.weights)
        outcomes = given.residualize(stage.residualize(linear.outcomes))
        regression = BayesianRidge(
            residualized.partial_out(given), outcomes, stage.clusters, stage.residual_dof
        )
        if (dof := regression.fit([Group(np.arange(FEATURE_COUNT))]).dof.sum()) < 1:
            return controls
        controls = replace(controls, is_confounded=True, interaction_count=round(dof))
    return controls.add_features(features)
