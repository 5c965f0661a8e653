"""The players of the ensemble loop: the published best responses, computed by oracles."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nnpiv_core.plugin import (
    Array,
    Critic,
    DivergenceError,
    Game,
    GameOracles,
    Learner,
    ResolvedOracle,
    Response,
    ValidatedClassification,
    ValidatedRegression,
    WeightedSum,
    annotate_round,
    renumber_labels,
)
from nnpiv_plugins.common.folds import get_independent_units
from nnpiv_plugins.common.half_samples import HalfSampleRegression
from nnpiv_plugins.common.linear.effects import make_demeaner

# A critic that reproduces more than this fraction of pure noise is overfitting.
MAX_LEVERAGE = 0.2
# The precision of an oracle that works in float32.
FLOAT32_TOLERANCE = 1e-6
# The step sizes of the published algorithm.
STAR_STEPS = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass
class OracleCritic:
    """The least-squares fit of the residual on a moment's own rows, and zero on the others.

    `demean` removes the absorbed effects from the residual and from the fit.
    """

    regress: Callable[[Array], Response]
    rows: Array
    demean: Callable[[Array], Array]

    @classmethod
    def make_cross_fitted(
        cls,
        game: Game,
        name: str,
        slot: ResolvedOracle,
        rng: np.random.Generator,
        n_jobs: int | None = 1,
    ) -> OracleCritic:
        """A critic whose value on each row is an out-of-fold prediction."""
        rows, Z, weights = select_moment_rows(game, name)
        clusters = None if game.clusters is None else game.clusters[rows]
        regression = HalfSampleRegression(slot, Z, weights, rng, n_jobs, clusters)
        return cls(regression.respond_clipped, rows, make_demeaner(game, name))

    @classmethod
    def make_in_sample(
        cls,
        game: Game,
        name: str,
        slot: ResolvedOracle,
        rng: np.random.Generator,
        standardize: bool,
    ) -> OracleCritic:
        """The published critic, which is fitted and evaluated on the same rows.

        One that interpolates rows or clusters would turn IV into OLS, so it is cross-fitted
        instead. The published update, with `standardize=False`, skips that check.
        """
        rows, Z, weights = select_moment_rows(game, name)
        regress = ValidatedRegression(slot, Z, weights, rng, standardize)
        if standardize:
            units = renumber_labels(get_independent_units(game)[rows])
            noise = rng.normal(size=units.max() + 1)[units]
            with annotate_round(1):
                if noise @ regress(noise).fitted > MAX_LEVERAGE * (noise @ noise):
                    return cls.make_cross_fitted(game, name, slot, rng)
        return cls(regress, rows, make_demeaner(game, name))

    def expose(self, residual: Array) -> Array:
        critic_values = np.zeros(len(residual))
        critic_values[self.rows] = self.regress(self.demean(residual)[self.rows]).fitted
        # A critic that finds no signal returns the residual's mean, which may be rounding error.
        critic_values *= np.abs(critic_values).max() > FLOAT32_TOLERANCE * np.abs(residual).max()
        return self.demean(critic_values)


@dataclass
class StarCritic:
    """Mixes a new fit into the previous critic, at whichever step comes closest to the residual."""

    critic: Critic
    weights: Array
    previous: Array = field(default_factory=lambda: np.zeros(1))

    def expose(self, residual: Array) -> Array:
        scaled_previous = [step * self.previous for step in STAR_STEPS]
        candidates = [np.broadcast_to(self.previous, len(residual))]
        candidates += [offset + self.critic.expose(residual - offset) for offset in scaled_previous]
        self.previous = min(candidates, key=lambda f: self.weights @ (residual - f) ** 2)
        return self.previous


@dataclass
class BoundedLearner:
    """Plays `+bound` where it classifies the direction as positive, and `-bound` elsewhere."""

    classify: ValidatedClassification
    bound: float

    def respond(self, direction: Array, round_number: int) -> Response:
        predictor, signs = self.classify(direction)
        return Response(WeightedSum.from_terms([(self.bound, predictor)]), self.bound * signs)


@dataclass
class ProximalLearner:
    """A learner that also pays `mu (u - anchor)^2`, where u is the mean of its responses so far."""

    learner: Learner
    anchor: Array
    mu: float
    mean: Array | float = 0.0

    def respond(self, direction: Array, round_number: int) -> Response:
        penalty_direction = self.mu * (self.anchor - self.mean)
        response = self.learner.respond(direction + penalty_direction, round_number)
        self.mean = self.mean + (response.fitted - self.mean) / round_number
        return response


@dataclass
class RidgeLearner:
    """Regresses the mean of all directions so far, divided by mu."""

    regress: ValidatedRegression
    mu: float
    total: Array | float = 0.0

    def respond(self, direction: Array, round_number: int) -> Response:
        self.total = direction if round_number == 1 else self.total + direction
        target = self.total / (self.mu * round_number)
        if np.abs(target).max() > 1e100:
            raise make_divergence_error(
                f"its learner's target exceeded 1e100 in round {round_number}"
            )
        return self.regress(target)


def make_published_critics(
    game: Game, oracles: GameOracles, rng: np.random.Generator, standardize: bool
) -> dict[str, OracleCritic]:
    return {
        name: OracleCritic.make_in_sample(game, name, slot, rng, standardize)
        for name, slot in oracles.critics.items()
    }


def make_divergence_error(reason: str) -> DivergenceError:
    return DivergenceError(
        f"solver='averaging' diverged: {reason}. Use solver='corrective', or a larger alpha."
    )


def select_moment_rows(game: Game, name: str) -> tuple[Array, Array, Array]:
    """The rows that a moment uses, with their instruments and weights."""
    moment = game.moments[name]
    rows = moment.share > 0
    return rows, moment.instruments if rows.all() else moment.instruments[rows], game.weights[rows]
