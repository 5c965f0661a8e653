"""The contract of an oracle, as a list of checks that both roles share."""

import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnpiv_core.conformance.results import Conformance, assert_close, assert_true, run_checks
from nnpiv_core.errors import check_choice
from nnpiv_core.oracles.slots import ADAPTERS, make_oracle, resolve_oracle
from nnpiv_core.protocols import Array, Mergeable, Response
from nnpiv_core.registry.catalog import get_catalog

ROW_COUNT = 600


def check_backend(name: str, **params: Any) -> Conformance:
    """Check each oracle of a registered backend.

    Args:
        name: A name from `list_backends()`.
        **params: The backend's own parameters, for every role.
    """
    outcomes: dict[str, str | None] = {}
    for role in get_catalog().find_manifest("backend", name).factories:
        if role in ADAPTERS:
            result = check_oracle(make_oracle(name, role, **params), role)
            outcomes |= {f"{role}: {check}": reason for check, reason in result.outcomes.items()}
    return Conformance(f"Backend {name}", outcomes)


def check_oracle(oracle: Any, role: str) -> Conformance:
    """Check one oracle, registered or not.

    Args:
        oracle: An object with `bind`, or a scikit-learn-style estimator.
        role: `"regression"` or `"classification"`.
    """
    check_choice("role", role, ADAPTERS)
    slot = resolve_oracle("oracle", oracle, role)
    return Conformance(f"Oracle {slot.source}", run_checks(CHECKS, Subject(slot.oracle, role)))


@dataclass(frozen=True)
class Subject:
    """An oracle of either role, called as the core calls it. A classifier gets a target's sign."""

    oracle: Any
    role: str

    def bind(self, X: Array, weights: Array | None = None) -> Callable[[Array, int], Response]:
        """The bound oracle, as a function of `encode_target(target)` and a seed."""
        if self.role == "regression":
            return self.oracle.bind(X, weights)
        bound = self.oracle.bind(X)
        row_weights = np.ones(len(X)) if weights is None else weights
        return lambda labels, seed: bound(labels, row_weights, seed)

    def encode_target(self, target: Array) -> Array:
        if self.role == "regression":
            return (target - target.mean()) / target.std()
        return (target > 0).astype(float)

    def fit(self, X: Array, target: Array, weights: Array | None = None) -> Response:
        return self.bind(X, weights)(self.encode_target(target), 1)

    def measure_explained_share(self, values: Array, target: Array) -> float:
        """`Cov(values, target) / Var(target)`: 1 if `values` reproduce it, and 0 if unrelated."""
        encoded = self.encode_target(target)
        return float(np.cov(np.ravel(values), encoded, ddof=0)[0, 1] / encoded.var())


def returns_a_value_for_each_row(subject: Subject) -> None:
    X, target = _draw_sample()
    predictor, fitted = subject.fit(X, target)
    _assert_valid_values(subject, fitted, len(X))
    _assert_valid_values(subject, predictor.predict(3 * X[:7]), 7)


def fitted_values_match_the_predictor(subject: Subject) -> None:
    X, target = _draw_sample()
    predictor, fitted = subject.fit(X, target)
    assert_close(fitted, predictor.predict(X), "Response.fitted is not the prediction on X.")
    row_by_row = np.concatenate([predictor.predict(row[None]) for row in X[:5]])
    assert_close(fitted[:5], row_by_row, "A row's prediction depends on the other rows.")


def learns_a_clear_signal(subject: Subject) -> None:
    predictor, X_test = subject.fit(*_draw_sample()).predictor, _draw_sample(seed=1)[0]
    share = subject.measure_explained_share(predictor.predict(X_test), X_test[:, 0])
    assert_true(share > 0.5, f"On held-out rows it explains {share:.0%} of a signal in column 0.")


def honours_weights(subject: Subject) -> None:
    X, target = _draw_sample()
    signs = np.resize([1.0, -1.0], len(X))  # The two halves of the rows disagree.
    for sign in (1, -1):
        fitted = subject.fit(X, signs * target, 1 + 0.9 * sign * signs).fitted
        share = subject.measure_explained_share(fitted, sign * X[:, 0])
        assert_true(share > 0.3, f"It explains {share:.0%} on the rows with 95% of the weight.")


def does_not_memorise_its_rows(subject: Subject) -> None:
    X, noise = _draw_sample()[0], np.random.default_rng(2).normal(size=ROW_COUNT)
    share = subject.measure_explained_share(subject.fit(X, noise).fitted, noise)
    assert_true(share < 0.5, f"It explains {share:.0%} of pure noise, so IV becomes regression.")


