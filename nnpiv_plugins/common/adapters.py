"""Estimators with scikit-learn's `fit(X, y)`, for pipelines and searches: columns have roles."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from nnpiv_core.plugin import (
    LABEL_ROLES,
    MAX_COLUMNS,
    Array,
    Report,
    Saveable,
    Table,
    check_same_index,
    get_catalog,
    get_column_names,
    is_nested,
    make_estimator,
    read_labels,
    read_table,
    resolve_estimator,
    resolve_role_indices,
)
from nnpiv_plugins.common.centering.center import compress_instruments
from nnpiv_plugins.common.fixed_critic import FixedCritic
from nnpiv_plugins.common.sample import Sample

Column = str | int
Columns = Column | Sequence[Column] | None


class Adapter(RegressorMixin, Saveable):
    """What the two adapters share. A subclass maps columns to each argument of `fit`.

    Attributes:
        estimator_: The fitted copy of `estimator`.
        roles_: For each argument of its `fit`, the indices of its columns in X.
        n_features_in_: The number of columns of X.
        feature_names_in_: Their names, or None if they had none.
        expected_failed_checks: The argument of that name for scikit-learn's `check_estimator`.
    """

    expected_failed_checks: ClassVar[dict[str, str]] = {
        "check_supervised_y_2d": "A y of shape (n, 1) is accepted without a warning.",
        "check_sample_weight_equivalence_on_dense_data": (
            "Weights are ratios, not row counts, and the check has fewer than 10 weighted rows."
        ),
        "check_n_features_in_after_fitting": "predict accepts an array of the inputs alone.",
    }
    _nested: ClassVar[bool]
    _input_role: ClassVar[str]

    estimator: Any
    random_state: Any
    groups: Columns = None  # Adapters that were saved in format 1 lack these two.
    absorb: Columns = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit a copy of `estimator`. Columns with no role are ignored.

        Args:
            X: A frame or an array.
            y: The outcome.
            sample_weight: A non-negative weight for each row.
        """
        estimator, arguments = self.unwrap(X, y, sample_weight)
        names = get_column_names(X)
        self.__dict__.update(
            estimator_=estimator.fit(**arguments),
            roles_=self._resolve_roles(X),
            n_features_in_=_count_columns(X),
            feature_names_in_=names and np.fromiter(names, dtype=object),
        )
        return self

    def predict(self, X: Any, **params: Any) -> Array:
        """The fitted g, or h if the problem is nested.

        Args:
            X: A frame with at least the function's inputs. An array has either all the columns
                that `fit` saw, or the inputs alone, in the order of their roles.
            **params: Keywords for the estimator's `predict`.
        """
        check_is_fitted(self)
        return self.estimator_.predict(self._read_inputs(X, self._input_role), **params)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Minus the payoff of one fixed critic on these rows, in squared units of y.

        Higher is better, and the true function scores zero on average. The critic is the same
        whatever the estimator. This is not R^2, which would reward the confounded fit. Rows with
        a level that `fit` did not see are left out.
        """
        check_is_fitted(self)
        roles = {
            role: self._locate_fitted_columns(X, indices) for role, indices in self.roles_.items()
        }
        arguments = _build_fit_arguments(X, y, sample_weight, roles, any_text=True)
        if levels := getattr(self.estimator_, "outcome_levels_", ()):
            arguments["Y"] = _encode_outcome(y, levels)
        tables = (table for table in arguments.values() if isinstance(table, Table))
        # Where dummies could exceed the column limit, the critic reads a category's first stage.
        compact = any(sum(map(len, table.levels.values())) > MAX_COLUMNS // 2 for table in tables)
        read_sample = partial(Sample.from_arguments, self._nested, compact=compact)
        sample = read_sample(**arguments)
        seen = np.ones(len(sample), dtype=bool)
        for name, function in self.estimator_.functions_.items():
            seen &= function.schema.get_seen_row_mask(sample.get_inputs(name))
        if seen.any() and not seen.all():
            sample = read_sample(**sample.get_fit_arguments(seen))
        values = sample.predict_unknowns(self.estimator_)
        game = compress_instruments(sample.problem.game) if compact else sample.problem.game
        return -float(FixedCritic(game).compute_row_payoffs(values).mean())

    def summary(self) -> Report:
        """The fitted estimator's summary."""
        check_is_fitted(self)
        return self.estimator_.summary()

    def unwrap(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, dict[str, Any]]:
        """An unfitted copy of the estimator, and the keywords that its `fit` would get."""
        estimator = clone(self._resolve_estimator(self.estimator))
        if is_nested(estimator) != self._nested:
            alternative = "IVRegressor" if self._nested else "NestedIVRegressor"
            raise TypeError(
                f"{type(self).__name__} cannot hold {type(estimator).__name__}. Use {alternative}."
            )
        if self.random_state is not None:
            estimator.set_params(random_state=self.random_state)
        roles = {
            role: _get_column_keys(X, indices) for role, indices in self._resolve_roles(X).items()
        }
        return estimator, _build_fit_arguments(X, y, sample_weight, roles)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `estimator__alpha` and the like also work on a name or the default."""
        if any(key.startswith("estimator__") for key in params):
            params["estimator"] = self._resolve_estimator(params.get("estimator", self.estimator))
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # The score is not R^2.
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def _resolve_roles(self, X: Any) -> dict[str, list[int]]:
        """For each argument of the estimator's `fit`, the indices of its columns in X."""
        raise NotImplementedError

    def _resolve_role(self, X: Any, role: str, required: bool = True) -> list[int]:
        names, width = get_column_names(X), _count_columns(X)
        indices = resolve_role_indices("X", role, getattr(self, role), names, width)
        if required and not indices:
            raise ValueError(
                f"{role} needs at least one column of X: a name, a position or a list."
            )
        return indices

    def _resolve_optional_roles(self, X: Any, *roles: str) -> dict[str, list[int]]:
        return {
            role: self._resolve_role(X, role) for role in roles if getattr(self, role) is not None
        }

    def _resolve_estimator(self, estimator: Any) -> Any:
        return resolve_estimator(expand_estimator_name(estimator, self._nested))

    def _read_inputs(self, X: Any, role: str) -> Table:
        indices = self.roles_[role]
        by_name = self._matches_by_name(X)
        if not by_name and _count_columns(X) == len(indices) < self.n_features_in_:
            return read_table("X", X, any_text=True)
        return read_table("X", X, self._locate_fitted_columns(X, indices), any_text=True)

    def _locate_fitted_columns(self, X: Any, indices: list[int]) -> list[Any]:
        """The names or indices, in new data, of the columns that had `indices` in `fit`."""
        if self._matches_by_name(X):
            names, present = self.feature_names_in_[indices].tolist(), get_column_names(X) or ()
            if missing := [name for name in names if name not in present]:
                raise ValueError(f"X lacks the columns {missing}, which fit saw.")
            return names
        if (width := _count_columns(X)) != self.n_features_in_:
            raise ValueError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return _get_column_keys(X, indices)

    def _matches_by_name(self, X: Any) -> bool:
        return self.feature_names_in_ is not None and get_column_names(X) is not None


