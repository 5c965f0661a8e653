"""Gradient players for the adversarial loop, in plain NumPy."""

from collections.abc import Callable
from dataclasses import dataclass

from nnpiv_core.plugin import Array, Game, Values
from nnpiv_cosine.oracles import make_cosine_basis


@dataclass(repr=False)
class CosineLearner:
    """g, as a cosine series."""

    n_terms: int
    learning_rate: float
    coefficients: Array

    def values(self, batch: Game) -> Values:
        return {"g": make_cosine_basis(batch.inputs["g"], self.n_terms) @ self.coefficients}

    def step(self, batch: Game, direction: Callable[[Values], Values]) -> None:
        basis = make_cosine_basis(batch.inputs["g"], self.n_terms)
        row_gradient = direction({"g": basis @ self.coefficients})["g"]
        self.coefficients += self.learning_rate * row_gradient @ basis / len(batch)

    def snapshot(self) -> Array:
        return self.coefficients.copy()


@dataclass(repr=False)
class CosineCritic:
    """The critic of g's moment, as a cosine series."""

    n_terms: int
    learning_rate: float
    coefficients: Array

    def expose(self, batch: Game, residuals: Values) -> Values:
        basis = make_cosine_basis(batch.moments["g"].instruments, self.n_terms)
        return {"g": basis @ self.coefficients}

    def payoff(self, batch: Game, residuals: Values) -> float:
        return batch.payoff(residuals, self.expose(batch, residuals))

    def step(self, batch: Game, residuals: Values) -> float:
        initial_payoff = self.payoff(batch, residuals)
        row_gradient = batch.weights * (residuals["g"] - self.expose(batch, residuals)["g"])
        basis = make_cosine_basis(batch.moments["g"].instruments, self.n_terms)
        self.coefficients += self.learning_rate * row_gradient @ basis / len(batch)
        return initial_payoff
