"""The players of the corrective loop, which extend its spans by cross-fitted oracle responses."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnpiv_core.plugin import (
    Array,
    GameOracles,
    History,
    Masked,
    Response,
    annotate_round,
    correct,
)
from nnpiv_plugins.common.half_samples import HalfSampleRegression
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.control_function import make_first_stage_residuals
from nnpiv_plugins.common.proposals.oracle_curves import fit_products, predict_at_first_stage
from nnpiv_plugins.common.screening import get_critical_value
from nnpiv_plugins.ensemble.exact import recover_basis
from nnpiv_plugins.ensemble.players import OracleCritic, select_moment_rows
from nnpiv_plugins.ensemble.spans import Spans

# The z statistic of a violation, with Bonferroni's correction for a round's three tests.
VIOLATION_Z_THRESHOLD = get_critical_value(3) ** 0.5
# Learner responses to each new critic. They add no noise from Y, so they cost little variance.
STEPS_PER_CRITIC = 2


def grow_spans(
    spans: Spans,
    oracles: GameOracles,
    rng: np.random.Generator,
    history: History,
    *,
    n_iter: int,
    n_jobs: int | None = 1,
    verbose: bool | int = False,
) -> None:
    """Grow `spans` for at most `n_iter` rounds, leaving them solved."""
    with annotate_round(1):
        if _add_exact_bases(spans, oracles, rng):
            history.record(**spans.compute_objective(), violation=0.0)
            return
    players = [
        SpanCorrector.from_oracles(spans, name, oracles, rng, n_jobs) for name in spans.game.moments
    ]
    correct(
        players,
        spans.compute_objective,
        history,
        n_iter=n_iter,
        significant=VIOLATION_Z_THRESHOLD,
        verbose=verbose,
    )


@dataclass(frozen=True)
class SpanCorrector:
    """The players of one unknown and of the moment that identifies it."""

    spans: Spans
    name: str
    critic: OracleCritic
    learner: HalfSampleRegression
    has_products: bool
    stage: LinearStage
    exogenous_learner: HalfSampleRegression | None

    @classmethod
    def from_oracles(
        cls,
        spans: Spans,
        name: str,
        oracles: GameOracles,
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> SpanCorrector:
        game = spans.game
        X = game.inputs[name]
        stage, slot = LinearStage(game.stage(name)), oracles.learners[name]

        def make_learner(inputs: Array) -> HalfSampleRegression:
            return HalfSampleRegression(slot, inputs, game.weights, rng, n_jobs, game.clusters)

        critic = OracleCritic.make_cross_fitted(game, name, oracles.critics[name], rng, n_jobs)
        learner = make_learner(X)
        exogenous_learner = make_learner(X * stage.exogenous) if stage.exogenous.any() else None
        players = slot, oracles.critics[name]
        has_products = all(getattr(player.oracle, "interacts", False) for player in players)
        return cls(spans, name, critic, learner, has_products, stage, exogenous_learner)

    def improve(self) -> float:
        spans, name, covariate_violation = self.spans, self.name, -np.inf
        # Nonlinearity in a covariate is added to both spans first. In the critic's span alone, it
        # would act as an invalid instrument.
        if self.exogenous_learner is not None:
            share = spans.game.moments[name].share
            predictor, fitted = self.exogenous_learner(
                -share * spans.compute_orthogonal_residual(name)
            )
            covariate_violation = spans.measure_violation(name, -fitted)
            if covariate_violation >= VIOLATION_Z_THRESHOLD:
                spans.add_critic(name, fitted)
                spans.add_learner(name, Response(Masked(predictor, self.stage.exogenous), fitted))
                spans.solve()

        proposal_violation = self._try_proposals()
        critic_values = self.critic.expose(spans.compute_orthogonal_residual(name))
        instrument_violation = spans.measure_violation(name, critic_values)
        if instrument_violation >= VIOLATION_Z_THRESHOLD:
            spans.add_critic(name, critic_values)
            for _ in range(STEPS_PER_CRITIC):
                response = self.learner(spans.compute_direction(name))
                spans.add_learner(name, response)
                unexplained = response.fitted - spans.project(name, response.fitted)
                spans.add_critic(name, self.critic.expose(unexplained))  # Its first stage.
                spans.solve()
        return max(covariate_violation, proposal_violation, instrument_violation)

    def _try_proposals(self) -> float:
        """Try least-squares fits to the residual, net of a linear control function.

        They have more detail than a critic's fit, but may be confounded. So each is added only if
        its first stage detects a violation, and `Spans.solve` then estimates its coefficient.
        """
        spans, name, stage, violation = self.spans, self.name, self.stage, 0.0
        rows, target = spans.game.moments[name].share > 0, self._compute_proposal_target()
        if self.has_products and (products := fit_products(stage, stage.X, target[rows])):
            first_stage = np.zeros(len(rows))
            first_stage[rows] = predict_at_first_stage(stage, products)
            response = Response(products, products.predict(spans.game.inputs[name]))
            if violation := self._add_proposal(response, first_stage):
                target = self._compute_proposal_target()
        response = self.learner(target)
        if spans.compute_z_statistic(name, response.fitted, target) < VIOLATION_Z_THRESHOLD:
            return violation
        first_stage = self.critic.expose(response.fitted - spans.project(name, response.fitted))
        return max(violation, self._add_proposal(response, first_stage))

    def _add_proposal(self, response: Response, first_stage: Array) -> float:
        """Add both to the spans and return the violation, or return 0 if that is insignificant."""
        spans, name = self.spans, self.name
        violation = abs(spans.measure_violation(name, first_stage))  # The sign is arbitrary.
        if violation < VIOLATION_Z_THRESHOLD:
            return 0.0
        spans.add_learner(name, response)
        spans.add_critic(name, first_stage)
        spans.solve()
        return violation

    @cached_property
    def _control_terms(self) -> tuple[Design, Design]:
        """The linear first stage's residuals, alone and after the treatments."""
        V = make_first_stage_residuals(self.stage, self.stage.fitted)
        return V, self.stage.treatments.concatenate(V)

    def _compute_proposal_target(self) -> Array:
        """The OLS residual, less the error that the linear first stage's residual predicts."""
        rows, (V, regressors) = self.spans.game.moments[self.name].share > 0, self._control_terms
        error, control = -self.spans.compute_residual(self.name)[rows], np.zeros(len(rows))
        control[rows] = V @ regressors.regress(error)[V.width :]
        return self.spans.compute_ols_residual(self.name, control)


def _add_exact_bases(spans: Spans, oracles: GameOracles, rng: np.random.Generator) -> bool:
    """If every oracle is a projection, add bases of their classes and solve the game exactly."""
    game, bases = spans.game, []
    if not all(slot.wraps_estimator() for slot in oracles.list_oracles()):
        return False
    for name, X in game.inputs.items():
        rows, Z, weights = select_moment_rows(game, name)
        learners = recover_basis(oracles.learners[name], X, game.weights, rng)
        critics = learners and recover_basis(oracles.critics[name], Z, weights, rng)
        if not learners or not critics:
            return False
        values = np.zeros((len(game), len(critics)))
        values[rows] = np.column_stack([critic.fitted for critic in critics])
        bases.append((name, learners, values))
    spans.monotone = ()  # A projection's class is a linear space.
    for name, learners, values in bases:
        spans.add_learner(name, *learners)
        spans.add_critic(name, values)
    spans.solve()
    return True
