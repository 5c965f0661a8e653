"""The estimators whose critics are networks."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from nnpiv_core.plugin import NestedEstimator
from nnpiv_plugins.neural.base import NeuralEstimator, OneStageNeuralEstimator
from nnpiv_plugins.neural.defaults import Hyperparameters


@dataclass(repr=False, eq=False)
class AGMM(OneStageNeuralEstimator):
    """Minimise `max_f E_n[2 (g - Y) f - f^2] + mu E_n[g^2]`, where g and f are networks.

    Adversarial GMM (Dikkala, Lewis, Mackey and Syrgkanis, 2020). The keywords are those of
    `NeuralEstimator`, and `ols_weight`.

    Args:
        learner: A module from T to one value per row, or None for the default network.
        adversary: The same from Z.
    """

    learner: nn.Module | None = None
    adversary: nn.Module | None = None


@dataclass(repr=False, eq=False)
class AGMM2L2(NeuralEstimator, NestedEstimator):
    """The nested game with the penalty `mu E_n[g^2 + h^2]`, played by networks (Meza and Singh).

    The keywords are those of `NeuralEstimator`.

    Args:
        learnerh: A module from B to one value per row, or None for the default network.
        learnerg: The same from A.
        adversary1: The same from D.
        adversary2: The same from C.
    """

    _learner_slots: ClassVar[dict[str, str]] = {"g": "learnerg", "h": "learnerh"}
    _critic_slots: ClassVar[dict[str, str]] = {"g": "adversary1", "h": "adversary2"}
    _hyperparameters: ClassVar[Hyperparameters] = Hyperparameters(
        learner_l2=0.006, learner_lr=0.015, step_count=180
    )

    learnerh: nn.Module | None = None
    learnerg: nn.Module | None = None
    adversary1: nn.Module | None = None
    adversary2: nn.Module | None = None

    def predict(
        self,
        B: Any,
        A: Any = None,
        model: str | int = "avg",
        burn_in: int | str = "auto",
        alpha: float | None = None,
        *,
        device: Any = None,
    ) -> Any:
        """h(B), or `(h, g)` if A is given. The other arguments are those of `AGMM.predict`.

        With `alpha`, it is `(h, h_low, h_high)` or `(h, g, h_low, h_high, g_low, g_high)`.
        """
        inputs = {"h": B} if A is None else {"h": B, "g": A}
        return self._predict(inputs, model, burn_in, alpha, device)
