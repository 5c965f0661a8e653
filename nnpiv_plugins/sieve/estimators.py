"""The self-tuning estimators."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from nnpiv_core.plugin import (
    CANDIDATES,
    Array,
    FittedFunction,
    Game,
    GameEstimator,
    NestedEstimator,
    OneStageEstimator,
    Predictor,
    Problem,
    ResolvedOracle,
    Schema,
    Table,
    check_choice,
    resolve_oracle,
    track_progress,
)
from nnpiv_plugins.common.centering.levels import remove_level_slopes
from nnpiv_plugins.common.centering.reduction import reduce
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.fixed_critic import FixedCritic
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.proposals.reporting import ProposalWeight, record_proposals
from nnpiv_plugins.common.stages import iter_stages
from nnpiv_plugins.sieve.constraints import parse_monotone_signs, report_violation
from nnpiv_plugins.sieve.monotone import project_monotone
from nnpiv_plugins.sieve.solver import TermDof, solve_stage

# A term on more columns is reported in `choices_` by its column count.
MAX_NAMED_COLUMNS = 4


@dataclass(repr=False, eq=False)
class AutomaticEstimator(GameEstimator):
    """Fits each unknown in turn from its moment condition, over the terms of `backends`."""

    backends: Sequence[Any] = CANDIDATES
    _: KW_ONLY
    center: str = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool | int = False

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        check_choice("center", self.center, ("auto", "linear"))
        candidates = self._get_candidates()
        prune = not any(candidate.user_supplied for candidate in candidates)
        self._get_monotone_signs(problem.inputs["g"])
        game, payoff = problem.game, 0.0
        functions: dict[str, FittedFunction] = {}
        choices: dict[str, float] = {}
        controls: dict[str, ControlSet] = {}
        proposals: dict[str, list[ProposalWeight]] = {}
        selector = ControlSelector(candidates, rng, self.n_jobs, is_pilot=self._is_pilot)

        def predict_unknown(name: str) -> Array:
            X = functions[name].scaler.transform(game.inputs[name])
            return functions[name].predict_scaled(X, game.moments[name].absorbed)

        stages = iter_stages(game, predict_unknown)
        for name, stage, is_last in track_progress(
            stages, "unknowns", self.verbose, len(game.inputs)
        ):
            # The slopes are solved with the other terms, so only the mean is removed first.
            reduction = reduce(replace(problem, game=stage), "mean", standardize=True, prune=prune)
            signs = self._encode_signs(reduction.functions[name])
            # Per-level slopes would bypass `monotonic_cst`.
            has_level_slopes = bool(candidates) and not signs
            category_count = len(problem.inputs[name].coded) * has_level_slopes
            stage = remove_level_slopes(reduction.game, category_count)
            linear = LinearStage(stage)
            controls[name] = selector.select_controls(linear)
            function, term_dof, proposals[name] = solve_stage(controls[name], selector, is_last)
            if signs:
                unconstrained, function = function, project_monotone(function, linear, signs)
                if not self._in_fold:
                    self.notes_ += report_violation(unconstrained, function, linear, signs)
            functions |= reduction.restore({name: function}, has_level_slopes)
            choices |= _describe_terms(name, term_dof, functions[name])
            payoff += np.nan if self._in_fold else _compute_payoff(stage, function)
        self.functions_, self.choices_, self._controls = functions, choices, controls
        record_proposals(self, proposals)
        self.history_ = {"payoff": np.array([payoff]), "objective": np.array([payoff])}

    def _encode_signs(self, function: FittedFunction) -> dict[int, int]:
        """The monotonicity signs, by index among the encoded columns of `function`."""
        signs = self._get_monotone_signs(function.schema)
        sources = function.schema.get_source_columns()[function.scaler.columns].tolist()
        return {index: signs[source] for index, source in enumerate(sources) if source in signs}

    def _is_compact(self) -> bool:
        return not any(candidate.needs_dummies() for candidate in self._get_candidates())

    def _takes_weights(self) -> bool:
        return all(candidate.takes_weights() for candidate in self._get_candidates())

    def _is_linear(self) -> bool:
        return all(candidate.is_linear() for candidate in self._get_candidates())

    def _get_candidates(self) -> list[ResolvedOracle]:
        backends = self.backends if isinstance(self.backends, list | tuple) else [self.backends]
        candidates = [resolve_oracle("backends", backend, "regression") for backend in backends]
        for key in (key for candidate in candidates for key in candidate.list_positional_params()):
            raise ValueError(
                "An oracle in backends receives different columns at each step, so its params "
                f"cannot contain {key!r}. For a monotone fit, use monotonic_cst."
            )
        return candidates


@dataclass(repr=False, eq=False)
class NPIV(AutomaticEstimator, OneStageEstimator):
    """One-stage IV regression with nothing to tune.

    `g = slopes' D + curves(D, X) + m(X)`, for treatments D and covariates X. The slopes are those
    of 2SLS with learned controls and a leave-out first stage. Curves and interactions from all the
    backends are fitted jointly, with penalties from the marginal likelihood.

    Args:
        backends: The sources of nonlinear terms: backend names, oracles, or scikit-learn
            regressors. They impose no constraints. With `[]` the fit is linear IV.
        monotonic_cst: 1 for each column of T in which g must increase, and -1 for each in which
            it must decrease: a dict by name or index, or a list with 0 for the others.
        center: `"auto"` or `"linear"`, which are equivalent: the penalty is on curvature.
        random_state: A seed or a NumPy generator.
        n_jobs: With 2, a backend without `bind_basis` fits its two half-samples in parallel.
        verbose: Whether to show a progress bar.

    Attributes:
        choices_: Each term in use, with its degrees of freedom.
        proposal_weights_: The weight of each proposed curve. The summary gives the reasons.
    """

    absorbs = True

    monotonic_cst: Any = field(default=None, kw_only=True)

    def _get_monotone_signs(self, T: Table | Schema) -> dict[int, int]:
        return parse_monotone_signs(self.monotonic_cst, T)


class NestedNPIV(AutomaticEstimator, NestedEstimator):
    """Nested IV regression with nothing to tune: `NPIV` for g, then for h with the target `W g`.

    The arguments and attributes are those of `NPIV`, except `monotonic_cst`.
    """


def _compute_payoff(stage: Game, function: Predictor) -> float:
    """The fixed critic's payoff, which detects misspecification outside the solver's basis."""
    critic = FixedCritic.from_subsample(stage)
    values = {name: function.predict(X) for name, X in critic.game.inputs.items()}
    return float(critic.compute_row_payoffs(values).mean())


def _describe_terms(name: str, term_dof: TermDof, function: FittedFunction) -> dict[str, float]:
    labels = function.schema.get_feature_names()
    choices: dict[str, float] = defaultdict(float)
    for (kind, columns), dof in term_dof.items():
        names = [str(labels[function.scaler.columns[index]]) for index in columns]
        arguments = ", ".join(names) if len(names) <= MAX_NAMED_COLUMNS else f"{len(names)} columns"
        term = "linear terms" if kind == "linear" else f"{kind}({arguments})"
        choices[f"{name}: {term}, degrees of freedom"] += dof
    return {term: round(float(dof), 1) for term, dof in choices.items() if dof >= 0.05}
