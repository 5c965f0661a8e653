"""The ensemble estimators whose learners are bounded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nnpiv_core.plugin import (
    Critic,
    Game,
    GameOracles,
    History,
    Learner,
    NestedEstimator,
    OneStageEstimator,
    ValidatedClassification,
    WeightedSum,
    check_positive,
    compute_mean_and_std,
    is_auto,
    play,
)
from nnpiv_plugins.common.centering.center import Curves, compress_instruments, fit_centers
from nnpiv_plugins.common.centering.curves import SupportedCurves
from nnpiv_plugins.common.centering.reduction import Reduction
from nnpiv_plugins.common.linalg import count_effective_rows
from nnpiv_plugins.common.linear.effects import make_demeaner
from nnpiv_plugins.common.linear.strength import compute_min_r_squared
from nnpiv_plugins.common.proposals.oracle_curves import Proposer
from nnpiv_plugins.ensemble.base import EnsembleEstimator
from nnpiv_plugins.ensemble.players import (
    BoundedLearner,
    ProximalLearner,
    StarCritic,
    make_published_critics,
)
from nnpiv_plugins.ensemble.ridge_solver import compute_ridge_penalty

# About 95% of a centre's residuals lie within this many standard deviations.
BOUND_STD_MULTIPLIER = 2.0
# An error's maximum is about twice its root mean square, which is about three times that of its
# projection on the instruments.
BOUND_ERROR_MULTIPLIER = 6.0


class BoundedEstimator(EnsembleEstimator):
    """Fictitious play in which each learner is the centre plus or minus a bound."""

    _learner_role = "classification"
    _shrinks_departures = True
    max_abs_value: float | str

    def _play(
        self, reduction: Reduction, oracles: GameOracles, rng: np.random.Generator
    ) -> dict[str, WeightedSum]:
        game, history, center = reduction.game, History(), self._resolve_center(oracles)
        base_critics = make_published_critics(game, oracles, rng, standardize=center is not None)
        critics = {name: self._wrap_critic(critic, game) for name, critic in base_critics.items()}
        bounds = self._compute_bounds(reduction)
        if self._has_curved_center(oracles):
            bounds = _tighten_bounds(bounds, game, base_critics)
        learners: dict[str, Learner] = {
            name: BoundedLearner(
                ValidatedClassification(slot, game.inputs[name], game.weights, rng), bounds[name]
            )
            for name, slot in oracles.learners.items()
        }
        if is_auto(self.center) and center == "mean":
            # A flexible learner would satisfy a weak moment by overfitting, and miss the trend.
            linear_centers = fit_centers(compress_instruments(game), "linear")
            mu = compute_ridge_penalty(len(game)) / compute_min_r_squared(game)
            learners = {
                name: ProximalLearner(learners[name], linear_centers[name].values, mu)
                for name in linear_centers
            }
        members = play(
            game,
            learners,
            critics,
            history,
            n_iter=self.n_iter,
            n_burn_in=self._get_burn_in(),
            verbose=self.verbose,
        )
        self.history_ = history.arrays()
        self.bounds_ = {
            name: bound * reduction.functions[name].unit for name, bound in bounds.items()
        }
        return {name: WeightedSum.from_terms(terms) for name, terms in members.items()}

    def _make_curve_fitters(
        self, oracles: GameOracles, n_rows: int, rng: np.random.Generator
    ) -> dict[str, Curves]:
        """The learners are classifiers, so the critics' oracles fit the curves."""
        return {
            name: SupportedCurves(Proposer(slot, slot, rng), slot, self._is_pilot)
            for name, slot in oracles.critics.items()
            if self._has_curved_center(oracles)
        }

    def _has_curved_center(self, oracles: GameOracles) -> bool:
        """A numeric `max_abs_value` is relative to a linear centre.

        The curves come from the critic's oracle, so they would ignore a learner's constraints.
        """
        is_restricted = any(slot.user_supplied for slot in oracles.list_oracles()) or any(
            slot.may_be_monotone() or getattr(slot.oracle, "constrained", False)
            for slot in oracles.learners.values()
        )
        return is_auto(self.center) and is_auto(self.max_abs_value) and not is_restricted

    def _wrap_critic(self, critic: Critic, game: Game) -> Critic:
        return critic

    def _compute_bounds(self, reduction: Reduction) -> dict[str, float]:
        # The constant solution: zero after centring, but otherwise the bound must include it.
        means = fit_centers(reduction.game, "mean")
        intercepts = {name: mean.line.intercept for name, mean in means.items()}
        if is_auto(self.max_abs_value):
            return {
                name: abs(intercepts[name]) + BOUND_STD_MULTIPLIER * std
                for name, std in reduction.residual_stds.items()
            }
        bound = check_positive("max_abs_value", self.max_abs_value)
        if abs(intercepts["g"]) > bound:
            raise ValueError(
                f"max_abs_value={bound:g} excludes the mean of Y, {intercepts['g']:g}, with "
                "center=None. Increase max_abs_value, or use center='auto'."
            )
        return {name: bound / unit for name, unit in reduction.units.items()}


