"""Solving a nested game one stage at a time."""

from collections.abc import Callable, Iterator

from nnpiv_core.plugin import Array, Game


def iter_stages(game: Game, evaluate: Callable[[str], Array]) -> Iterator[tuple[str, Game, bool]]:
    """Each unknown's name, its one-stage game given the earlier ones, and whether it is the last.

    `evaluate(name)` returns an unknown's values on all rows, once the caller has fitted it.
    """
    earlier_values: dict[str, Array] = {}
    for name in game.inputs:
        is_last = name == list(game.inputs)[-1]
        yield name, game.stage(name, earlier_values), is_last
        if not is_last:
            earlier_values[name] = evaluate(name)
