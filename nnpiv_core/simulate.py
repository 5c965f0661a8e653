"""Simulated data with a known truth."""

from typing import TYPE_CHECKING

from nnpiv_core.registry.exports import bind_exports

if TYPE_CHECKING:
    from nnpiv_plugins.datasets.simulate import (
        CURVES,
        NestedSample,
        OneStageSample,
        demand,
        many,
        mediation,
        nested,
        single,
    )
else:
    __getattr__, __dir__ = bind_exports(__name__)