def _tighten_bounds(
    bounds: dict[str, float], game: Game, critics: Mapping[str, Critic]
) -> dict[str, float]:
    """`min(bound, BOUND_ERROR_MULTIPLIER sqrt(payoff + 4 variance / n))`, at the centre.

    The payoff is the squared error that a critic detects, and the second term is its detection
    limit. The bound of h is at least `rms(W)` times that of g.
    """
    residuals, tightened = game.residuals(dict.fromkeys(game.inputs, 0.0)), dict(bounds)
    for name, moment in game.moments.items():
        weights, residual = game.weights * moment.share, make_demeaner(game, name)(residuals[name])
        critic_values = critics[name].expose(residual)
        payoff = max(np.mean(weights * (2 * residual - critic_values) * critic_values), 0)
        variance = compute_mean_and_std(residual, weights)[1] ** 2
        rmse = np.sqrt(payoff + 4 * variance / count_effective_rows(weights))
        inherited = [
            tightened[earlier] * np.sqrt(np.mean(weights * coefficient**2))
            for earlier, coefficient in moment.coefficients.items()
            if earlier != name
        ]
        tightened[name] = min(bounds[name], float(max([BOUND_ERROR_MULTIPLIER * rmse, *inherited])))
    return tightened


@dataclass(repr=False, eq=False)
class EnsembleIV(BoundedEstimator, OneStageEstimator):
    """Minimise `max_f E_n[2 (g - Y) f - f^2]` over g within `max_abs_value` of the centre.

    Each round fits a critic to the residual, then classifies its sign. The prediction is the mean
    of the classifiers (Dikkala, Lewis, Mackey and Syrgkanis, 2020).

    Args:
        adversary: The critic's oracle: `"auto"` for `backend`, a backend's name, an oracle from
            `make_oracle`, or a scikit-learn regressor.
        learner: The same for the learner, which is a classifier that takes sample weights.
        max_abs_value: The bound, in Y's units. `"auto"` scales with the centre's residual.
        n_iter: The number of rounds.
        backend: The backend of the slots that are `"auto"`.
        center: `"linear"` (the linear IV solution), `"mean"`, None (zero), or `"auto"`: linear
            plus the curves that the instruments support, or the mean when the learner is
            monotone.
        random_state: A seed or a NumPy generator.
        n_jobs: Has no effect: each round needs the one before.
        verbose: Whether to show a progress bar.

    Attributes:
        proposal_weights_: The weight of each curve that was proposed for the centre.
        bounds_: The bound that was used for each unknown.
    """

    absorbs = True

    adversary: Any = "auto"
    learner: Any = "auto"
    max_abs_value: float | str = "auto"
    n_iter: int = 100


class EnsembleIVStar(EnsembleIV):
    """`EnsembleIV` with a critic that is updated from its previous value.

    Each round fits `r - c f` for five values of c and keeps the `c f + fit` closest to the
    residual r, so it costs five critic fits. The arguments are those of `EnsembleIV`.
    """

    def _wrap_critic(self, critic: Critic, game: Game) -> Critic:
        return StarCritic(critic, game.weights)


@dataclass(repr=False, eq=False)
class Ensemble2IV(BoundedEstimator, NestedEstimator):
    """The nested game, with g and h each within `max_abs_value` of its centre (Meza and Singh).

    Args:
        adversary: The oracle of both critics, or a pair: D's, then C's.
        learnerg: The classifier for g.
        learnerh: The classifier for h.
        max_abs_value: The bound. With `"auto"`, g's scales with Y and h's with `W g`.
        n_burn_in: Rounds that run first, and whose learners are then dropped.

    The other arguments are those of `EnsembleIV`.
    """

    _learner_slots: ClassVar[dict[str, str]] = {"g": "learnerg", "h": "learnerh"}

    adversary: Any = "auto"
    learnerg: Any = "auto"
    learnerh: Any = "auto"
    max_abs_value: float | str = "auto"
    n_iter: int = 100
    n_burn_in: int = 10
