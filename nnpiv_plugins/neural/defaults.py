"""The values of the training parameters that are left at "auto"."""

import math
from dataclasses import dataclass
from typing import Any

from nnpiv_core.plugin import check_count, check_positive, is_auto

# The defaults were tuned on simulated designs with this row count, and scale from it.
REFERENCE_ROWS = 2000
# Above this row count, the bias from weight decay is most of the error.
LARGE_SAMPLE_ROWS = 20_000
BATCHES_PER_EPOCH = 6
MAX_BATCH_SIZE = 8192
USER_MODULE_LR = 3e-3
USER_MODULE_L2 = 1e-3
COLD_START_STEPS = 1200
# Adam moves each of p weights by about lr, so a step has norm `lr sqrt(p)`. With a smaller norm, a
# small module does not converge from a random initialisation within the burn-in.
MIN_STEP_NORM = 0.02
# `n_epochs="auto"` extends training to at most this multiple of the initial epoch count.
MAX_EPOCH_MULTIPLIER = 4
# In `debias`, this divides the initial step count of networks around a nonlinear centre.
PILOT_STEP_DIVISOR = 5


@dataclass(frozen=True)
class Hyperparameters:
    """An estimator's settings for its default networks, at `REFERENCE_ROWS` rows."""

    learner_norm_reg: float = 0.005
    learner_l2: float = 0.01
    adversary_l2: float = 0.01
    learner_lr: float = 0.01
    adversary_lr: float = 0.02
    step_count: int = 400
    # A critic that is estimated on a fixed number of draws gains precision only from a lower lr.
    sampled_critic: bool = False

    def scale_to_sample(
        self, n: float, user_weight_count: float, has_user_critic: bool
    ) -> dict[str, float]:
        """The settings for n rows. `user_weight_count` is zero for the default learner.

        mu falls as `1 / n`, and weight decay as `1 / sqrt(n)`. Above `LARGE_SAMPLE_ROWS`, weight
        decay falls faster, and the critics' learning rate falls too.
        """
        noise, damping = math.sqrt(REFERENCE_ROWS / n), min((LARGE_SAMPLE_ROWS / n) ** 0.35, 1)
        lr_scale = min(noise, 1) if self.sampled_critic else math.sqrt(damping)
        learner_l2, learner_lr = self.learner_l2, self.learner_lr
        adversary_l2, adversary_lr = self.adversary_l2, self.adversary_lr * lr_scale
        if user_weight_count:
            learner_l2 = min(learner_l2, USER_MODULE_L2)
            learner_lr = max(USER_MODULE_LR, MIN_STEP_NORM / user_weight_count**0.5)
        if has_user_critic:
            adversary_l2, adversary_lr = min(adversary_l2, USER_MODULE_L2), USER_MODULE_LR
        return {
            "learner_norm_reg": self.learner_norm_reg * noise**2,
            "learner_l2": learner_l2 * noise * damping,
            "adversary_l2": adversary_l2 * noise * damping,
            "learner_lr": learner_lr,
            "adversary_lr": adversary_lr,
        }


def choose_batch_size(n_rows: int) -> int:
    return min(max(math.ceil(n_rows / BATCHES_PER_EPOCH), 16), MAX_BATCH_SIZE)


def choose_epoch_count(n_rows: int, n_batches: int, n_steps: int) -> int:
    """Epochs for `n_steps` steps, scaled by `n_rows ** 0.25` above `REFERENCE_ROWS`."""
    return max(math.ceil(n_steps * max(n_rows / REFERENCE_ROWS, 1) ** 0.25 / n_batches), 9)


def choose_center_steps(n_rows: int) -> int:
    """The step count of the regressions that fit the default centre."""
    return min(round(150 * math.sqrt(max(n_rows / REFERENCE_ROWS, 0.25))), COLD_START_STEPS)


def choose_center_batch_size(n_rows: int) -> int:
    return min(max(n_rows // 8, 256), MAX_BATCH_SIZE // 4)


def choose_center_count(n_rows: int) -> int:
    """A kernel critic's centre count, which must grow with the learner's resolution."""
    return min(max(round(25 * math.sqrt(n_rows / REFERENCE_ROWS)), 25), 100)


def is_default(value: Any) -> bool:
    return value is None or is_auto(value)


def resolve_count(name: str, value: Any, default: int, minimum: int = 1) -> int:
    return default if is_default(value) else check_count(name, value, minimum)


def resolve_number(name: str, value: Any, default: float) -> float:
    return default if is_auto(value) else check_positive(name, value, or_zero=True)
