"""Fitted LightGBM trees, stored in the library's text format."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np

from nnpiv_core.plugin import Array

LEAF_PATTERN = re.compile(r"^(leaf_value=|leaf_const=|leaf_coeff=)(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Trees:
    """A sum of trees. The text format is compact, mergeable and independent of the dataset."""

    header: str
    trees: tuple[str, ...]

    @classmethod
    def from_booster(cls, booster: lightgbm.Booster) -> Trees:
        text = booster.model_to_string().partition("end of trees")[0]
        header, *trees = re.split(r"^Tree=\d+\n", text, flags=re.MULTILINE)
        if len(trees) != booster.num_trees() or not all(map(LEAF_PATTERN.search, trees)):
            raise RuntimeError(f"LightGBM {lightgbm.__version__} has an unknown tree format.")
        return cls(re.sub(r"tree_sizes=.*\n", "", header), tuple(trees))

    @classmethod
    def merge(cls, predictors: list[Trees], weights: list[float]) -> Trees:
        scaled = [
            predictor.map_leaves(float(weight).__mul__)
            for predictor, weight in zip(predictors, weights, strict=True)
        ]
        return cls(predictors[0].header, tuple(*predictor.trees for predictor in scaled))

    def map_leaves(self, function: Callable[[float], float]) -> Trees:
        """The same trees with `function` applied to the value of every leaf."""

        def rewrite_line(line: re.Match[str]) -> str:
            return line[1] + " ".join(
                repr(float(function(float(text)))) for text in line[2].split()
            )

        return Trees(
            self.header, tuple(LEAF_PATTERN.sub(rewrite_line, tree) for tree in self.trees)
        )

    def predict(self, X: Array) -> Array:
        return np.asarray(self._booster.predict(X, raw_score=True, num_threads=1))

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        trees = "".join(f"Tree={index}\n{tree}" for index, tree in enumerate(self.trees))
        return lightgbm.Booster(model_str=f"{self.header}{trees}end of trees\n")

    def __getstate__(self) -> dict[str, Any]:
        return {"header": self.header, "trees": self.trees}
