"""Validation of `monotonic_cst`: its syntax, and its agreement with the data."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from nnpiv_core.plugin import (
    Array,
    DataWarning,
    Predictor,
    Schema,
    Table,
    resolve_column_index,
    warn_caller,
)
from nnpiv_plugins.common.fixed_critic import CriticBasis
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.iv import solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import compute_z_statistic

# With more constrained columns, a joint grid would have fewer than 3 knots per column.
MAX_CONSTRAINTS = 6
# The nominal level of the test for a violation. It is small because the fit chooses the direction.
VIOLATION_LEVEL = 2e-4
# The projection's interpolation error is under this fraction of the partial fit's spread.
INTERPOLATION_TOLERANCE = 0.01


def parse_monotone_signs(constraints: Any, T: Table | Schema) -> dict[int, int]:
    """Convert scikit-learn's `monotonic_cst` to a sign by constrained column index."""
    width = T.width if isinstance(T, Schema) else T.values.shape[1]
    if constraints is None:
        return {}
    if not hasattr(constraints, "items"):
        if np.shape(constraints) != (width,):
            raise ValueError(
                f"monotonic_cst must be a dict such as {{'price': -1}}, or have an entry for each "
                f"of the {width} columns of {T.argument}; got {constraints!r}."
            )
        constraints = dict(zip(T.names or range(width), constraints, strict=True))
    signs: dict[int, int] = {}
    for column, sign in constraints.items():
        index = resolve_column_index(T.argument, column, T.names, width)
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1; column {column!r} has {sign!r}.")
        if sign and index in T.levels:
            raise TypeError(
                f"Column {column!r} is categorical, so it cannot be in monotonic_cst. Convert it "
                "to numbers."
            )
        signs |= {index: int(sign)} if sign else {}
    if len(signs) > MAX_CONSTRAINTS:
        raise ValueError(f"monotonic_cst has {len(signs)} columns; the limit is {MAX_CONSTRAINTS}.")
    return signs


def report_violation(
    unconstrained: Predictor, projected: Predictor, stage: LinearStage, signs: dict[int, int]
) -> tuple[str, ...]:
    """Warn if `E_n[r P d] > 0` significantly, and return the message.

    r is the residual of `projected`, d is `unconstrained - projected`, and P is the leave-out
    projection on the fixed critic's basis. As d is the residual of a projection on a convex cone,
    `E[d (g - projected)] <= 0` for every monotone g.
    """
    is_constrained = np.isin(np.arange(len(stage.exogenous)), list(signs))
    stage = stage.treat_as_endogenous(is_constrained)
    values = projected.predict(stage.X)
    change = unconstrained.predict(stage.X) - values
    if change.std() <= INTERPOLATION_TOLERANCE * stage.residualize(values).std() + 1e-9:
        return ()
    # Partial out what a monotone g is free to change: curves in the unconstrained covariates, and
    # the unconstrained treatments' slopes.
    curves = _make_basis(stage, stage.X[:, stage.exogenous])
    stage = stage.with_controls(stage.controls.concatenate(curves))
    columns = stage.residualize(np.column_stack([change, stage.moment.target - values]))
    if len(free := np.flatnonzero(~is_constrained[~stage.exogenous])):
        treatments = stage.treatments.take(free)
        slopes = solve_iv(treatments, stage.fitted[:, free], columns[:, 0])
        columns -= treatments @ slopes[:, None]
    projection, d = stage.make_projection(_make_basis(stage, stage.Z)), columns[:, :1]
    leave_out_fit = projection.fit(d) - projection.compute_own_fit(
        d, stage.jackknife_units.primary_labels
    )
    z = compute_z_statistic(stage.weights * leave_out_fit[:, 0] * columns[:, 1], stage.clusters)
    if z <= -stdtrit(stage.clusters.count - 1, VIOLATION_LEVEL):
        return ()
    message = (
        "The data contradict monotonic_cst: the constrained fit violates the moment condition, "
        f"with z = {z:.1f}. Check its signs, or drop it."
    )
    warn_caller(message, DataWarning)
    return (message,)


def _make_basis(stage: LinearStage, X: Array) -> Design:
    """The fixed critic's terms in X, residualized on the stage's controls."""
    basis = CriticBasis.from_instruments(X, stage.clusters.count)
    return stage.partial_out(Design(basis, basis(slice(1)).shape[1], stage.weights))
