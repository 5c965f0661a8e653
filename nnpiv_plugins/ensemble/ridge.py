"""The ensemble estimators whose learners pay a ridge penalty."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from nnpiv_core.plugin import (
    Array,
    Game,
    GameOracles,
    History,
    NestedEstimator,
    OneStageEstimator,
    Problem,
    WeightedSum,
    check_choice,
    check_count,
    check_positive,
    is_auto,
)
from nnpiv_plugins.common.centering.center import Curves
from nnpiv_plugins.common.centering.curves import SupportedCurves
from nnpiv_plugins.common.centering.reduction import Reduction, make_center_selector
from nnpiv_plugins.common.linear.strength import compute_min_r_squared
from nnpiv_plugins.common.proposals.oracle_curves import Proposer
from nnpiv_plugins.ensemble.base import EnsembleEstimator
from nnpiv_plugins.ensemble.players import make_divergence_error
from nnpiv_plugins.ensemble.ridge_solver import (
    DELTA_EXP,
    DELTA_SCALE,
    SOLVERS,
    RidgeSolver,
    compute_ridge_penalty,
)


class RidgeEstimator(EnsembleEstimator):
    """Minimises the critics' payoff plus mu times the mean squared departure from the centre."""

    _learner_role = "regression"

    alpha: float
    delta_scale: float | str
    delta_exp: float | str
    CV: bool
    alpha_scales: Any
    n_alphas: int
    n_folds: int
    solver: str

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        """`CV` scores each alpha without the centre's nonlinear terms, which depend on alpha."""
        self.alphas_, self.cv_scores_ = np.empty((2, 0))
        self.best_alpha_ = check_positive("alpha", self.alpha)
        if self.CV:
            oracles, self.alphas_ = self._resolve_oracles(problem), self._resolve_alphas()
            game = self._reduce(problem, oracles, {}, make_center_selector(self, rng)).game
            solver = self._make_solver(oracles, game)
            self.cv_scores_ = solver.cross_validate(game, self.alphas_, self.n_folds, rng)
            if np.isinf(self.cv_scores_).all():
                raise make_divergence_error(f"no alpha in {self.alphas_} has a finite CV score")
            self.best_alpha_ = float(self.alphas_[self.cv_scores_.argmin()])
        super()._solve(problem, rng)

    def _play(
        self, reduction: Reduction, oracles: GameOracles, rng: np.random.Generator
    ) -> dict[str, WeightedSum]:
        history = History()
        departures = self._make_solver(oracles, reduction.game).solve(reduction.game, rng, history)
        self.history_ = history.arrays()
        return departures

    def _make_curve_fitters(
        self, oracles: GameOracles, n_rows: int, rng: np.random.Generator
    ) -> dict[str, Curves]:
        penalty = compute_ridge_penalty(
            n_rows, self.best_alpha_, *self._resolve_deltas()
        ) / compute_ridge_penalty(n_rows)
        return {
            name: SupportedCurves(
                Proposer(slot, slot, rng), oracles.critics[name], self._is_pilot, penalty
            )
            for name, slot in oracles.learners.items()
            if not slot.is_linear()
        }

    def _resolve_deltas(self) -> tuple[float, float]:
        scale = DELTA_SCALE if is_auto(self.delta_scale) else self.delta_scale
        exponent = DELTA_EXP if is_auto(self.delta_exp) else self.delta_exp
        scale = check_positive("delta_scale", scale)
        return scale, check_positive("delta_exp", exponent, or_zero=True)

    def _make_solver(self, oracles: GameOracles, game: Game) -> RidgeSolver:
        check_choice("solver", self.solver, SOLVERS)
        center, penalty_scale = self._resolve_center(oracles), 1.0
        if is_auto(self.center) and center == "mean" and self.solver == "corrective":
            # A ridge towards the mean would keep only `R^2 / (R^2 + mu)` of a slope.
            penalty_scale = compute_min_r_squared(game)
        return RidgeSolver(
            oracles,
            center,
            self.solver,
            self.best_alpha_,
            *self._resolve_deltas(),
            penalty_scale=penalty_scale,
            n_iter=check_count("n_iter", self.n_iter),
            n_burn_in=self._get_burn_in(),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )

    def _resolve_alphas(self) -> Array:
        if is_auto(self.alpha_scales):
            return np.geomspace(0.1, 1e4, check_count("n_alphas", self.n_alphas))
        alphas = np.ravel(self.alpha_scales).tolist()
        if not alphas:
            raise ValueError("alpha_scales is empty. Give at least one alpha, or 'auto'.")
        return np.array([check_positive("Each of alpha_scales", alpha) for alpha in alphas])


