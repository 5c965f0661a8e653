"""A target for `debias`: any callable that is linear in the function and works row by row."""

from collections.abc import Callable
from dataclasses import dataclass

from nnpiv_core.plugin import Array, Table


@dataclass(frozen=True)
class Shift:
    """`E[g(T with column + amount) - g(T)]`: the effect of adding `amount` to every row's dose."""

    column: str | int
    amount: float

    def __call__(self, function: Callable[[Table], Array], X: Table) -> Array:
        shifted = X.with_column(self.column, X.column(self.column) + self.amount)
        return function(shifted) - function(X)