@dataclass(repr=False, eq=False)
class IVRegressor(Adapter):
    """Solves `E[g(treatment, covariates) - y | instruments, covariates] = 0` on one table.

    Each role is a column's name or position, or a list of them.

    Args:
        estimator: A one-stage estimator, its name or a backend's name. The default is `NPIV`.
        treatment: The endogenous inputs.
        instruments: The excluded instruments.
        covariates: The exogenous inputs, which go on both sides.
        groups: One or two columns of cluster labels.
        absorb: Columns of labels, whose levels each have a fixed effect.
        random_state: If given, it replaces the estimator's own.
    """

    _nested, _input_role = False, "T"

    estimator: Any = None
    treatment: Columns = None
    instruments: Columns = None
    covariates: Columns = None
    _: KW_ONLY
    groups: Columns = None
    absorb: Columns = None
    random_state: Any = None

    def unwrap(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, dict[str, Any]]:
        """An unfitted copy of the estimator, and the keywords that its `fit` would get."""
        estimator, arguments = super().unwrap(X, y, sample_weight)
        for argument, own_role in (("T", "treatment"), ("Z", "instruments")):
            roles = tuple(
                (role, key)
                for role in (own_role, "covariates")
                for key in _get_column_keys(X, self._resolve_role(X, role, required=False))
            )
            arguments[argument] = replace(arguments[argument], roles=roles)
        return estimator, arguments

    def _resolve_roles(self, X: Any) -> dict[str, list[int]]:
        treatment = self._resolve_role(X, "treatment")
        covariates = self._resolve_role(X, "covariates", required=False)
        if overlap := [index for index in treatment if index in covariates]:
            label = _get_column_keys(X, overlap)[0]
            raise ValueError(
                f"Column {label!r} is in both treatment and covariates. A covariate is its own "
                "instrument, so remove it from one."
            )
        instruments = self._resolve_role(X, "instruments")
        roles = {"Z": instruments + covariates, "T": treatment + covariates}
        return roles | self._resolve_optional_roles(X, *LABEL_ROLES)


