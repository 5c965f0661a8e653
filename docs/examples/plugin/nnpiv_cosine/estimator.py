"""An estimator. Its base class provides validation, `predict`, `summary` and saving."""

from typing import Any

import numpy as np

from nnpiv_core.plugin import History, OneStageEstimator, Problem, reduce, train
from nnpiv_cosine.oracles import CosineSeries
from nnpiv_cosine.players import CosineCritic, CosineLearner


class CosineGMM(OneStageEstimator):
    """Two cosine series play the game by gradient steps, about the linear IV solution."""

    def __init__(self, n_terms: int = 4, n_epochs: int = 40, random_state: Any = None) -> None:
        self.n_terms = n_terms
        self.n_epochs = n_epochs
        self.random_state = random_state

    def _solve(self, problem: Problem, rng: np.random.Generator) -> None:
        reduction = reduce(problem, "linear", standardize=True, prune=True)
        game, history = reduction.game, History()

        def initialize_player(X: np.ndarray, learning_rate: float) -> tuple[int, float, np.ndarray]:
            width = 1 + self.n_terms * X.shape[1]
            return self.n_terms, learning_rate / width, np.zeros(width)

        learner = CosineLearner(*initialize_player(game.inputs["g"], learning_rate=0.5))
        critic = CosineCritic(*initialize_player(game.moments["g"].instruments, learning_rate=2.0))
        epochs = train(
            game, learner, critic, history, rng.permutation, n_epochs=self.n_epochs, batch_size=100
        )
        late_snapshots = list(epochs)[self.n_epochs // 2 :]
        series = CosineSeries(self.n_terms, np.mean(late_snapshots, axis=0))
        self.functions_, self.history_ = reduction.restore({"g": series}), history.arrays()
