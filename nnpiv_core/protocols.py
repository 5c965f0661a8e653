"""What a backend supplies, and what the solvers require of their players.

X is the same in every round of a game and only the target changes. So an oracle is bound to X
once, where it can bin, sort or factorise, and the bound oracle then fits many targets.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.random import Generator
from numpy.typing import NDArray

type Array = NDArray[Any]
type Vector = Any
"""A NumPy array or a backend's own tensor. The core only does arithmetic on it."""
type Values = Mapping[str, Vector]
"""One vector for each unknown, or for each moment's critic, with an entry for every row."""


class Predictor(Protocol):
    """A fitted function. It must pickle, and should hold no training rows."""

    def predict(self, X: Array, /) -> Array:
        """One value for each row of X."""


class Response(NamedTuple):
    """An oracle's result: the function, and its values on the rows that the oracle is bound to."""

    predictor: Predictor
    fitted: Array


class BoundRegression(Protocol):
    """A regression oracle that is bound to its rows."""

    def __call__(self, target: Array, seed: int, /) -> Response:
        """Minimise the weighted mean of `(u(X) - target)^2`. Draw randomness from `seed` alone."""


class RegressionOracle(Protocol):
    """Weighted least squares over a class of functions."""

    def bind(self, X: Array, weights: Array | None, /) -> BoundRegression:
        """Prepare X. `weights` are positive with mean one, or None when they are all equal."""


class BoundClassification(Protocol):
    """A weighted-classification oracle that is bound to its rows."""

    def __call__(self, labels: Array, weights: Array, seed: int, /) -> Response:
        """Minimise the weighted mean of `u(X) != labels`. Labels and predictions are 0 or 1.

        The weights have mean one and may contain zeros. Both labels have some weight.
        """


class ClassificationOracle(Protocol):
    """Weighted binary classification over a class of functions."""

    def bind(self, X: Array, /) -> BoundClassification:
        """Prepare X."""


@runtime_checkable
class Mergeable(Protocol):
    """A predictor whose weighted sums are quicker to evaluate as one object. Optional."""

    @classmethod
    def merge(cls, predictors: list[Any], weights: list[float], /) -> Predictor:
        """The weighted sum of predictors of this class."""


class Transformer(Protocol):
    """Features of some columns. It must pickle."""

    def transform(self, X: Array, /) -> Array:
        """A matrix with a row for each row of X."""


@dataclass(frozen=True)
class Block:
    """Features that share one ridge penalty.

    Scale them so that their coefficients have equal prior variance, and put the smoothest first.

    Attributes:
        kind: The block's name in reports, such as `"spline"`.
        columns: The input columns that it reads.
        features: Transforms those columns.
        size: The number of features.
        rivals: The number of candidate blocks that were searched, for the multiplicity penalty.
    """

    kind: str
    columns: tuple[int, ...]
    features: Transformer
    size: int
    rivals: float = 1.0

    def transform(self, X: Array) -> Array:
        return self.features.transform(X[:, self.columns])

    def reading(self, columns: Array) -> Block:
        """The block for a wider matrix, in which column j has the index `columns[j]`."""
        return replace(self, columns=tuple(columns[list(self.columns)].tolist()))


type BoundBasis = Callable[[Array, int], list[Block]]
"""Takes a matrix of screening targets, one in each column, and a seed."""


@runtime_checkable
class BasisOracle(Protocol):
    """A regression oracle that is linear in a basis, and exposes that basis."""

    def bind_basis(self, X: Array, weights: Array, column_mask: Array, /) -> BoundBasis:
        """Prepare X. Each block must read a column in `column_mask`.

        The caller supplies the constant and the linear terms.
        """


class DebiasingWeights[Request, Representer](Protocol):
    """The role `"weights"`: the function q of the instruments with `E[q f] = E[m(f)]`."""

    def represent(self, request: Request, rng: Generator, /) -> Representer:
        """Solve for q on one moment's rows."""


class Recorder(Protocol):
    """Stores a loop's metrics."""

    def record(self, **metrics: float) -> None:
        """Append one round's metrics."""


class Critic(Protocol):
    """Regresses a residual on the instruments, refitting in each round."""

    def expose(self, residual: Array, /) -> Array:
        """Maximise the mean of `2 residual f - f^2`; return f on every row of the game."""


class Learner(Protocol):
    """Adds one function to an ensemble in each round."""

    def respond(self, direction: Array, round_number: int, /) -> Response:
        """The function to add. Rounds count from 1, and again from 1 after a burn-in."""


class Corrector(Protocol):
    """The critic and the learner of one moment, who extend the spans of their past responses."""

    def improve(self) -> float:
        """Correct the moment violation that the critic finds, and return its z statistic."""


class GradientLearner[Batch](Protocol):
    """All the unknowns of a game, as functions that take a gradient step on each minibatch.

    A batch is a `Game` on some rows. Vectors in and out carry no gradient history.
    """

    def values(self, batch: Batch, /) -> Values:
        """Each unknown on the batch's rows."""

    def step(self, batch: Batch, direction: Callable[[Values], Values], /) -> None:
        """Evaluate the unknowns u, get `d = direction(u)`, and step to raise `mean(2 d u)`.

        d is held fixed, and already includes the sample weights and every penalty on outputs.
        """

    def snapshot(self) -> Any:
        """A copy of the current unknowns, which later steps do not modify."""


class GradientCritic[Batch](Protocol):
    """The critics of all the moments of a game, which take a gradient step on each minibatch."""

    def expose(self, batch: Batch, residuals: Values, /) -> Values:
        """Each moment's critic on the batch's rows: half of d payoff / d residual."""

    def payoff(self, batch: Batch, residuals: Values, /) -> Vector:
        """The critics' payoff on the batch, as a scalar."""

    def step(self, batch: Batch, residuals: Values, /) -> Vector:
        """Step to raise the payoff, and return the payoff from before the step."""
