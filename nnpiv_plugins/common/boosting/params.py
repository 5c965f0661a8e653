"""Reading an oracle's `params`: each key takes effect, or is refused by name."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from nnpiv_core.plugin import check_count, format_unknown_name
from nnpiv_plugins.common.boosting.oracles import (
    BoostedRegression,
    TreeClassification,
    cap_leaf_size,
)

# LightGBM's own default.
DEFAULT_LEAF_SIZE = 20


@dataclass(frozen=True)
class ParameterSpec:
    """Which of a library's parameters take effect in an oracle.

    Attributes:
        name: The library's name.
        aliases: The canonical name of each alias.
        passed: The names passed to the library, each with its allowed values or None.
        field_names: The names that stand for an oracle's own parameters.
        leaf_count_key: The name of the maximum leaf count.
        boosting_keys: The names that do nothing to a single tree.
        default_leaf_count: The library's maximum leaf count for a tree with no depth limit.
    """

    name: str
    aliases: Mapping[str, str]
    passed: Mapping[str, Collection[Any] | None]
    field_names: Mapping[str, str]
    leaf_count_key: str
    boosting_keys: Collection[str]
    default_leaf_count: float = math.inf

    def resolve[Trees: BoostedRegression | TreeClassification](
        self, oracle: Trees, one_tree: bool = False
    ) -> Trees:
        """A copy whose `params` have canonical names, and override the matching fields.

        Its `max_depth` is 0 if there is no limit.
        """
        if not isinstance(oracle.params, Mapping | None):
            raise TypeError(f"params must be a dict or None; got {oracle.params!r}.")
        accepted_keys = [
            key
            for key in (*self.field_names, *self.passed)
            if not (one_tree and key in self.boosting_keys)
        ]
        params: dict[str, Any] = {}
        for key, value in (oracle.params or {}).items():
            if (canonical := self.aliases.get(key, key)) in params:
                raise ValueError(f"params gives {canonical!r} twice, once as {key!r}.")
            if canonical not in accepted_keys:
                kind = f"or unusable key in params for {self.name}:"
                raise ValueError(format_unknown_name(kind, key, accepted_keys))
            if (choices := self.passed.get(canonical)) is not None and value not in choices:
                raise ValueError(
                    format_unknown_name(f"or unusable {key} in params:", value, choices)
                )
            params[canonical] = value
        if "max_depth" not in params and oracle.max_depth > 1 and params.get(self.leaf_count_key):
            depth = math.ceil(
                math.log2(check_count(self.leaf_count_key, params[self.leaf_count_key], minimum=2))
            )
            params["max_depth"] = max(oracle.max_depth, depth)
        fields = {
            field: params.pop(key) for key, field in self.field_names.items() if key in params
        }
        resolved = replace(oracle, params=params, **fields)
        depth = check_count("max_depth", resolved.max_depth, minimum=-1)
        return replace(resolved, max_depth=max(depth, 0))

    def get_max_leaf_count(self, oracle: BoostedRegression | TreeClassification) -> float:
        """The limit that a resolved oracle's `max_depth` and `params` imply."""
        given = (oracle.params or {}).get(self.leaf_count_key)
        if not oracle.max_depth:
            return given or self.default_leaf_count
        return min(2**oracle.max_depth, given or math.inf)


def get_min_leaf_size(oracle: BoostedRegression | TreeClassification, n_rows: int) -> int:
    given = oracle.min_samples_leaf
    return cap_leaf_size(n_rows, DEFAULT_LEAF_SIZE) if given is None else max(given, 1)