def draws_randomness_from_the_seed(subject: Subject) -> None:
    X, target = _draw_sample(noise=1.0)
    fits, states = [], set()
    for seed in (2, 1, 1, 1):
        fits.append(_predict_on_test_rows(subject.bind(X)(subject.encode_target(target), seed)))
        states.add(_get_global_random_state())
    for repeated in fits[2:]:
        assert_close(repeated, fits[1], "The same seed gave different predictions.")
    assert_true(len(states) == 1, "It uses or seeds a global random generator.")


def answers_each_call_afresh(subject: Subject) -> None:
    X, target = _draw_sample(noise=1.0)
    respond = subject.bind(X)
    first = respond(subject.encode_target(target), 1)
    fitted, predicted = np.copy(first.fitted), _predict_on_test_rows(first)
    respond(subject.encode_target(X[:, 1]), 2)
    assert_close(first.fitted, fitted, "A later call changed earlier fitted values.")
    assert_close(_predict_on_test_rows(first), predicted, "A later call changed a predictor.")
    for _ in range(2):
        repeated = _predict_on_test_rows(respond(subject.encode_target(target), 1))
        assert_close(
            repeated, predicted, "A repeated call to one bound oracle gave another result."
        )


def leaves_its_inputs_unchanged(subject: Subject) -> None:
    X, target = _draw_sample()
    encoded, weights = subject.encode_target(target), np.resize([0.5, 1.5], len(X))
    inputs = {"X": X, "the target": encoded, "the weights": weights}
    originals = {name: array.copy() for name, array in inputs.items()}
    subject.bind(X, weights)(encoded, 1).predictor.predict(X)
    for name, array in inputs.items():
        assert_true(np.array_equal(array, originals[name]), f"It changed {name} in place.")


def copes_with_awkward_rows(subject: Subject) -> None:
    X, target = _draw_sample(n_rows=20)
    # Only a classifier is ever given zero weights.
    weights = np.resize([0.0, 2.0] if subject.role == "classification" else [0.1, 1.9], len(X))
    for inputs in (X[:, :1].copy(), np.column_stack([X[:, 0] > 0, np.zeros(len(X)), X, X])):
        _assert_valid_values(subject, subject.fit(inputs, target, weights).fitted, len(X))


def pickles(subject: Subject) -> None:
    X, target = _draw_sample()
    predictor = pickle.loads(pickle.dumps(subject)).fit(X, target).predictor
    loaded = pickle.loads(pickle.dumps(predictor))
    assert_close(loaded.predict(X), predictor.predict(X), "Pickling changed the predictor.")


def merges_exactly_if_it_merges(subject: Subject) -> None:
    X, target = _draw_sample()
    first, second = (subject.fit(X, column).predictor for column in (target, X[:, 1]))
    if isinstance(first, Mergeable):
        merged = type(first).merge([first, second], [0.5, -2.0]).predict(X)
        expected = 0.5 * first.predict(X) - 2.0 * second.predict(X)
        assert_close(merged, expected, "merge is not the weighted sum.")


CHECKS = (
    returns_a_value_for_each_row,
    fitted_values_match_the_predictor,
    learns_a_clear_signal,
    honours_weights,
    does_not_memorise_its_rows,
    draws_randomness_from_the_seed,
    answers_each_call_afresh,
    leaves_its_inputs_unchanged,
    copes_with_awkward_rows,
    pickles,
    merges_exactly_if_it_merges,
)


def _draw_sample(seed: int = 0, n_rows: int = ROW_COUNT, noise: float = 0.2) -> tuple[Array, Array]:
    """Inputs, and a target that is a monotone function of column 0 plus noise."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1.7, 1.7, size=(n_rows, 2))
    return X, np.tanh(2 * X[:, 0]) + noise * rng.normal(size=n_rows)


def _predict_on_test_rows(response: Response) -> Array:
    """Predictions on enough rows to tell two similar classifiers apart."""
    return np.copy(response.predictor.predict(_draw_sample(seed=3, n_rows=30_000)[0]))


def _assert_valid_values(subject: Subject, values: Array, n_rows: int) -> None:
    shape = np.shape(values)
    assert_true(
        shape in ((n_rows,), (n_rows, 1)), f"It returned the shape {shape} for {n_rows} rows."
    )
    assert_true(np.isfinite(values).all(), "It returned NaN or inf.")
    if subject.role == "classification":
        assert_true(np.isin(values, (0, 1)).all(), "It returned labels other than 0 and 1.")


def _get_global_random_state() -> bytes:
    return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002