@dataclass(repr=False, eq=False)
class NestedIVRegressor(Adapter):
    """Solves `E[g(A) - y | D] = 0` and `E[h(B) - W g(A) | C] = 0` on one table.

    Each role is a column's name or position, or for A to D a list of them. `predict` gives h.

    Args:
        estimator: A nested estimator, its name or a backend's name. The default is `NestedNPIV`.
        A: The inputs of g.
        B: The inputs of h.
        C: The instruments for B.
        D: The instruments for A.
        W: The column that multiplies g. Without one, W is 1.
        subset_ind1: A binary column that marks the first moment's rows.
        subset_ind2: The same for the second moment. The default is the other rows.
        groups: One or two columns of cluster labels.
        random_state: If given, it replaces the estimator's own.
    """

    _nested, _input_role = True, "B"

    estimator: Any = None
    A: Columns = None
    B: Columns = None
    C: Columns = None
    D: Columns = None
    W: Column | None = None
    subset_ind1: Column | None = None
    subset_ind2: Column | None = None
    _: KW_ONLY
    groups: Columns = None
    random_state: Any = None

    def predict_g(self, X: Any) -> Array:
        """The fitted g. X needs only the columns of A."""
        check_is_fitted(self)
        return self.estimator_.functions_["g"].predict(self._read_inputs(X, "A"))

    def _resolve_roles(self, X: Any) -> dict[str, list[int]]:
        if self.subset_ind2 is not None and self.subset_ind1 is None:
            raise ValueError("subset_ind2 was given without subset_ind1. Give both, or the first.")
        roles = {role: self._resolve_role(X, role) for role in "ABCD"}
        return roles | self._resolve_optional_roles(X, "W", "subset_ind1", "subset_ind2", "groups")


def expand_estimator_name(estimator: Any, nested: bool) -> Any:
    """None is `NPIV` or `NestedNPIV`, and a backend's name is that with the backend alone."""
    default, match_entries = "nested_npiv" if nested else "npiv", get_catalog().match_entries
    if not isinstance(estimator, str):
        return make_estimator(default) if estimator is None else estimator
    if match_entries("backend", estimator) and not match_entries("estimator", estimator):
        return make_estimator(default, backends=[estimator])
    return make_estimator(estimator)


def _build_fit_arguments(
    X: Any, y: Any, sample_weight: Any, roles: dict[str, list[Any]], any_text: bool = False
) -> dict[str, Any]:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    check_same_index(X=X, y=y, sample_weight=sample_weight)
    read = partial(read_table, any_text=any_text)
    tables = {
        role: (read_labels if role in LABEL_ROLES else read)("X", X, columns)
        for role, columns in roles.items()
    }
    flags = {"subsetted": True} if "subset_ind1" in roles else {}
    return {**tables, **flags, "Y": y, "sample_weight": sample_weight}


def _encode_outcome(y: Any, levels: tuple[Any, ...]) -> Array:
    """A labelled outcome in the coding of `fit`, although it may lack a label or reorder them."""
    table = read_table("y", y, any_text=True)
    codes, observed = table.values.copy(), ~np.isnan(table.values[:, 0])
    codes[observed, 0] = table.encode_labels(0, table.take(observed).column(0), levels)
    return codes


def _get_column_keys(X: Any, indices: list[int]) -> list[Any]:
    """The names of the columns at `indices`, or the indices if X has no names."""
    names = get_column_names(X)
    return [names[index] for index in indices] if names else indices


def _count_columns(X: Any) -> int:
    """The number of columns of a frame or of a two-dimensional array."""
    if names := get_column_names(X):
        return len(names)
    shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
    if len(shape) != 2:
        raise ValueError(
            f"X must be an eager frame or a two-dimensional array; its shape is {shape}. "
            "Reshape your data to one row for each observation."
        )
    if isinstance(X, np.ndarray) and np.iscomplexobj(X):
        raise ValueError(f"Complex data not supported: X has the dtype {X.dtype}.")
    if not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return int(shape[1])
