"""Comparing backends on the user's own data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone

from nnpiv_core.plugin import (
    COMPARED,
    ENSEMBLE_BACKEND,
    Report,
    Summarized,
    is_auto,
    make_generator,
    make_oracle,
)
from nnpiv_plugins.common.cross_fitting import CrossFitting, read_estimator_and_sample
from nnpiv_plugins.common.fixed_critic import FixedCritic


@dataclass(frozen=True, repr=False)
class Comparison(Summarized):
    """Held-out payoffs, in squared units of Y. Each attribute is by backend, the best first.

    Attributes:
        payoff: The held-out payoff. Lower is better, and the truth has zero on average.
        std_error: Its standard error, given the fitted functions.
        gap_std_error: The standard error of its gap from the best. The rows are paired.
        fit_seconds: The mean wall time of a fit to one training fold.
    """

    payoff: dict[str, float]
    std_error: dict[str, float]
    gap_std_error: dict[str, float]
    fit_seconds: dict[str, float]

    @property
    def best(self) -> str:
        """The backend with the lowest payoff."""
        return next(iter(self.payoff))

    def summary(self) -> Report:
        """One row for each backend."""
        rows = [
            (
                name,
                payoff,
                self.std_error[name],
                payoff - self.payoff[self.best],
                self.gap_std_error[name],
                round(self.fit_seconds[name], 3),
            )
            for name, payoff in self.payoff.items()
        ]
        return Report(
            "Held-out payoff under one fixed critic",
            ("backend", "payoff", "std. error", "gap to best", "its std. error", "seconds per fit"),
            rows,
            ["Lower is better. A gap under two standard errors is not significant."],
        )


def compare_backends(
    estimator: Any,
    *data: Any,
    backends: Sequence[str] = COMPARED,
    n_folds: int = 5,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | int = False,
    **keywords: Any,
) -> Comparison:
    """Cross-fit an ensemble estimator with each backend, and score all with one fixed critic.

    Args:
        estimator: An ensemble estimator, its name, or an adapter that holds one. Each backend
            fills the slots that are `"auto"`.
        *data: The arguments of its `fit`.
        backends: Names from `list_backends()`. The default is four that need no extra.
        n_folds: The number of folds.
        random_state: Seeds the folds, and the estimator if it has no seed of its own.
        n_jobs: How many fits joblib runs at once. The payoffs do not depend on it.
        verbose: Whether to show a progress bar.
        **keywords: More data for `fit`, such as `sample_weight`, `groups` and `absorb`.
    """
    estimator, sample = read_estimator_and_sample(
        compare_backends, estimator, data, keywords, random_state
    )
    names = [backends] if isinstance(backends, str) else list(dict.fromkeys(backends))
    if not names:
        raise ValueError("backends is empty. Give names from list_backends().")
    candidates = [_clone_with_backend(estimator, name) for name in names]
    cross_fitting = CrossFitting(n_folds, 1, n_jobs, verbose)
    results = cross_fitting.predict_out_of_fold(candidates, sample, make_generator(random_state))
    fits, critic = dict(zip(names, results, strict=True)), FixedCritic(sample.problem.game)
    payoffs = {name: critic.compute_row_payoffs(values) for name, (values, _) in fits.items()}
    names.sort(key=lambda name: payoffs[name].mean())
    return Comparison(
        {name: float(payoffs[name].mean()) for name in names},
        {name: critic.compute_std_error(payoffs[name]) for name in names},
        {name: critic.compute_std_error(payoffs[name] - payoffs[names[0]]) for name in names},
        {name: fits[name][1] for name in names},
    )


def _clone_with_backend(estimator: Any, backend: str) -> Any:
    """A copy whose slots contain oracles, not names, so that workers need no registry lookup."""
    if not hasattr(estimator, "_get_slot_roles"):
        raise TypeError(
            f"{type(estimator).__name__} has no backend parameter. Give an ensemble estimator, "
            "such as EnsembleIVL2()."
        )

    def resolve_slot(value: Any, role: str) -> Any:
        if isinstance(value, list | tuple):
            return [resolve_slot(item, role) for item in value]
        if isinstance(value, str):
            return make_oracle(backend if is_auto(value) else value, role)
        return value

    roles = estimator._get_slot_roles()
    slots = {slot: resolve_slot(getattr(estimator, slot), role) for slot, role in roles.items()}
    # `backend` fills no slot, so it is reset to the default, which every worker has.
    return clone(estimator).set_params(**slots, backend=ENSEMBLE_BACKEND)