@dataclass(repr=False, eq=False)
class EnsembleIVL2(RidgeEstimator, OneStageEstimator):
    """Minimise `max_f E_n[2 (g - Y) f - f^2] + mu E_n[(g - centre)^2]`.

    The penalty is `mu = alpha * (delta_scale / n**delta_exp)**2`.

    Args:
        adversary: The critic's oracle: `"auto"` for `backend`, a backend's name, an oracle from
            `make_oracle`, or a scikit-learn regressor.
        learner: The same for the learner.
        n_iter: The number of rounds. The corrective solver usually stops after a few.
        delta_scale: `"auto"` is 5.
        delta_exp: `"auto"` is 0.4.
        CV: Whether to choose alpha by the held-out payoff.
        alpha_scales: The alphas to try. `"auto"` is `n_alphas` points from 0.1 to 10,000.
        n_alphas: See `alpha_scales`.
        n_folds: The number of folds for `CV`.
        alpha: The penalty's multiplier, when `CV` is off.
        solver: `"corrective"` solves the game exactly over all responses so far. `"averaging"` is
            the published update, which raises `DivergenceError` when it diverges.
        backend: The backend of the slots that are `"auto"`.
        center: `"linear"` (the linear IV solution), `"mean"`, None (zero), or `"auto"`: linear
            plus the curves that the instruments support, or the mean when the learner is
            monotone.
        random_state: A seed or a NumPy generator.
        n_jobs: How many folds to fit at once. The result does not depend on it.
        verbose: Whether to show progress bars.

    Attributes:
        proposal_weights_: The weight of each curve that was proposed for the centre.
        best_alpha_: The alpha of the fit.
        alphas_: The alphas that `CV` tried.
        cv_scores_: Their mean held-out payoffs. An alpha that diverged scores infinity.
    """

    absorbs = True

    adversary: Any = "auto"
    learner: Any = "auto"
    n_iter: int = 100
    delta_scale: float | str = "auto"
    delta_exp: float | str = "auto"
    CV: bool = False
    alpha_scales: Any = "auto"
    n_alphas: int = 30
    n_folds: int = 5
    _: KW_ONLY
    alpha: float = 1.0
    solver: str = "corrective"


@dataclass(repr=False, eq=False)
class Ensemble2IVL2(RidgeEstimator, NestedEstimator):
    """The nested game, with the penalty `mu E_n[(g - centre)^2 + (h - centre)^2]`.

    Args:
        adversary: The oracle of both critics, or a pair: D's, then C's.
        learnerg: The regression oracle for g.
        learnerh: The regression oracle for h.
        n_burn_in: Rounds of the averaging solver that run first, and whose learners are dropped.

    The other arguments, and the attributes, are those of `EnsembleIVL2`.
    """

    _learner_slots: ClassVar[dict[str, str]] = {"g": "learnerg", "h": "learnerh"}

    adversary: Any = "auto"
    learnerg: Any = "auto"
    learnerh: Any = "auto"
    n_iter: int = 100
    n_burn_in: int = 10
    delta_scale: float | str = "auto"
    delta_exp: float | str = "auto"
    CV: bool = False
    alpha_scales: Any = "auto"
    n_alphas: int = 30
    n_folds: int = 5
    _: KW_ONLY
    alpha: float = 1.0
    solver: str = "corrective"
