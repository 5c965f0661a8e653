"""Studies in one call: each takes a frame and its columns' names, and returns one result."""

from typing import TYPE_CHECKING

from nnpiv_core.registry.exports import bind_exports

if TYPE_CHECKING:
    from nnpiv_plugins.inference.effects.recipes import long_term, mediation, proximal, two_period
    from nnpiv_plugins.inference.effects.roles import Options
else:
    __getattr__, __dir__ = bind_exports(__name__)
