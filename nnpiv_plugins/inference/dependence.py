"""Detecting columns that a target holds fixed although they depend on the intervened column."""

from collections.abc import Iterator

import numpy as np

from nnpiv_core.plugin import Array, DataWarning, Table, get_varying_mask, thin_rows, warn_caller

# The search for products is quadratic in the number of columns.
MAX_CHECKED_COLUMNS = 60
# The differences of a noisy column change sign with probability 2/3, so over this many differences
# it is rarely monotone by chance.
MIN_MONOTONE_RUN = 12


def report_dependent_columns(X: Table, intervened: Array) -> tuple[str, ...]:
    """Warn of each dependent column, and return the messages."""
    values = X.values[thin_rows(len(X))]  # An exact relation holds on any subsample.
    varying = get_varying_mask(values)
    fixed = np.setdiff1d(np.flatnonzero(varying & ~intervened), [*X.levels])[:MAX_CHECKED_COLUMNS]
    messages = tuple(
        f"Column {X.get_column_name(int(fixed[index]))!r} of {X.argument} is {relation} "
        f"{X.get_column_name(column)!r}, but the target changes {X.get_column_name(column)!r} and "
        "holds it fixed. Drop it, since the estimator learns curves and interactions itself, or "
        "write a target that changes both."
        for column in np.flatnonzero(varying & intervened).tolist()
        for index, relation in _find_dependent_columns(values[:, column], values[:, fixed])
    )
    for message in messages:
        warn_caller(message, DataWarning)
    return messages


def _find_dependent_columns(x: Array, others: Array) -> Iterator[tuple[int, str]]:
    """The columns of `others` that are functions of x, or products of x and another column."""
    order = np.argsort(x)
    ties, signs = np.diff(x[order]) == 0, np.sign(np.diff(others[order], axis=0))
    is_function = np.array([_is_function(ties, column) for column in signs.T], dtype=bool)
    yield from ((index, "a function of") for index in np.flatnonzero(is_function).tolist())

    x, others = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (x, others))
    for factor in (x, *others.T[~is_function]):
        residuals = np.column_stack([x * factor, others])
        main_effects = np.column_stack([np.ones(len(x)), x, factor])
        residuals -= main_effects @ np.linalg.lstsq(main_effects, residuals)[0]
        squares = np.sum(residuals**2, axis=0) + 1e-15 * len(x)
        r_squared = (residuals[:, 0] @ residuals[:, 1:]) ** 2 / (squares[0] * squares[1:])
        is_product = (r_squared > 1 - 1e-6) & ~is_function
        yield from ((index, "a product with") for index in np.flatnonzero(is_product).tolist())


def _is_function(ties: Array, signs: Array) -> bool:
    """Whether a column's differences in x's order are zero at x's ties, and rarely change sign."""
    if signs[ties].any():
        return False
    nonzero_signs = signs[signs != 0]
    sign_changes = np.count_nonzero(np.diff(nonzero_signs))
    enough_values = np.sum(~ties) >= MIN_MONOTONE_RUN
    return bool(enough_values and sign_changes <= len(nonzero_signs) // MIN_MONOTONE_RUN)
