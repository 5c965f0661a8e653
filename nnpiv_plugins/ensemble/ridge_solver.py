"""The two solvers of the ridge objective, and the choice of alpha by cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nnpiv_core.plugin import (
    Array,
    DivergenceError,
    Game,
    GameOracles,
    History,
    ValidatedRegression,
    Values,
    WeightedSum,
    compute_mean_and_std,
    play,
)
from nnpiv_plugins.common.centering.center import fit_centers
from nnpiv_plugins.common.folds import assign_folds
from nnpiv_plugins.common.linear.effects import make_demeaner
from nnpiv_plugins.common.parallel.tasks import run_tasks
from nnpiv_plugins.common.parallel.threads import limit_blas_threads
from nnpiv_plugins.ensemble.correctors import grow_spans
from nnpiv_plugins.ensemble.players import (
    RidgeLearner,
    make_divergence_error,
    make_published_critics,
    select_moment_rows,
)
from nnpiv_plugins.ensemble.spans import Spans, combine_terms

SOLVERS = ("corrective", "averaging")
# The NNPIV package's defaults.
DELTA_SCALE = 5.0
DELTA_EXP = 0.4


def compute_ridge_penalty(
    n_rows: int, alpha: float = 1.0, delta_scale: float = DELTA_SCALE, delta_exp: float = DELTA_EXP
) -> float:
    """`mu = alpha (delta_scale / n^delta_exp)^2`."""
    return alpha * (delta_scale / n_rows**delta_exp) ** 2


@dataclass(frozen=True)
class RidgeSolver:
    """A ridge estimator's validated parameters. `penalty_scale` multiplies mu."""

    oracles: GameOracles
    center: str | None
    solver: str
    alpha: float
    delta_scale: float
    delta_exp: float
    n_iter: int
    n_burn_in: int
    n_jobs: int | None
    verbose: bool | int
    penalty_scale: float = 1.0

    def compute_mu(self, n_rows: int) -> float:
        return self.penalty_scale * compute_ridge_penalty(
            n_rows, self.alpha, self.delta_scale, self.delta_exp
        )

    def solve(
        self, game: Game, rng: np.random.Generator, history: History
    ) -> dict[str, WeightedSum]:
        if self.solver == "averaging":
            return self._solve_averaging(game, rng, history)
        return self._solve_corrective(game, rng, history).build_predictors()

    def cross_validate(
        self, game: Game, alphas: Array, n_folds: int, rng: np.random.Generator
    ) -> Array:
        """Each alpha's mean held-out payoff."""
        folds = assign_folds(game, n_folds, rng)
        worker = replace(self, n_jobs=1, verbose=False)
        tasks = [
            (folds == fold, alphas, child_rng) for fold, child_rng in enumerate(rng.spawn(n_folds))
        ]
        scores = run_tasks(worker._score_fold, game, tasks, self.n_jobs, "folds", self.verbose)
        return np.mean(scores, axis=0)

    def _solve_corrective(self, game: Game, rng: np.random.Generator, history: History) -> Spans:
        first_moment = game.moments["g"]
        _, std = compute_mean_and_std(first_moment.target, game.weights * first_moment.share)
        monotone = [name for name, slot in self.oracles.learners.items() if slot.may_be_monotone()]
        spans = Spans(game, self.center, self.compute_mu(len(game)), std**2, monotone)
        with limit_blas_threads(self.n_jobs):
            grow_spans(
                spans,
                self.oracles,
                rng,
                history,
                n_iter=self.n_iter,
                n_jobs=self.n_jobs,
                verbose=self.verbose,
            )
        return spans

    def _solve_averaging(
        self, game: Game, rng: np.random.Generator, history: History
    ) -> dict[str, WeightedSum]:
        mu, standardize = self.compute_mu(len(game)), self.center is not None
        learners = {
            name: RidgeLearner(
                ValidatedRegression(slot, game.inputs[name], game.weights, rng, standardize), mu
            )
            for name, slot in self.oracles.learners.items()
        }
        members = play(
            game,
            learners,
            make_published_critics(game, self.oracles, rng, standardize),
            history,
            n_iter=self.n_iter,
            n_burn_in=self.n_burn_in,
            mu=mu,
            verbose=self.verbose,
        )
        first, last = history.arrays()["objective"][[0, -1]]
        if last > 2 * max(first, 0) + 1e-12:
            raise make_divergence_error(f"its objective increased from {first:.3g} to {last:.3g}")
        return {name: WeightedSum.from_terms(terms) for name, terms in members.items()}

    def _score_fold(
        self, game: Game, held_out: Array, alphas: Array, rng: np.random.Generator
    ) -> list[float]:
        # The centre is refitted too, so that the held-out rows do not leak into it.
        centers = fit_centers(game.sample(~held_out), self.center)
        game = game.about({name: centers[name].line.predict(X) for name, X in game.inputs.items()})
        train, test = game.sample(~held_out), game.sample(held_out)
        critics = {}
        for name, slot in self.oracles.critics.items():
            rows, Z, weights = select_moment_rows(train, name)
            regress = ValidatedRegression(slot, Z, weights, rng, self.center is not None)
            critics[name] = rows, regress, make_demeaner(train, name), make_demeaner(test, name)

        def compute_test_payoff(train_values: Values, test_values: Values) -> float:
            residuals = train.residuals(train_values)
            critic_values = {}
            for name, (rows, regress, demean_train, demean_test) in critics.items():
                critic = regress(demean_train(residuals[name])[rows]).predictor
                critic_values[name] = demean_test(critic.predict(test.moments[name].instruments))
            return float(test.payoff(test.residuals(test_values), critic_values))

        fits = self._fit_each_alpha(train, test, alphas, rng)
        return [np.inf if values is None else compute_test_payoff(*values) for values in fits]

    def _fit_each_alpha(
        self, train: Game, test: Game, alphas: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Values, Values] | None]:
        """For each alpha, the fit's values on the training and test rows; None if it diverges."""
        solvers = [replace(self, alpha=alpha) for alpha in alphas]
        if self.solver == "corrective":  # The spans are grown once, for all alphas.
            spans = self._solve_corrective(train, rng, History())
            test_terms = spans.evaluate_terms(test.inputs)
            for solver in solvers:
                weights = spans.compute_weights(solver.compute_mu(len(train)))
                yield combine_terms(spans.learners, weights), combine_terms(test_terms, weights)
            return
        for solver in solvers:
            try:
                functions = solver._solve_averaging(train, rng, History())
            except DivergenceError:
                yield None
            else:
                yield _predict_unknowns(functions, train), _predict_unknowns(functions, test)


def _predict_unknowns(functions: dict[str, WeightedSum], game: Game) -> Values:
    return {name: functions[name].merge_terms().predict(X) for name, X in game.inputs.items()}
