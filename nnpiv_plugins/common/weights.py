"""The request to a backend in the role `"weights"`, and its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from nnpiv_core.plugin import Array, ResolvedOracle
from nnpiv_plugins.common.controls.control_set import ControlSet
from nnpiv_plugins.common.linear.balance import Balance, Population
from nnpiv_plugins.common.linear.stage import LinearStage

# An integer column with at most this many values is conditioned on by level.
MAX_INTEGER_LEVELS = 50

Features = Callable[[Array], Array]
"""Maps encoded, standardized inputs to features, row by row."""


class Functional(Protocol):
    """Linear functionals m of one unknown. Results have a column for each."""

    @property
    def ones(self) -> Array:
        """m(1) on every row."""

    def rows(self, function: Features, /) -> Array:
        """m(function) on every row, for a function that returns a vector."""

    def means(self, features: Features, width: int, /) -> Array:
        """`E_n[m(f)]`, with a row for each of about `width` features f."""

    def screening_targets(self) -> Array:
        """Columns, on every row, that a basis should be able to approximate."""


@dataclass(frozen=True)
class WeightsRequest:
    """A request for q(Z) on a stage's rows, with `E[q f(X)] = E_n[m(f)]` for every function f.

    Attributes:
        stage: One moment restricted to its rows, with standardized columns `X` and `Z`.
        functional: The m, one for each target.
        population: The rows that m is averaged over.
        moved: A mask of the inputs that some m changes.
        given: A mask of the inputs that some m conditions on.
        n_strata: How many of the stage's absorbed factors, from the first, may change an effect.
        pilot: The cross-fitted estimate, on the stage's rows.
        pilot_means: `E_n[m]` of that estimate.
        candidates: The backends for nonlinear controls and first stages. There may be none.
        basis: The backend whose features f ranges over; or None, if the treatments enter
            linearly.
        curvature: Multiplies the size of the nonlinearity that the bias bound allows for.
        repeat_index: Which of a `Coefficient`'s `n_repeats` this is.
    """

    stage: LinearStage
    functional: Functional
    population: Population
    moved: Array
    given: Array
    n_strata: int
    pilot: Array
    pilot_means: Array
    candidates: Sequence[ResolvedOracle]
    basis: ResolvedOracle | None
    curvature: float
    repeat_index: int = 0

    @cached_property
    def slope_means(self) -> Array:
        """`E_n[m(D)]`, by treatment D."""
        treatments = ~self.stage.exogenous
        return self.functional.means(lambda X: X[:, treatments], len(treatments))


class Representer(NamedTuple):
    """The backend's result. `debias` then corrects q to balance all linear terms exactly.

    Attributes:
        values: q, with a column for each target.
        bias: Independent components of the remaining bias, each a row of standard deviations.
        balance: Controls and first stages for that correction, if not the stage's linear ones.
        controls: How those controls were selected, for the diagnostics and the standard error.
    """

    values: Array
    bias: Array | None = None
    balance: Balance | None = None
    controls: ControlSet | None = None
