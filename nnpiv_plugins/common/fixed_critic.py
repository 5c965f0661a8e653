"""A fixed critic, for comparing fits that were trained against different critics.

Its class is a span of smooth functions of the instruments. The span depends only on the evaluation
rows, not on the fit, a backend or a seed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

from nnpiv_core.plugin import LARGE_SUBSAMPLE, TINY, Array, Game, Values, get_varying_mask
from nnpiv_plugins.common.folds import get_subsample_mask
from nnpiv_plugins.common.linalg import compute_whitener, count_effective_rows, get_nonbinary_mask
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects, make_demeaner
from nnpiv_plugins.common.linear.linear_game import add_constant
from nnpiv_plugins.common.linear.smoothers import Smoother
from nnpiv_plugins.common.screening import get_critical_value

# Each term adds variance to the payoff, so the basis is only as large as smooth residuals need.
MAX_DEGREE = 5
MAX_TERMS = 200
ROWS_PER_TERM = 5
# The lower bound on `1 - leverage`. It limits the leave-out critic's extrapolation to an outlier.
MIN_LEVERAGE_COMPLEMENT = 0.5


@dataclass(frozen=True)
class CriticBasis:
    """A constant, the columns, polynomials in their ranks, and products of pairs of ranks."""

    columns: Array
    ranks: Array
    is_nonbinary: Array
    degree: int
    has_pairs: bool

    @classmethod
    def from_instruments(cls, Z: Array, n_rows: float) -> CriticBasis:
        """The largest basis that `n_rows` independent rows support."""
        max_terms = int(np.clip(n_rows // ROWS_PER_TERM, 2, MAX_TERMS))
        Z = Z.compress(get_varying_mask(Z), axis=1)
        Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
        if Z.shape[1] >= max_terms:  # As in an image. Keep the leading principal components.
            directions = randomized_svd(
                Z[:: len(Z) // 1000 + 1], max_terms - 1, n_iter=1, random_state=0
            )[2]
            Z = Z @ directions.T
        width, is_nonbinary = Z.shape[1], get_nonbinary_mask(Z)
        remaining_terms, n_pairs = max_terms - 1 - width, width * (width - 1) // 2
        nonbinary_count = int(is_nonbinary.sum())
        has_pairs = n_pairs + 3 * nonbinary_count <= remaining_terms
        degree = min((remaining_terms - has_pairs * n_pairs) // max(nonbinary_count, 1), MAX_DEGREE)
        return cls(Z, (2 * rankdata(Z, axis=0) - 1) / len(Z) - 1, is_nonbinary, degree, has_pairs)

    def compute_linear_terms(self, rows: slice) -> Array:
        return add_constant(self.columns[rows])

    def __call__(self, rows: slice) -> Array:
        ranks = self.ranks[rows]
        polynomials = legvander(ranks[:, self.is_nonbinary], self.degree)[..., 1:]
        blocks = [self.compute_linear_terms(rows), *polynomials.transpose(2, 0, 1)]
        if self.has_pairs:
            first, second = np.triu_indices(ranks.shape[1], 1)
            blocks.append(ranks[:, first] * ranks[:, second])
        return np.column_stack(blocks)


class FixedCritic:
    """Evaluates the payoff of the unknowns' values on the rows of one game."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.critics = {name: _MomentCritic(game.stage(name), name) for name in game.moments}

    @classmethod
    def from_subsample(cls, game: Game) -> FixedCritic:
        """The critic on about `LARGE_SUBSAMPLE` rows at most, for in-sample evaluation."""
        return cls(game.sample(get_subsample_mask(game, LARGE_SUBSAMPLE)))

    def compute_std_error(self, row_payoffs: Array) -> float:
        """`2 sqrt(Var(sum of row_payoffs)) / n`, as their mean is a U-statistic of order 2."""
        variance = Clusters.from_game(self.game).compute_sum_variance(row_payoffs)
        return float(2 * np.sqrt(variance) / len(self.game))

    def compute_row_payoffs(self, values: Values) -> Array:
        """Each row's term of `max_f E[2 r f - f^2] = E[r f]`, over the span.

        Each row's f is fitted without that row or its cluster, so noise does not bias the mean: at
        the true function it is zero in expectation, and often negative.
        """
        payoffs = np.zeros(len(self.game))
        for name, residual in self.game.residuals(values).items():
            share = self.game.moments[name].share
            products = self.critics[name].compute_products(residual[share > 0])
            payoffs[share > 0] += (self.game.weights * share)[share > 0] * products
        return payoffs

    def compute_score_statistic(self, values: Values, name: str, linear: bool) -> tuple[float, int]:
        """`s' V^-1 s`, for a moment's scores s and their robust, clustered V; and its rank.

        With `linear`, the span is just the constant and the instruments themselves.
        """
        moment = self.game.moments[name]
        residual = moment.residual(values)[moment.share > 0]
        return self.critics[name].compute_statistic(
            residual, 1e-12 * np.abs(values[name]).max(), linear
        )


