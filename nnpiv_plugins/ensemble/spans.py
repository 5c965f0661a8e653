"""The state of the corrective solver: a span for each player, and the solution over them."""

from collections.abc import Collection

import numpy as np

from nnpiv_core.plugin import Array, Game, Linear, Predictor, Response, Values, WeightedSum
from nnpiv_plugins.common.centering.center import make_center_terms
from nnpiv_plugins.common.linalg import compute_stacked_gram, compute_whitener
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.common.linear.effects import make_demeaner
from nnpiv_plugins.common.linear.linear_game import LinearGame
from nnpiv_plugins.common.screening import compute_z_statistic

# On large or noiseless samples nearly any violation is significant. One that explains less than
# this fraction of the outcome's variance is ignored.
MIN_RELATIVE_PAYOFF = 2e-5


class Spans:
    """Spans that start from the centre's terms and grow by oracle responses.

    Attributes:
        learners: For each unknown, the values of its terms on the game's rows.
        critics: The same for each moment's critic, orthogonal to its absorbed effects.
        weights: The solution, as a weight on each of the learners' terms.
        values: The solution on the game's rows.
    """

    def __init__(
        self,
        game: Game,
        center: str | None,
        mu: float,
        variance: float,
        monotone: Collection[str] = (),
    ) -> None:
        """`variance` is the outcome's, and scales `MIN_RELATIVE_PAYOFF`.

        The responses of the `monotone` unknowns get non-negative weights, which preserve a trend.
        """
        self.monotone = monotone
        self.min_payoff = MIN_RELATIVE_PAYOFF * variance
        self.game, self.center, self.mu = game, center, mu
        self.learners = {name: make_center_terms(X, center) for name, X in game.inputs.items()}
        self.demeaners = {name: make_demeaner(game, name) for name in game.moments}
        self.critics = {
            name: self.demeaners[name](make_center_terms(moment.instruments, center))
            for name, moment in game.moments.items()
        }
        self.predictors: dict[str, list[Predictor]] = {name: [] for name in game.inputs}
        self.clusters = Clusters.from_game(game)
        self.solve()

    def add_learner(self, name: str, *responses: Response) -> None:
        fitted = [response.fitted for response in responses]
        self.learners[name] = np.column_stack([self.learners[name], *fitted])
        self.predictors[name] += [
            WeightedSum.from_terms([(1.0, response.predictor)]) for response in responses
        ]

    def add_critic(self, name: str, values: Array) -> None:
        self.critics[name] = np.column_stack([self.critics[name], self.demeaners[name](values)])

    def solve(self) -> None:
        self.linear_game = LinearGame.from_spans(self.game, self.learners, self.critics)
        self.weights = self.compute_weights(self.mu)
        self.values = combine_terms(self.learners, self.weights)

    def compute_weights(self, mu: float) -> dict[str, Array]:
        """The solution over the spans of the last `solve`, under the penalty mu."""
        nonnegative = [
            (np.arange(X.shape[1])[::-1] < len(self.predictors[name])) & (name in self.monotone)
            for name, X in self.learners.items()
        ]
        return self.linear_game.solve(mu, np.concatenate(nonnegative))

    def project(self, name: str, vector: Array) -> Array:
        """The least-squares fit of `vector` within a critic's span."""
        return self._project_on_span(self.critics[name], vector, name)

    def compute_ols_residual(self, name: str, control: Array) -> Array:
        """The OLS residual of a moment's target, less `control`, on its learner's span."""
        span = self.demeaners[name](self.learners[name])
        residual = self.compute_residual(name) + control
        return self.game.moments[name].share * (
            self._project_on_span(span, residual, name) - residual
        )

    def compute_orthogonal_residual(self, name: str) -> Array:
        """The part of a moment's residual that its critic's span does not yet explain."""
        residual = self.compute_residual(name)
        return residual - self.project(name, residual)

    def measure_violation(self, name: str, candidate: Array) -> float:
        """The z statistic of what a cross-fitted critic adds to the span, or 0 if negligible."""
        increment = self.demeaners[name](candidate) - self.project(name, candidate)
        weights = self._get_row_weights(name)
        target = self.game.moments[name].target
        sum_of_squares = weights @ increment**2
        if sum_of_squares <= 1e-16 * (weights @ candidate**2 + weights @ target**2):
            return 0.0  # The increment is rounding error.
        orthogonal_residual = self.compute_orthogonal_residual(name)
        payoff = (weights @ (increment * orthogonal_residual)) ** 2 / sum_of_squares / len(weights)
        if payoff <= self.min_payoff:
            return 0.0
        return self.compute_z_statistic(name, increment, orthogonal_residual)

    def compute_z_statistic(self, name: str, first: Array, second: Array) -> float:
        """The clustered z statistic of `E[first * second]`, on a moment's rows."""
        scores = self._get_row_weights(name) * first * second
        return float(compute_z_statistic(scores, self.clusters))

    def compute_direction(self, name: str) -> Array:
        """The objective's descent direction for an unknown, including the penalty term."""
        return (
            self.game.directions(self._compute_best_critics())[name] - self.mu * self.values[name]
        )

    def compute_objective(self) -> dict[str, float]:
        """The payoff and the objective, with each critic restricted to its span."""
        payoff = float(
            self.game.payoff(self.game.residuals(self.values), self._compute_best_critics())
        )
        return {"payoff": payoff, "objective": payoff + self.mu * self.game.size(self.values)}

    def evaluate_terms(self, inputs: Values) -> dict[str, Array]:
        """Like `learners`, on other rows."""
        return {
            name: np.column_stack(
                [
                    make_center_terms(X, self.center),
                    *(predictor.predict(X) for predictor in self.predictors[name]),
                ]
            )
            for name, X in inputs.items()
        }

    def build_predictors(self) -> dict[str, WeightedSum]:
        """The solution, as predictors."""
        functions = {}
        for name, predictors in self.predictors.items():
            weights, width = self.weights[name], self.game.inputs[name].shape[1]
            center_size = len(weights) - len(predictors)
            linear = np.pad(weights[:center_size], (0, 1 + width - center_size))
            responses = zip(weights[center_size:], predictors, strict=True)
            terms = [(1.0, Linear(linear[0], linear[1:])), *responses]
            functions[name] = WeightedSum.from_terms(terms)
        return functions

    def _project_on_span(self, span: Array, vector: Array, name: str) -> Array:
        moments = compute_stacked_gram([span, vector], self._get_row_weights(name))
        basis = compute_whitener(moments[:-1, :-1])
        return span @ (basis @ (basis.T @ moments[:-1, -1]))

    def compute_residual(self, name: str) -> Array:
        return self.demeaners[name](self.game.moments[name].residual(self.values))

    def _compute_best_critics(self) -> dict[str, Array]:
        residuals = self.game.residuals(self.values)
        return {name: self.project(name, residual) for name, residual in residuals.items()}

    def _get_row_weights(self, name: str) -> Array:
        return self.game.weights * self.game.moments[name].share


def combine_terms(terms: Values, weights: Values) -> dict[str, Array]:
    return {name: matrix @ weights[name] for name, matrix in terms.items()}
