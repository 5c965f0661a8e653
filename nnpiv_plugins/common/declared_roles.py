"""Checks that a column which is declared endogenous is not exogenous by its values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nnpiv_core.plugin import MAX_DISCRETE_VALUES, Array, Schema, get_varying_mask, thin_rows
from nnpiv_plugins.common.linear.column_roles import center_columns, get_exogenous_mask
from nnpiv_plugins.common.linear.stage import LinearStage

# Enough for a cubic. With more, a trending series would count as a transform of its time index.
MAX_TURNING_POINTS = 2


def check_declared_roles(inputs: Schema, instruments: Schema, stage: LinearStage) -> Iterator[str]:
    """Raise if other columns determine a declared treatment. Yield a note if the design is sharp.

    It is sharp if each instrument determines a treatment, and there is none to spare.
    """
    sources, is_varying = inputs.get_source_columns(), get_varying_mask(stage.X)
    treatments, excluded = (
        [index for index, role in enumerate(schema.roles) if role not in other.roles]
        for schema, other in ((inputs, instruments), (instruments, inputs))
    )
    determinants = {
        index: _find_determinants(stage, columns, instruments, excluded)
        for index in treatments
        if (columns := (sources == index) & is_varying).any()
    }
    unmatched = set(excluded).difference(*determinants.values())
    for index, matches in determinants.items():
        if not matches:
            continue
        role, roles = inputs.roles[index], [instruments.roles[match] for match in matches]
        relation = f"{_format_role(role)} is determined by {' and '.join(map(_format_role, roles))}"
        is_own_instrument = roles[0][1] == role[1]
        if (
            len(matches) > 1
            or matches[0] not in excluded
            or len(excluded) > len(treatments)
            or (unmatched and not is_own_instrument)
        ):
            raise ValueError(
                f"The {relation}, so the fit would take it as exogenous, as OLS does. Remove the "
                "column that copies or transforms it. In a sharp design, give no other instrument."
            )
        yield f"The design is sharp: the {relation}, so it is exogenous."


def _format_role(role: tuple[str, Any]) -> str:
    return f"{role[0]} column {role[1]!r}"


def _find_determinants(
    stage: LinearStage, column_mask: Array, instruments: Schema, excluded: list[int]
) -> list[int]:
    """The source columns of Z that span the inputs in `column_mask`, or one that transforms them.

    Covariates that span them take precedence, since then no design is sharp.
    """
    X, sources = stage.X[:, column_mask], instruments.get_source_columns()
    if not stage.exogenous[column_mask].all():
        if X.shape[1] > 1:
            return []
        rows = thin_rows(len(X))
        candidates = np.flatnonzero(_get_transform_mask(X[rows, 0], stage.Z[rows]))
        if len(candidates):
            candidates = candidates[_get_transform_mask(X[:, 0], stage.Z[:, candidates])]
        return sources[candidates[-1:]].tolist()
    is_covariate = ~np.isin(sources, excluded)
    for columns in (is_covariate, np.ones_like(is_covariate)):
        if columns.any() and get_exogenous_mask(X, stage.Z[:, columns], stage.weights).all():
            design = center_columns(stage.Z, stage.weights, columns)
            loadings = np.abs(design.regress(X)).max(axis=1) * np.sqrt(design.squares)
            return np.unique(sources[columns][loadings > 1e-3 * loadings.max()]).tolist()
    return [index for index in instruments.coded if index in excluded]


def _get_transform_mask(x: Array, Z: Array) -> Array:
    """A mask of the columns that are piecewise monotone functions of x, and nearly invertible.

    Such a column has many values, or one for each value of x.
    """
    order = np.argsort(x)
    ties, signs = np.diff(x[order]) == 0, np.sign(np.diff(Z[order], axis=0))
    mask = ~signs[ties].any(axis=0)
    for index in np.flatnonzero(mask):
        steps = signs[signs[:, index] != 0, index]
        max_turns = min(len(steps) // MAX_DISCRETE_VALUES, MAX_TURNING_POINTS)
        has_enough_values = len(steps) >= np.clip(np.sum(~ties), 1, MAX_DISCRETE_VALUES)
        mask[index] = has_enough_values and np.count_nonzero(np.diff(steps)) <= max_turns
    return mask
