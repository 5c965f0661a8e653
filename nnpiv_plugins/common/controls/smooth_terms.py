"""The controls in the covariates that determine an instrument: terms that cannot reproduce it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander

from nnpiv_core.plugin import TINY, Array, Block, thin_rows
from nnpiv_plugins.common.bases.blocks import ColumnProducts
from nnpiv_plugins.common.bases.scales import NormalScale
from nnpiv_plugins.common.bases.terms import MAX_COLUMNS
from nnpiv_plugins.common.controls.cells import Cells, decode_integers
from nnpiv_plugins.common.controls.control_set import ControlSet, Features, Restriction
from nnpiv_plugins.common.controls.restriction import NEGLIGIBLE_SHARE, get_erased_mask
from nnpiv_plugins.common.linalg import RANK_TOLERANCE, get_nonbinary_mask
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.iv import solve_iv
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.screening import get_critical_value

MAX_DEGREE = 9
# Degrees beyond those that the data show. With two, both an even and an odd term stay untested.
UNDERSMOOTHING_DEGREES = 2


@dataclass(frozen=True)
class Polynomials:
    """Products of Legendre polynomials in the normal scores of `X @ directions`.

    `degrees` has a row for each feature, and a column for each direction. The features are constant
    beyond the data. The class is part of the save format.
    """

    normal_scale: NormalScale
    low: Array
    high: Array
    degrees: Array
    directions: Array

    @classmethod
    def from_columns(cls, X: Array, degrees: Array, directions: Array) -> Polynomials:
        X = X @ directions
        normal_scale = NormalScale.from_columns(X[thin_rows(len(X))])
        low, high = normal_scale.transform(np.array([X.min(axis=0), X.max(axis=0)]))
        return cls(normal_scale, low, high, degrees, directions)

    def transform(self, X: Array) -> Array:
        scores = self.normal_scale.transform(X @ self.directions).clip(self.low, self.high)
        powers = legvander(2 * (scores - self.low) / (self.high - self.low) - 1, MAX_DEGREE)
        features = np.ones((len(X), len(self.degrees)))
        for column, degrees in enumerate(self.degrees.T):
            features[:, degrees > 0] *= powers[:, column, degrees[degrees > 0]]
        return features


def add_smooth_controls(linear: LinearStage, restriction: Restriction, absorbs: bool) -> ControlSet:
    """The linear controls, and undersmoothed polynomials in the determining covariates.

    Schwarz's criterion gives the additive terms' degree. `UNDERSMOOTHING_DEGREES` more stay with no
    test, since a term too small to detect can still bias the estimate by several standard errors.
    Products resemble the instrument more, so they get a more lenient test and no extra degree.
    An integer column such as a year gets level effects instead, if those spare the instrument.
    """
    controls = ControlSet(linear, linear, restriction=restriction)
    columns = np.flatnonzero(restriction.columns)
    determined = linear.leading_instruments[:, restriction.instruments]
    if absorbs and len(columns) + restriction.effects.sum() > 1:
        controls = _add_level_effects(controls, columns, determined)
    directions = np.eye(len(columns))
    if get_nonbinary_mask(linear.X[:, columns]).sum() > MAX_MODELED_COLUMNS:
        # Their products are too many, but a score that they sum to may be the running variable.
        index = linear.covariates.regress(determined)
        directions = np.hstack([directions, index[restriction.columns[linear.exogenous]]])

    def make_features(degrees: Array) -> tuple[Block, Features]:
        polynomials = Polynomials.from_columns(linear.X[:, columns], degrees, directions)
        block = Block("polynomial", tuple(columns.tolist()), polynomials, len(degrees))
        return block, Features.from_transform(block.transform, block.size, linear)

    for degrees in _iter_families(linear.X[:, columns] @ directions):
        stage, is_additive = controls.stage, np.count_nonzero(degrees[0]) == 1
        terms = stage.partial_out(make_features(degrees)[1].design)
        admissible = _find_admissible_terms(controls, terms, degrees)
        degrees, totals = degrees[admissible], degrees[admissible].sum(axis=1)
        penalty = np.log(stage.residual_dof) if is_additive else get_critical_value()
        degree = _select_degree(stage, terms.take(admissible), totals, penalty)
        degrees = degrees[totals <= degree + UNDERSMOOTHING_DEGREES * is_additive]
        if len(degrees):
            block, features = make_features(degrees)
            blocks = (*controls.smooth_blocks, block)
            controls = replace(controls.add_features(features), smooth_blocks=blocks)
    return controls


def _add_level_effects(controls: ControlSet, columns: Array, instruments: Array) -> ControlSet:
    """Absorb the values of each integer column, unless that erases one of the `instruments`."""
    linear = controls.linear
    for column in columns.tolist():
        labels = decode_integers(linear.X[:, column])
        if labels is not None and 1 < labels.max() <= linear.residual_dof // 4:
            extended = controls.add_cells(Cells(labels, (column,)))
            if not get_erased_mask(linear, extended.stage, instruments).any():
                controls = extended
    return controls


def make_mixed_products(determining_mask: Array, other_columns: Array) -> list[Block]:
    """Each determining column times each other one. A factor's slopes are left to `CellSearch`."""
    determining = np.flatnonzero(determining_mask).tolist()
    if len(determining) > MAX_MODELED_COLUMNS:
        return []
    pairs = product(determining, other_columns[:MAX_COLUMNS].tolist())
    return [Block("mixed product", pair, ColumnProducts(1.0), 1) for pair in pairs]


