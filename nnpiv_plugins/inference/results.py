"""Estimates with their uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
from scipy import stats

from nnpiv_core.plugin import (
    TINY,
    Array,
    MissingLibraryError,
    Report,
    Summarized,
    format_unknown_name,
)
from nnpiv_plugins.common.labels import sum_by_label
from nnpiv_plugins.common.linear.clusters import Clusters
from nnpiv_plugins.inference.export import FilePath, format_csv, format_latex, write_text
from nnpiv_plugins.inference.fingerprints import Fingerprint
from nnpiv_plugins.inference.labels import Label
from nnpiv_plugins.inference.plots import plot_result
from nnpiv_plugins.inference.uncertainty import Source, Uncertainty, VarianceComponents

# This many draws give a simultaneous band's level to within about 0.003.
SIMULATION_DRAWS = 20_000
MAX_NAMED_TARGETS = 3
# The summary explains a length or a variance that exceeds the expected one by this ratio.
NOTE_RATIO_THRESHOLD = 1.2
# Each returns its value, and its partial derivatives in its two arguments.
OPERATIONS = {
    "+": lambda a, b: (a + b, 1, 1),
    "-": lambda a, b: (a - b, 1, -1),
    "*": lambda a, b: (a * b, b, a),
    "/": lambda a, b: (a / b, 1 / b, -a / b**2),
}


@dataclass(frozen=True)
class SampleIndex:
    """The rows of a result."""

    non_singleton_mask: Array
    clusters: Clusters
    fingerprint: Fingerprint

    def __len__(self) -> int:
        return len(self.non_singleton_mask)

    def check_same(self, other: SampleIndex) -> None:
        if not self.fingerprint.has_same_rows(other.fingerprint):
            raise ValueError(
                "Only results on the same rows, in the same order and with the same groups, can be "
                f"combined. These have {len(self)} and {len(other)} rows, and differ."
            )


@dataclass(frozen=True, repr=False, eq=False)
class Inference(Summarized):
    """The result of `debias` or `debias_nested`.

    With one target the statistics are floats, and with several they are arrays. Index it by name or
    integer for one target, or by a curve's name for its points. Results on the same rows can be
    added, subtracted, multiplied and divided. So can a result and a number, or one for each
    target.
    """

    __array_ufunc__ = None  # So that a NumPy number on the left defers to `__rmul__`.

    labels: tuple[Label, ...]
    estimates: Array
    # For each set of weights, by a unique key: its errors, and each target's loadings on them.
    sources: dict[str, tuple[VarianceComponents, Array]]
    rows: SampleIndex
    several: bool = True
    notes: tuple[str, ...] = ()
    # By the keys of `sources`: the loadings of the logarithm of each target's denominator.
    denominators: Mapping[str, Array] = frozendict()

    @classmethod
    def join(cls, results: Sequence[Inference]) -> Inference:
        """Concatenate the targets of several results on the same rows."""
        labels = tuple(*result.labels for result in results)
        sources: dict[str, tuple[VarianceComponents, Array]] = {}
        denominators: dict[str, Array] = {}
        for result, end in zip(results, accumulate(map(len, results)), strict=True):
            results[0].rows.check_same(result.rows)
            for key, (errors, loadings) in result.sources.items():
                joint = sources.setdefault(key, (errors, np.zeros((len(loadings), len(labels)))))
                joint[1][:, end - len(result) : end] = loadings
                denominator = denominators.setdefault(key, np.zeros_like(joint[1]))
                denominator[:, end - len(result) : end] = result.denominators.get(key, 0)
        estimates = np.concatenate([result.estimates for result in results])
        rows = max(results, key=lambda result: result.rows.non_singleton_mask.sum()).rows
        notes = tuple(dict.fromkeys(*result.notes for result in results))
        return cls(labels, estimates, sources, rows, notes=notes, denominators=denominators)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(label.name for label in self.labels)

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    @property
    def estimate(self) -> Any:
        return self._unwrap_if_single(self.estimates)

    @property
    def std_error(self) -> Any:
        """Sampling error alone."""
        return self._unwrap_if_single(np.sqrt(np.diag(self.covariance)))

    @property
    def bias_bound(self) -> Any:
        """The possible bias from unidentified curvature: 1.96 prior standard deviations.

        It is infinite for a target that depends on a slope which is not identified.
        """
        bounds = stats.norm.ppf(0.975) * np.sqrt(np.diag(self._uncertainty.bias_covariance))
        return self._unwrap_if_single(np.where(self._uncertainty.identified, bounds, np.inf))

    @property
    def p_value(self) -> Any:
        """Of the hypothesis that a target is zero, by the test that `conf_set` inverts."""
        statistics = self._uncertainty.compute_statistics(-self.estimates)
        return self._unwrap_if_single(2 * stats.t.sf(statistics, self._uncertainty.dof))

    @property
    def steps(self) -> dict[str, float]:
        """For each derivative, the median half-width of its differences."""
        return {label.name: label.step for label in self.labels if label.step is not None}

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the estimates' sampling errors."""
        return self._uncertainty.covariance

    @property
    def influence(self) -> Array:
        """The contribution of each row, or each first-way cluster, to each estimate's error."""
        by_row, clusters = self._uncertainty.influence, self.rows.clusters
        by_unit = (
            by_row
            if clusters.primary_labels is None
            else sum_by_label(by_row, clusters.primary_labels)
        )
        return np.asarray(by_unit * np.sqrt(len(by_unit) / (len(by_unit) - 1)))

    def conf_set(self, level: float = 0.95, *, simultaneous: bool = False) -> list[Any]:
        """The values that the score test does not reject, as a list of `(low, high)` intervals.

        With several targets there is a list for each. Weak instruments can make a bound infinite.
        With `simultaneous`, the level is that of covering all targets at once.
        """
        critical = self._compute_critical_values(level, simultaneous)
        sets = [
            [
                (estimate + low, estimate + high)
                for low, high in self._uncertainty.compute_acceptance_region(index, critical[index])
            ]
            for index, estimate in enumerate(self.estimates.tolist())
        ]
        return sets if self.several else sets[0]

    def conf_int(self, level: float = 0.95, *, simultaneous: bool = False) -> tuple[Any, Any]:
        """`(low, high)`: the interval that contains all of `conf_set`."""
        sets = self.conf_set(level, simultaneous=simultaneous)
        sets = sets if self.several else [sets]
        low, high = np.transpose([(intervals[0][0], intervals[-1][1]) for intervals in sets])
        return self._unwrap_if_single(low), self._unwrap_if_single(high)

    def summary(self, level: float = 0.95) -> Report:
        """The estimates, standard errors, confidence sets and p-values, as a table.

        Each further interval of a set has its own row, labelled "or".
        """
        columns = {"estimate": self.estimates, "std. error": self.std_error}
        columns |= {"bias bound": self.bias_bound} if np.any(self.bias_bound) else {}
        statistics = np.column_stack([*columns.values(), self.p_value]).tolist()
        sets = self.conf_set(level) if self.several else [self.conf_set(level)]
        rows: list[tuple[Any, ...]] = []
        for name, (*values, p_value), (first, *others) in zip(
            self.names, statistics, sets, strict=True
        ):
            rows.append((name, *values, *first, p_value))
            rows += [("or", *[None] * len(values), *interval, None) for interval in others]
        percent = f"{100 * level:g}%"
        header = ("target", *columns, f"{percent} low", f"{percent} high", "p-value")
        return Report("Debiased estimates", header, rows, [*self._build_notes(level), *self.notes])

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas frame with a row for each target: its estimate, error, interval and p-value."""
        try:
            import pandas
        except ImportError as error:
            raise MissingLibraryError("to_frame needs pandas. Run: pip install pandas") from error
        index = pandas.Index(self.names, name="target")
        return pandas.DataFrame(self._compute_columns(level), index=index)

    def to_csv(self, path: FilePath | None = None, level: float = 0.95) -> str:
        """The table of `to_frame` as CSV, which is also written to `path` if that is given.

        A name that starts with `=`, `+`, `-` or `@` gets a leading apostrophe, so that a
        spreadsheet reads it as text and not as a formula.
        """
        columns = self._compute_columns(level)
        values = np.column_stack([*columns.values()]).T.tolist()
        rows = [("target", *columns), *zip(self.names, *values, strict=True)]
        return write_text(format_csv(rows), path)

    def to_latex(self, path: FilePath | None = None, level: float = 0.95) -> str:
        """The table of `summary` as LaTeX, which is also written to `path` if that is given."""
        return write_text(format_latex(self.summary(level)), path)

    def plot(self, level: float = 0.95, ax: Any = None) -> Any:
        """Draw a curve with its bands, or else points with their intervals. Returns the axes."""
        return plot_result(self, level, ax)

    def rename(self, *names: Any) -> Inference:
        """With new names: one for each target, a list of those, or a dict from the old ones."""
        if len(names) == 1 and isinstance(names[0], Mapping):
            for old_name in names[0].keys() - set(self.names):
                raise KeyError(format_unknown_name("target", old_name, self.names))
            names = tuple(names[0].get(old_name, old_name) for old_name in self.names)
        elif len(names) == 1 and isinstance(names[0], list | tuple):
            names = tuple(names[0])
        if len(names) != len(self) or len(set(map(str, names))) < len(names):
            raise ValueError(f"rename needs {len(self)} different name(s); got {names!r}.")
        pairs = zip(self.labels, names, strict=True)
        return replace(self, labels=tuple(replace(label, name=str(name)) for label, name in pairs))

    def add_direction(self, suffix: str) -> Inference:
        """With `suffix`, the order of a column's labels, after each name."""
        return replace(self, labels=tuple(label.add_direction(suffix) for label in self.labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, key: str | int) -> Inference:
        is_index = isinstance(key, Integral) and not isinstance(key, bool)
        aliases = {label.name.removesuffix(label.direction): label.name for label in self.labels}
        key = aliases.get(key, key) if isinstance(key, str) else key
        if not is_index and key not in self.names:
            curves = [label.point and label.point.curve for label in self.labels]
            if points := [index for index, curve in enumerate(curves) if curve and curve == key]:
                return self.take(points)
            raise KeyError(format_unknown_name("target", key, self.names))
        index = self.names.index(key) if isinstance(key, str) else key
        return replace(self.take([index]), several=False)

    def take(self, positions: Sequence[int]) -> Inference:
        """The targets at the indices in `positions`."""
        labels = tuple(self.labels[index] for index in positions)
        result = self._transform(labels, self.estimates[positions], np.eye(len(self))[:, positions])
        denominators = {key: loadings[:, positions] for key, loadings in self.denominators.items()}
        return replace(result, denominators=denominators)

    def __add__(self, other: Any) -> Inference:
        return self._apply_operation("+", other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Inference:
        return self._apply_operation("-", other)

    def __rsub__(self, other: Any) -> Inference:
        return self._make_constant(other) - self

    def __mul__(self, other: Any) -> Inference:
        return self._apply_operation("*", other)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Inference:
        if not (isinstance(other, Inference) or self._make_constant(other).estimates.all()):
            raise ZeroDivisionError("A result cannot be divided by zero.")
        return self._apply_operation("/", other)

    def __rtruediv__(self, other: Any) -> Inference:
        return self._make_constant(other) / self

    def __neg__(self) -> Inference:
        return self * -1

    def _make_constant(self, operand: Any) -> Inference:
        """A result with no error. Numbers are matched to targets by name if keyed, or in order."""
        by_name = hasattr(operand, "keys") and set(operand.keys()) == set(self.names)
        numbers = np.asarray([operand[name] for name in self.names] if by_name else operand)
        message = f"Expected a result, or 1 or {len(self)} finite numbers; got {operand!r}."
        if numbers.dtype.kind not in "biuf":
            raise TypeError(message)
        if numbers.shape not in ((), (len(self),)) or not np.isfinite(numbers).all():
            raise ValueError(message)
        labels, estimates = (Label(str(operand)),) * len(self), np.full(len(self), numbers, float)
        return replace(self, labels=labels, estimates=estimates, sources={}, denominators={})

    def _apply_operation(self, symbol: str, other: Any) -> Inference:
        """The delta method, elementwise. A single target is broadcast against several.

        The result's denominator is the product of the operands', or for `/` the left one's times
        the right one's numerator. A common denominator counts once in a sum, and cancels in `/`.
        """
        if not isinstance(other, Inference):
            result = self._apply_operation(symbol, self._make_constant(other))
            return replace(result, labels=self.labels)
        joint = Inference.join([self, other])
        if len(self) != len(other) and 1 not in (len(self), len(other)):
            raise ValueError(f"Cannot pair {len(self)} targets with {len(other)}.")
        left, right = np.broadcast_arrays(np.arange(len(self)), len(self) + np.arange(len(other)))
        labels = tuple(
            joint.labels[i].combine_with(symbol, joint.labels[j])
            for i, j in zip(left, right, strict=True)
        )
        value, d_left, d_right = OPERATIONS[symbol](joint.estimates[left], joint.estimates[right])
        jacobian = np.eye(len(joint))[:, left] * d_left + np.eye(len(joint))[:, right] * d_right
        combined = joint._transform(labels, value, jacobian)
        is_common = np.all(
            [(x[:, left] == x[:, right]).all(axis=0) for x in joint.denominators.values()], axis=0
        )
        denominators, is_added = {}, ~is_common | (symbol == "*")
        for key, (_, loadings) in joint.sources.items():
            first, second = (joint.denominators[key][:, indices] for indices in (left, right))
            denominators[key] = first + second * is_added
            if symbol == "/":
                denominators[key] += loadings[:, right] * d_left
        return replace(combined, several=self.several or other.several, denominators=denominators)

    def _transform(self, labels: tuple[Label, ...], estimates: Array, jacobian: Array) -> Inference:
        sources = {
            key: (errors, loadings @ jacobian) for key, (errors, loadings) in self.sources.items()
        }
        return replace(self, labels=labels, estimates=estimates, sources=sources)

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        sources = [
            Source(errors, loadings, self.denominators.get(key, np.zeros_like(loadings)))
            for key, (errors, loadings) in self.sources.items()
        ]
        return Uncertainty(sources, self.rows.clusters, self.rows.non_singleton_mask)

    def _compute_columns(self, level: float) -> dict[str, Any]:
        low, high = self.conf_int(level)
        columns = {"estimate": self.estimates, "std_error": self.std_error}
        return columns | {"low": low, "high": high, "p_value": self.p_value}

    def _compute_critical_values(self, level: float, simultaneous: bool) -> Array:
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
        dof = self._uncertainty.dof
        critical: Array = stats.t.ppf((1 + level) / 2, dof)
        if not simultaneous or len(self) == 1:
            return critical
        covariance = self.covariance + self._uncertainty.bias_covariance
        rng = np.random.default_rng(0)
        scale = np.sqrt(np.diag(covariance)) + np.sqrt(TINY)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
        max_t = np.abs(rng.normal(size=(SIMULATION_DRAWS, len(self))) @ root).max(axis=1)
        max_t /= np.sqrt(rng.chisquare(dof.max(), SIMULATION_DRAWS) / dof.max())
        tail = stats.t.sf(np.quantile(max_t, level), dof.max())
        return np.maximum(critical, stats.t.isf(tail, dof))

    def _build_notes(self, level: float) -> list[str]:
        cluster_counts = " and ".join(
            f"{way.max() + 1:,}" for way in self.rows.clusters.clusterings
        )
        notes = [f"{self.n_rows:,} rows{f' in {cluster_counts} clusters' * bool(cluster_counts)}."]
        identified, has_variance = self._uncertainty.identified, self._uncertainty.has_variance
        lengths = np.ptp(np.reshape(self.conf_int(level), (2, -1)), axis=0)
        is_weak = identified & has_variance & np.isinf(lengths)
        is_ratio = np.vstack([np.zeros(len(self)), *self.denominators.values()]).any(axis=0)
        bias, sampling = np.diag(self._uncertainty.bias_covariance), np.diag(self.covariance)
        variances = self._uncertainty.quadratics[:, 0]
        critical = self._compute_critical_values(level, simultaneous=False)
        wald_lengths = 2 * critical * np.sqrt(variances.max(axis=0))
        reasons = {
            "The set for {} is unbounded: it depends on a slope that the instruments cannot "
            "identify. Columns may be collinear, or instruments too few.": ~identified,
            "The set for {} is unbounded: the outcome is constant on its rows, with 0 events, so "
            "no variance can be estimated.": ~has_variance,
            "The set for {} is unbounded: the instruments are too weak, or a few clusters have too "
            "much of the weight, to rule out very large values.": is_weak & ~is_ratio,
            "The set for {} is unbounded: its denominator may be zero, or the instruments are too "
            "weak.": is_weak & is_ratio,
            "The set for {} is longer than the standard error suggests: the instruments are weak, "
            "a few clusters or events have much of the weight, or a denominator is "
            "imprecise.": np.isfinite(lengths) & (lengths > NOTE_RATIO_THRESHOLD * wald_lengths),
            "Most of the uncertainty in {} is not from sampling, but from what these data cannot "
            "identify: the function's shape, or its value on rows without overlap.": np.isfinite(
                lengths
            )
            & (bias > sampling),
            "The test of {} uses a one-way variance, which is larger than the two-way one behind "
            "the standard error.": variances.max(axis=0) > NOTE_RATIO_THRESHOLD * variances[0],
        }
        for reason, mask in reasons.items():
            if mask.sum() > MAX_NAMED_TARGETS:
                notes.append(reason.format(f"{mask.sum()} of the {len(self)} targets"))
            elif mask.any():
                notes.append(reason.format(", ".join(np.array(self.names)[mask])))
        if len(steps := self.steps) > MAX_NAMED_TARGETS:
            low, high = min(steps.values()), max(steps.values())
            return [*notes, f"The derivatives' steps range from {low:.3g} to {high:.3g}."]
        return notes + [
            f"The median step for {name} is {step:.3g}." for name, step in steps.items()
        ]

    def _unwrap_if_single(self, values: Array) -> Any:
        return values if self.several else float(values[0])
