"""The game, as data.

    minimise over unknowns u:  sum over moments of max_f E_n[share (2 r f - f^2)] + mu E_n[|u|^2]
    where r = sum over unknowns of coefficient * u - target

One stage, nested, W, subsets and sample weights are all instances. So are fixed effects: a critic f
that is orthogonal to them has a payoff that does not depend on them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

from nnpiv_core.protocols import Values, Vector

sum_terms = partial(reduce, add)
"""`sum` without the initial `0 +`, which on a small tensor costs as much as any addition."""


@dataclass(frozen=True)
class Moment:
    """The condition `E[residual - effects | instruments] = 0`.

    Attributes:
        share: n/p on the p rows that the moment uses, and zero on the rest.
        absorbed: Columns of integer labels, each level of which has a free effect; or None.
        categories: Further instruments that are labels, with too many levels for dummies; or None.
    """

    instruments: Vector
    coefficients: Values
    target: Vector
    share: Vector
    absorbed: Vector = None
    categories: Vector = None

    def residual(self, values: Values) -> Vector:
        terms = (scale * values[name] for name, scale in self.coefficients.items())
        return sum_terms(terms) - self.target

    def map(self, change: Callable[[Vector], Vector]) -> Moment:
        coefficients = {name: change(scale) for name, scale in self.coefficients.items()}
        optional = self.absorbed, self.categories
        labels = (None if array is None else change(array) for array in optional)
        return Moment(
            change(self.instruments), coefficients, change(self.target), change(self.share), *labels
        )


@dataclass(frozen=True)
class Game:
    """Unknowns with their inputs, moments, and sample weights with mean one.

    Each moment is keyed by the unknown that it identifies, and involves no later unknown.
    `clusters` has one or two columns of integer labels, or is None if the rows are independent.
    """

    inputs: Values
    moments: Mapping[str, Moment]
    weights: Vector
    clusters: Vector = None

    def __len__(self) -> int:
        return len(self.weights)

    def mean(self, vector: Vector) -> Vector:
        """E_n, the weighted mean over rows."""
        return (self.weights * vector).mean()

    def residuals(self, values: Values) -> dict[str, Vector]:
        return {name: moment.residual(values) for name, moment in self.moments.items()}

    def directions(self, critics: Values) -> dict[str, Vector]:
        """`-sum over moments of coefficient * share * f`: each unknown's descent direction."""
        return {
            unknown: -sum_terms(
                moment.coefficients[unknown] * moment.share * critics[name]
                for name, moment in self.moments.items()
                if unknown in moment.coefficients
            )
            for unknown in self.inputs
        }

    def row_payoffs(self, residuals: Values, critics: Values) -> Vector:
        """`sum over moments of share * (2 r f - f^2)` on each row."""
        return sum_terms(
            moment.share * (2 * residuals[name] - critics[name]) * critics[name]
            for name, moment in self.moments.items()
        )

    def payoff(self, residuals: Values, critics: Values) -> Vector:
        return self.mean(self.row_payoffs(residuals, critics))

    def size(self, values: Values) -> Vector:
        """`E_n[|u|^2]`, the quantity that mu penalises."""
        return self.mean(sum_terms(value * value for value in values.values()))

    def about(self, values: Values) -> Game:
        """The game whose unknowns are deviations from `values`."""
        moments = {
            name: replace(moment, target=-moment.residual(values) * (moment.share > 0))
            for name, moment in self.moments.items()
        }
        return replace(self, moments=moments)

    def stage(self, unknown: str, earlier: Values | None = None) -> Game:
        """The one-stage game of `unknown` on its moment's rows, with earlier unknowns fixed.

        Without `earlier` they are zero, which suffices if the target is not used.
        """
        moment = self.moments[unknown]
        earlier = dict.fromkeys(self.inputs, 0.0) if earlier is None else earlier
        target = -moment.residual({**earlier, unknown: 0.0})
        restricted = replace(
            moment, coefficients={unknown: moment.coefficients[unknown]}, target=target
        )
        stage = replace(self, inputs={unknown: self.inputs[unknown]}, moments={unknown: restricted})
        return stage if moment.share.all() else stage.sample(moment.share > 0)

    def map(self, change: Callable[[Vector], Vector]) -> Game:
        """Apply `change` to every array: for example, to slice a minibatch or move to a device."""
        return Game(
            {name: change(X) for name, X in self.inputs.items()},
            {name: moment.map(change) for name, moment in self.moments.items()},
            change(self.weights),
            None if self.clusters is None else change(self.clusters),
        )

    def sample(self, rows: Vector) -> Game:
        """The game as if these rows were all the data: weights and shares are renormalised."""
        subsample = self.map(lambda array: array[rows])
        subsample = replace(subsample, weights=subsample.weights / subsample.weights.mean())
        moments = {
            name: replace(moment, share=moment.share / subsample.mean(moment.share))
            for name, moment in subsample.moments.items()
        }
        return replace(subsample, moments=moments)