def _iter_families(X: Array) -> Iterator[Array]:
    """The degrees of the additive terms, then of the products, each by total degree."""
    max_degrees = [min(len(np.unique(x)) - 1, MAX_DEGREE) for x in X.T]
    additive = [
        degree * unit
        for unit, max_degree in zip(np.eye(X.shape[1], dtype=int), max_degrees, strict=True)
        for degree in range(1, max_degree + 1)
        if max_degree > 1
    ]
    products = []
    if X.shape[1] <= MAX_MODELED_COLUMNS:
        grid = product(*(range(max_degree + 1) for max_degree in max_degrees))
        products = [row for row in grid if np.count_nonzero(row) > 1 and sum(row) <= MAX_DEGREE]
    yield from (np.array(sorted(family, key=sum)) for family in (additive, products) if family)


def _find_admissible_terms(controls: ControlSet, terms: Design, degrees: Array) -> Array:
    """The indices of the terms that, added in order, are not redundant and erase no instrument.

    A term that would erase one, or a treatment, is omitted with all its multiples.
    """
    stage, linear = controls.stage, controls.linear
    protected = np.hstack([linear.leading_instruments, linear.outcomes[:, :-1]])
    floors = NEGLIGIBLE_SHARE * linear.sum_squared_residuals(protected)
    gram = terms.concatenate(Design.from_matrix(stage.residualize(protected), stage.weights)).gram
    is_admissible = np.ones(terms.width, dtype=bool)
    for index, term_degrees in enumerate(degrees):
        # A normal score that is almost the column itself would add a term of a higher degree.
        tolerance = NEGLIGIBLE_SHARE if term_degrees.sum() == 1 else RANK_TOLERANCE**0.5
        is_admissible[index] &= gram[index, index] > tolerance * terms.sizes[index]
        if is_admissible[index]:
            swept = gram - np.outer(gram[index], gram[index]) / gram[index, index]
            if np.any(np.diag(swept)[terms.width :] < floors):
                is_admissible &= ~(degrees >= term_degrees).all(axis=1)
            else:
                gram = swept
    return np.flatnonzero(is_admissible)[: stage.residual_dof // 4]


def _select_degree(stage: LinearStage, terms: Design, totals: Array, penalty: float) -> int:
    """The degree that minimizes `J + penalty * term count`.

    J is Sargan's statistic for the outcome's equation, with all the `terms` among the instruments.
    """
    instruments = stage.residualize(stage.leading_instruments)
    span = terms.concatenate(Design.from_matrix(instruments, stage.weights))
    criteria, floor = [], RANK_TOLERANCE * (stage.weights @ stage.target**2) + TINY
    for degree in range(1, MAX_DEGREE + 1):
        included = terms.take(np.flatnonzero(totals <= degree))
        treatments, target = (
            stage.treatments.partial_out(included),
            included.residualize(stage.target),
        )
        residual = target - treatments @ solve_iv(
            treatments, span.project(treatments.to_dense()), target
        )
        explained = stage.weights @ (span.project(residual) * residual)
        unexplained = stage.weights @ residual**2 - explained + floor
        criteria.append(stage.residual_dof * explained / unexplained + penalty * included.width)
    return int(np.argmin(criteria)) + 1
