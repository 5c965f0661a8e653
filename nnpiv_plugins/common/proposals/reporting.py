"""What the summary says about each proposal."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class ProposalWeight(NamedTuple):
    """The coefficient of a proposed curve in the fit, and the evidence for it."""

    source: str
    weight: float
    reason: str


def record_proposals(estimator: Any, proposals: Mapping[str, Sequence[ProposalWeight]]) -> None:
    """Set `proposal_weights_`, and add a note on each proposal, by unknown."""
    pairs = [*((name, proposal) for proposal in weights) for name, weights in proposals.items()]
    estimator.proposal_weights_ = {
        f"{name}: {item.source.removeprefix('the ')}": item.weight for name, item in pairs
    }
    estimator.notes_ = getattr(estimator, "notes_", ()) + tuple(
        f"The curve that {source} proposes for {name} has weight {weight:.2f}: {reason}."
        for name, (source, weight, reason) in pairs
    )
