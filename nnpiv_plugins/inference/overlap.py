"""Rows on which a target needs a function that no similar row identifies."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from nnpiv_core.plugin import LARGE_SUBSAMPLE, MAX_DISCRETE_VALUES, TINY, Array, Table, thin_rows
from nnpiv_plugins.common.labels import sum_by_label
from nnpiv_plugins.inference.data import InferenceData
from nnpiv_plugins.inference.estimands import Estimand, group_by_key
from nnpiv_plugins.inference.targets import LATE, Contrast, Dose

# A group of rows lacks a value if it has no observation of it where this many are expected.
MIN_EXPECTED_COUNT = 15
# Some rows in the tails always lack overlap. The bias bound covers up to this fraction.
MAX_UNMATCHED_FRACTION = 0.1
# The prior standard deviation of an unmatched row's mean outcome, relative to that of the outcome
# given the covariates. The bias bound then spans about the outcome's range, as Manski's bounds do.
UNMATCHED_STD = 2.0


def compute_overlap_bias(data: InferenceData, estimands: list[Estimand]) -> Array:
    """`2 s f`, for a fraction f of a target's rows without overlap, and the outcome's deviation s.

    Rows are independent components, and columns are estimands. It raises if f is too large.
    """
    windows = data.make_functional(estimands).windows * data.game.weights[:, None] / len(data.game)
    fractions = [*_iter_value_fractions(data, estimands, windows)]
    fractions += _iter_subset_fractions(data, windows)
    if not np.any(fractions):
        return windows[:0]
    stage = data.stages["g"].treat_as_endogenous(data.get_intervened_mask(estimands, "g"))
    multiplier = np.abs(data.game.moments[data.last_unknown].coefficients["g"]).mean()
    outcome_std = multiplier * np.sqrt(stage.compute_variance(stage.target))
    return np.asarray(UNMATCHED_STD * outcome_std * np.array(fractions))


def _iter_value_fractions(
    data: InferenceData, estimands: list[Estimand], windows: Array
) -> Iterator[Array]:
    """For each value that a target gives a discrete exogenous column: f times its coefficient.

    For a continuous column, the prior on curvature covers the gaps in the support.
    """
    X, stage = data.table, data.stages[data.last_unknown]
    inside = data.game.moments[data.last_unknown].share > 0
    settings = [
        (X.get_column_index(target.column), value, index)
        for index, estimand in enumerate(estimands)
        if isinstance(target := estimand.target, Contrast | Dose)
        and stage.exogenous[data.get_intervened_mask([estimand])].all()
        for value in ([target.dose] if isinstance(target, Dose) else [target.low, target.high])
    ]
    for group in group_by_key(settings, lambda setting: setting[:2]):
        (column, value, _), indices = group[0], [index for *_, index in group]
        observed = inside & (X.column(column) == value)
        if (
            not observed.any()
            or len(X.take(inside).get_unique_values(column)) > MAX_DISCRETE_VALUES
        ):
            continue
        unmatched = _get_unmatched_mask(data, np.delete(X.values, column, axis=1), observed, inside)
        fraction = unmatched[windows[:, indices].any(axis=1)].mean()
        if fraction > MAX_UNMATCHED_FRACTION:
            setting = f"{X.get_column_name(column)!r} = {value}"
            raise ValueError(_format_overlap_error(estimands[indices[0]], fraction, setting))
        strata = [X.values[inside, index].astype(int) for index in X.levels if index != column]
        strata += stage.effects.factors[: data.count_strata(data.last_unknown)]
        fractions = [
            _compute_empty_fraction(codes, observed[inside], windows[inside]) for codes in strata
        ]
        indicator, coefficients = (
            partial(_evaluate_indicator, column, value),
            np.zeros(len(estimands)),
        )
        for index in indices:
            [coefficients[index]] = estimands[index].target(indicator, X.take(slice(1)))
        yield coefficients * np.max([np.abs(unmatched @ windows), *fractions], axis=0)


def _evaluate_indicator(column: int, value: object, X: Table) -> Array:
    return np.asarray(X.column(column) == value, dtype=float)


def _format_overlap_error(estimand: Estimand, fraction: float, setting: str) -> str:
    problem = f"with no observation at {setting}"
    advice = "pass basis='linear' to extrapolate"
    if isinstance(estimand.requested, LATE):
        problem = "at which the instrument has only one value"
        advice = "use Coefficient, which also suits an instrument that the covariates determine"
    return (
        f"The target {estimand.label.name!r} is not identified: {fraction:.0%} of its rows have "
        f"covariate values {problem}, so there is no overlap. Exclude those rows with population, "
        f"or {advice}."
    )


def _compute_empty_fraction(codes: Array, observed: Array, windows: Array) -> Array:
    """The fraction of each window in levels with no `observed` row, beyond chance.

    With a common propensity p, a level of n rows is empty with probability `(1 - p)^n`. The result
    is a lower confidence bound, at two standard errors.
    """
    shares, is_empty = sum_by_label(windows, codes), np.bincount(codes, observed) == 0
    chances = (1 - observed.mean()) ** np.bincount(codes).clip(1)
    odds = chances / (1 - chances)
    excess = np.where(is_empty, 1, -odds) @ shares
    return np.maximum(excess - 2 * np.sqrt(odds @ shares**2), 0)


def _iter_subset_fractions(data: InferenceData, windows: Array) -> Iterator[Array]:
    """For each unknown, the fraction of the rows that need it but are unlike any in its subset."""
    required = np.asarray(windows.any(axis=1))
    for name, moment in reversed([*data.game.moments.items()]):
        in_subset = moment.share > 0
        if (required & ~in_subset).any():
            X = data.game.inputs[name]
            unmatched = _get_unmatched_mask(data, X, in_subset, required | in_subset) & required
            if (fraction := unmatched[required].mean()) > MAX_UNMATCHED_FRACTION:
                example = np.flatnonzero(data.sample.problem.rows)[unmatched.argmax()]
                raise ValueError(
                    f"The target is not identified: {fraction:.0%} of the rows on which it needs "
                    f"{name}, such as row {example}, are outside the support of {name}'s subset, "
                    "so there is no overlap. Drop those rows, or pass basis='linear' to "
                    "extrapolate."
                )
            totals = required @ windows
            yield np.where(totals > 0, unmatched @ windows / (totals + TINY), fraction)
        required = in_subset


def _get_unmatched_mask(data: InferenceData, X: Array, observed: Array, training: Array) -> Array:
    """Which rows have a propensity `P(observed | X)` of zero, by a tree on the `training` rows."""
    rows = np.flatnonzero(training)[thin_rows(training.sum(), LARGE_SUBSAMPLE)]
    if not (X.size and observed[rows].any()):
        return np.zeros_like(observed)
    X = X - X[0]  # The tree works in float32.
    X /= np.maximum(np.abs(X).max(axis=0), TINY)
    labels = observed[rows]
    variance = data.clusters.select_rows(rows).compute_sum_variance(labels * 1.0)
    design_effect = max(float(variance / (len(rows) * labels.var() + TINY)), 1)
    leaf_size = max(round(MIN_EXPECTED_COUNT * design_effect / labels.mean()), len(rows) // 50)
    tree = DecisionTreeRegressor(min_samples_leaf=leaf_size, random_state=0).fit(X[rows], labels)
    return np.asarray((tree.predict(X) == 0) & ~observed)
