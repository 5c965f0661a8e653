"""The stopping rule of `n_epochs="auto"`."""

from collections.abc import Sequence

from nnpiv_core.plugin import Array
from nnpiv_plugins.common.fixed_critic import FixedCritic
from nnpiv_plugins.neural.device_data import DeviceData
from nnpiv_plugins.neural.players import Networks


def is_still_improving(data: DeviceData, epochs: Sequence[Networks]) -> bool:
    """Whether the last third of the epochs has a positive payoff, below that of the middle third.

    Both margins must exceed one standard error. The payoff is the fixed critic's leave-one-out
    estimate, whose mean is zero at the true function, so a lower value indicates overfitting.
    """
    fixed_critic, third = FixedCritic.from_subsample(data.arrays), len(epochs) // 3

    def compute_payoffs(window: Sequence[Networks]) -> Array:
        values = {
            name: data.predict(name, (epoch[name] for epoch in window), X)
            for name, X in fixed_critic.game.inputs.items()
        }
        return fixed_critic.compute_row_payoffs(values)

    def is_significant(row_payoffs: Array) -> bool:
        return bool(row_payoffs.mean() > fixed_critic.compute_std_error(row_payoffs))

    last, middle = compute_payoffs(epochs[-third:]), epochs[-2 * third : -third]
    return is_significant(last) and is_significant(compute_payoffs(middle) - last)
