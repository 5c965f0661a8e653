"""The base class of the ensemble estimators: oracle parameters and centring."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nnpiv_core.plugin import (
    ENSEMBLE_BACKEND,
    GameEstimator,
    GameOracles,
    Problem,
    ResolvedOracle,
    WeightedSum,
    annotate_round,
    check_count,
    get_catalog,
    is_auto,
    make_oracle,
    resolve_oracle,
)
from nnpiv_plugins.common.centering.center import Curves, resolve_center
from nnpiv_plugins.common.centering.reduction import (
    Reduction,
    make_center_selector,
    reduce,
    scale_columns,
)
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.proposals.reporting import record_proposals
from nnpiv_plugins.ensemble.constraints import mark_free_learners
from nnpiv_plugins.ensemble.named_columns import attach_column_names


@dataclass(repr=False, eq=False, kw_only=True)
class EnsembleKeywords:
    """The keywords that follow each ensemble estimator's own arguments."""

    backend: str = ENSEMBLE_BACKEND
    center: str | None = "auto"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool | int = False


class EnsembleEstimator(EnsembleKeywords, GameEstimator):
    """An estimator whose players refit oracles. A subclass implements `_play`."""

    _learner_role: ClassVar[str]
    # Whether the game has no stopping rule, so that it would add noise to a curved centre.
    _shrinks_departures: ClassVar[bool] = False
    _learner_slots: ClassVar[dict[str, str]] = {"g": "learner"}

    adversary: Any
    n_iter: int

    def set_params(self, **params: Any) -> Any:
        """Set parameters. `learner__max_depth` and similar keys set a backend's parameters."""
        for slot, role in self._get_slot_roles().items():
            value = params.get(slot, getattr(self, slot))
            if isinstance(value, str) and any(key.startswith(f"{slot}__") for key in params):
                backend = params.get("backend", self.backend) if is_auto(value) else value
                params[slot] = make_oracle(backend, role)
        return super().set_params(**params)

    def _play(
        self, reduction: Reduction, oracles: GameOracles, rng: np.random.Generator
    ) -> dict[str, WeightedSum]:
        """Solve the centred game, setting `history_`."""
        raise NotImplementedError

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        check_count("n_iter", self.n_iter)
        check_count("n_burn_in", self._get_burn_in(), minimum=0)
        with annotate_round(1):
            oracles = self._resolve_oracles(problem)
        selector = make_center_selector(self, rng)
        curves: dict[str, Curves] = {}
        if is_auto(self.center) and self._resolve_center(oracles) == "linear":
            curves = self._make_curve_fitters(oracles, len(problem.game), rng)
        with annotate_round(1):
            reduction = self._reduce(problem, oracles, curves, selector)
        if curves and self._shrinks_departures:
            reduction = reduction.shrink_departures()
        self._controls = reduction.controls
        record_proposals(self, reduction.proposal_weights)
        departures = self._play(reduction, oracles, rng)
        self.functions_ = reduction.restore(
            {name: departure.merge_terms() for name, departure in departures.items()}
        )

    def _reduce(
        self,
        problem: Problem,
        oracles: GameOracles,
        curves: dict[str, Curves],
        selector: ControlSelector | None,
    ) -> Reduction:
        center, prune = self._resolve_center(oracles), not oracles.takes_all_columns()
        return reduce(
            problem,
            center,
            standardize=center is not None,
            prune=prune,
            curves=curves,
            selector=selector,
        )

    def _make_curve_fitters(
        self, oracles: GameOracles, n_rows: int, rng: np.random.Generator
    ) -> dict[str, Curves]:
        """By unknown, the fitter of the default centre's nonlinear terms."""
        raise NotImplementedError

    def _resolve_center(self, oracles: GameOracles) -> str | None:
        return resolve_center(
            self.center, any(slot.may_be_monotone() for slot in oracles.learners.values())
        )

    def _is_compact(self) -> bool:
        """A category's effects are part of a linear centre, so only there can they be absorbed."""
        oracles = self._resolve_oracles()
        needs_dummies = any(slot.needs_dummies() for slot in oracles.list_oracles())
        return self.absorbs and self._resolve_center(oracles) == "linear" and not needs_dummies

    def _takes_weights(self) -> bool:
        return all(slot.takes_weights() for slot in self._resolve_oracles().list_oracles())

    def _get_slot_roles(self) -> dict[str, str]:
        learners = dict.fromkeys(self._learner_slots.values(), self._learner_role)
        return learners | {"adversary": "regression"}

    def _is_linear(self) -> bool:
        learners = self._resolve_oracles().learners.values()
        return self._learner_role == "regression" and all(slot.is_linear() for slot in learners)

    def _get_candidates(self) -> list[ResolvedOracle]:
        """The default backends, and any other that a regression slot names."""
        oracles = self._resolve_oracles()
        slots = oracles.learners if self._learner_role == "regression" else oracles.critics
        candidates = {candidate.source: candidate for candidate in super()._get_candidates()}
        for slot in slots.values():
            if not (slot.user_supplied or slot.list_positional_params()):
                candidates[slot.source] = slot
        return list(candidates.values())

    def _get_burn_in(self) -> int:
        return getattr(self, "n_burn_in", 0)

    def _resolve_oracles(self, problem: Problem | None = None) -> GameOracles:
        """With `problem`, a user's estimator can refer to its slot's columns by name."""
        get_catalog().find_manifest("backend", self.backend)
        learners = {
            name: resolve_oracle(slot, getattr(self, slot), self._learner_role, self.backend)
            for name, slot in self._learner_slots.items()
        }
        adversaries = self.adversary
        if not isinstance(adversaries, list | tuple):
            adversaries = [adversaries] * len(learners)
        if len(adversaries) != len(learners):
            raise ValueError(
                f"adversary must be one oracle, or one for each of the {len(learners)} moments; "
                f"got {len(adversaries)}."
            )
        critics = [
            resolve_oracle("adversary", adversary, "regression", self.backend)
            for adversary in adversaries
        ]
        oracles = GameOracles(learners, dict(zip(learners, critics, strict=True)))
        if problem is None:
            return oracles
        oracles = attach_column_names(oracles, problem, standardize=self.center is not None)
        if not any(slot.may_be_monotone() for slot in oracles.learners.values()):
            return oracles
        game, _ = scale_columns(problem, standardize=self.center is not None, prune=False)
        return mark_free_learners(oracles, game, self._learner_role)
