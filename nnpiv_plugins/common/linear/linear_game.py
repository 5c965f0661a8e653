"""The game over linear spans, which has a closed form: ridge two-stage least squares."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import lsq_linear

from nnpiv_core.plugin import Array, Game, Values
from nnpiv_plugins.common.linalg import compute_gram, compute_stacked_gram, compute_whitener


@dataclass(frozen=True)
class LinearGame:
    """Minimise `|design @ theta - target|^2 + mu |theta|^2`.

    The critics are maximised out. theta holds coefficients on an orthonormal basis, and
    `to_weights` maps it to coefficients on each unknown's terms. `to_theta` is its inverse.
    """

    design: Array
    target: Array
    to_weights: dict[str, Array]
    to_theta: Array

    @classmethod
    def from_spans(cls, game: Game, learners: Values, critics: Values) -> LinearGame:
        """Restrict each unknown and each critic to the span of a matrix's columns."""
        grams = {name: compute_stacked_gram([X], game.weights) for name, X in learners.items()}
        bases = {name: compute_whitener(gram) for name, gram in grams.items()}
        blocks = [_project_on_critic(game, name, learners, critics[name]) for name in game.moments]
        projected = np.vstack(blocks)
        joint_basis = block_diag(*bases.values())
        block_ends = np.cumsum([len(basis) for basis in bases.values()])
        to_weights = dict(zip(bases, np.split(joint_basis, block_ends[:-1]), strict=True))
        to_theta = joint_basis.T @ block_diag(*grams.values())
        return cls(projected[:, :-1] @ joint_basis, projected[:, -1], to_weights, to_theta)

    def solve(self, mu: float, nonnegative_mask: Array | None = None) -> dict[str, Array]:
        """`theta = (A' A + mu I)^-1 A' target` for the design A, as weights on the terms.

        The weights in `nonnegative_mask`, which runs over all the unknowns' terms, are at least 0.
        """
        if nonnegative_mask is not None and nonnegative_mask.any():
            design = np.vstack([self.design @ self.to_theta, np.sqrt(mu) * self.to_theta])
            target = np.pad(self.target, (0, len(self.to_theta)))
            bounds = np.where(nonnegative_mask, 0, -np.inf), np.inf
            weights = lsq_linear(design, target, bounds, method="bvls").x
            ends = np.cumsum([len(to_weights) for to_weights in self.to_weights.values()])
            return dict(
                zip(self.to_weights, np.split(weights.clip(bounds[0]), ends[:-1]), strict=True)
            )
        U, singular_values, Vt = np.linalg.svd(self.design, full_matrices=False)
        theta = Vt.T @ (singular_values / (singular_values**2 + mu) * (U.T @ self.target))
        return {name: to_weights @ theta for name, to_weights in self.to_weights.items()}


def _project_on_critic(game: Game, name: str, learners: Values, critic: Array) -> Array:
    """The learners' terms, then the target, in an orthonormal basis of one critic's span."""
    moment, critic_width = game.moments[name], critic.shape[1]
    zeros = np.broadcast_to(0.0, len(game))

    def compute_columns(rows: slice) -> Array:
        terms = [
            moment.coefficients.get(unknown, zeros)[rows, None] * X[rows]
            for unknown, X in learners.items()
        ]
        return np.column_stack([critic[rows], *terms, moment.target[rows]])

    width = critic_width + sum(X.shape[1] for X in learners.values())
    moments = compute_gram(compute_columns, game.weights * moment.share, width)
    return (
        compute_whitener(moments[:critic_width, :critic_width]).T
        @ moments[:critic_width, critic_width:]
    )


def add_constant(X: Array) -> Array:
    return np.column_stack([np.ones(len(X)), X])
