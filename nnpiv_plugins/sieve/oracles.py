"""Oracles that fit the bases of several backends jointly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from nnpiv_core.plugin import Array, BasisOracle, BoundBasis, make_oracle
from nnpiv_plugins.common.bases.oracles import BasisClassification, BasisRegression


@dataclass(repr=False, eq=False)
class Pooled:
    """One penalised regression on the blocks of several backends.

    Args:
        backends: The names of backends whose oracles implement `bind_basis`.
    """

    needs_dummies: ClassVar[bool] = False

    backends: Sequence[str] = ("spline", "kernel")

    def bind_basis(self, X: Array, weights: Array, column_mask: Array) -> BoundBasis:
        oracles = [make_oracle(name, "regression") for name in self.backends]
        if not all(isinstance(oracle, BasisOracle) for oracle in oracles):
            raise TypeError(f"Each of backends must implement bind_basis; got {self.backends!r}.")
        bases = [oracle.bind_basis(X, weights, column_mask) for oracle in oracles]
        return lambda screening_targets, seed: [
            block for basis in bases for block in basis(screening_targets, seed)
        ]


class SieveRegression(Pooled, BasisRegression):
    """See `Pooled` for the parameters."""


class SieveClassification(Pooled, BasisClassification):
    """The sign of a `SieveRegression` on labels of -1 and 1."""