def estimate_violation_probability(game: Game) -> float:
    """`expit((z^2 - c) / 2)`: the probability that unknowns of zero violate the moment conditions.

    z is the fixed critic's payoff in standard errors, if positive, and c is its 5% critical value.
    """
    critic = FixedCritic.from_subsample(game)
    payoffs = critic.compute_row_payoffs(dict.fromkeys(game.inputs, 0.0))
    z = max(payoffs.mean(), 0) / (critic.compute_std_error(payoffs) + TINY)
    return float(expit((z**2 - get_critical_value()) / 2))


class _MomentCritic:
    """The critic of one moment, on that moment's rows."""

    def __init__(self, stage: Game, name: str) -> None:
        moment, self.weights = stage.moments[name], stage.weights
        self.demean, self.clusters = make_demeaner(stage, name), Clusters.from_game(stage)
        self.effects = (
            None if moment.absorbed is None else FixedEffects(moment.absorbed, self.weights)
        )
        effective_rows = min(count_effective_rows(self.weights), self.clusters.count)
        self.terms = CriticBasis.from_instruments(moment.instruments, effective_rows)
        # Non-nested effects shrink a cluster's contribution to its own fit by about this factor.
        effect_count = (
            self.effects.count_non_nested_effects(self.clusters.clusterings) if self.effects else 0
        )
        self.dof_fraction = max(1 - effect_count / len(stage), 1 / len(stage))

    def compute_products(self, residual: Array) -> Array:
        """The residual times the critic that was fitted to the other clusters."""
        span, labels = self._make_design(self.terms), self.clusters.primary_labels
        residual = self.demean(residual)
        critic, column = Smoother(span.orthonormalize()), residual[:, None]
        own_fit = critic.compute_own_fit(column, labels) / self.dof_fraction
        leave_out_fit = critic.fit(column) - own_fit
        leverage = critic.compute_own_fit(np.ones_like(column), None)
        return residual * (leave_out_fit / np.maximum(1 - leverage, MIN_LEVERAGE_COMPLEMENT))[:, 0]

    def compute_statistic(
        self, residual: Array, tolerance: float, linear: bool
    ) -> tuple[float, int]:
        """`s' V^-1 s` and its rank. Two-way clustering adds both variances: a conservative V."""
        residual = self.demean(residual)
        weighted = self.weights * residual * (np.abs(residual) > tolerance)
        span = self._make_design(self.terms.compute_linear_terms if linear else self.terms)
        span = span.orthonormalize()
        if self.clusters.clusterings:
            sums = np.vstack(
                [span.sum_by_label(labels, weighted) for labels in self.clusters.clusterings]
            )
            variance = sums.T @ sums
        else:
            variance = span.reweight(weighted**2 / self.weights).gram
        basis = compute_whitener(variance)
        scores = span.compute_cross_products(weighted / self.weights) @ basis
        return float(self.dof_fraction * scores @ scores), basis.shape[1]

    def _make_design(self, terms: Callable[[slice], Array]) -> Design:
        span = Design(terms, terms(slice(1)).shape[1], self.weights)
        return span if self.effects is None else span.absorb_effects(self.effects)
