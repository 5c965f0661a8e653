"""The debiasing weights: the function q of the instruments with `E[q f] = E[m(f)]` for all f.

They are linear IV's weights, which balance the controls and the slopes exactly, plus the first
stage of the curve that most reduces

    sum over features f of  tau_f (E_n[q f] - E_n[m(f)])^2  +  E_n[q^2] / n.

The first term is the squared bias if f's coefficient has variance tau_f, and the second is the
estimate's variance, both in units of the residual's variance. The weights are balanced in
sample, as in Hirshberg and Wager's minimax linear estimator.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nnpiv_core.plugin import Array, Block, ResolvedOracle, get_varying_mask
from nnpiv_plugins.common.bases.blocks import (
    ColumnProducts,
    get_block_indices,
    make_design,
    make_linear_blocks,
)
from nnpiv_plugins.common.bases.evidence import Group, make_groups
from nnpiv_plugins.common.bases.regression import BayesianRidge, scale_to_unit_rms
from nnpiv_plugins.common.controls.selection import ControlSelector
from nnpiv_plugins.common.linear.balance import Balance
from nnpiv_plugins.common.linear.column_roles import MAX_MODELED_COLUMNS
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.smoothers import Smoother
from nnpiv_plugins.common.linear.stage import LinearStage
from nnpiv_plugins.common.weights import MAX_INTEGER_LEVELS, Features, Representer, WeightsRequest
from nnpiv_plugins.sieve.curvature import CurvaturePrior
from nnpiv_plugins.sieve.instruments import make_feature_instruments
from nnpiv_plugins.sieve.moments import TARGETS_PER_BLOCK
from nnpiv_plugins.sieve.pipeline import StagePipeline
from nnpiv_plugins.sieve.strata import Strata, iter_strata

# The maximum number of products of a moved column and another that are balanced without screening.
MAX_PRODUCTS = 60


class SieveWeights:
    """Debiasing weights built from the controls and first stages of `NPIV`."""

    def represent(self, request: WeightsRequest, rng: np.random.Generator) -> Representer:
        candidates = [] if _is_contrast(request) else request.candidates
        selector = ControlSelector(
            candidates,
            rng,
            absorbs=bool(request.population.inside.all()),
            repeat_index=request.repeat_index,
        )
        pipeline = StagePipeline(selector.select_controls(request.stage), selector)
        is_nonlinear = request.basis is not None and not request.stage.exogenous.all()
        nonlinear_part = pipeline.first_stage.nonlinear_part if is_nonlinear else 0.0
        stage, compute_controls = _add_level_controls(request, pipeline)
        balance = Balance(stage, request.population, nonlinear_part, compute_controls)
        ones = request.functional.ones
        if request.basis is None:
            return Representer(
                np.zeros((len(request.pilot), ones.shape[1])), None, balance, pipeline.controls
            )

        q = balance.balance_slopes(balance.balance_controls(ones), request.slope_means)
        strata: list[CurvaturePrior | Strata] = [
            Strata(request, balance, column, codes, q)
            for codes in iter_strata(request)
            for column in np.flatnonzero(
                request.moved | _get_influential_mask(request, ~request.moved)
            ).tolist()
        ]
        priors = strata.copy()
        if np.ptp(ones, axis=0).any() or not request.population.inside.all():
            priors += _make_covariate_priors(request, request.basis, pipeline, balance)
            priors += strata  # Balancing a covariate's curve disturbs its slopes within levels.
        if is_nonlinear:
            priors += _make_treatment_priors(request, request.basis, pipeline, balance)
        for prior in priors:
            q = balance.balance_slopes(q + prior.compute_correction(q), request.slope_means)
        bias = np.vstack([q[:0], *(prior.compute_bias(q) for prior in dict.fromkeys(priors))])
        return Representer(q, bias, balance, pipeline.controls)


def _find_conditioning_levels(request: WeightsRequest) -> Array | None:
    """The sorted values of the targets' conditioning column, if it is a discrete covariate."""
    if request.given.sum() != 1 or not request.stage.exogenous[request.given].all():
        return None
    values = np.unique(request.population.X[:, request.given])
    return values if 2 < len(values) <= MAX_INTEGER_LEVELS else None


def _add_level_controls(
    request: WeightsRequest, pipeline: StagePipeline
) -> tuple[LinearStage, Features]:
    """The stage and its controls' features, with a dummy for each discrete conditioning value."""
    stage, compute_controls = pipeline.stage, pipeline.controls.transform
    if (levels := _find_conditioning_levels(request)) is None:
        return stage, compute_controls

    def compute_dummies(X: Array) -> Array:
        return 1.0 * (X[:, request.given] == levels)

    dummies = Design(lambda rows: compute_dummies(stage.X[rows]), len(levels), stage.weights)
    controls = stage.controls.concatenate(dummies.absorb_effects(stage.effects)).materialize()
    return stage.with_controls(controls), lambda X: np.c_[compute_controls(X), compute_dummies(X)]


def _is_contrast(request: WeightsRequest) -> bool:
    """Whether the functional is a contrast, `E_n[m(1)] = 0`, of an exogenous regression.

    A later stage has then balanced the arms. Learned controls differ between them only by sampling
    error, so balancing those would only add variance.
    """
    ones, weights = request.functional.ones, request.population.weights
    has_zero_mean = np.abs(weights @ ones) <= 1e-6 * (weights @ np.abs(ones))
    return bool(request.stage.exogenous.all() and has_zero_mean.all())


def _make_treatment_priors(
    request: WeightsRequest, basis: ResolvedOracle, pipeline: StagePipeline, balance: Balance
) -> list[CurvaturePrior]:
    """The prior on the treatments' nonlinear terms, whose first stages are ridge regressions."""
    stage, inside = balance.stage, request.population.inside
    library = pipeline.make_library(
        [basis], stage.X, np.ones_like(stage.exogenous), ~stage.exogenous
    )
    screening_targets = np.column_stack(
        [stage.ols_residual, request.functional.screening_targets()[inside]]
    )
    conditioning_blocks = _make_conditioning_blocks(
        request, basis, pipeline, request.moved | _get_influential_mask(request, ~stage.exogenous)
    )
    blocks = _merge_blocks(library.propose_terms(screening_targets).blocks, conditioning_blocks)
    blocks += _make_product_blocks(request.moved, balance)
    if not blocks:
        return []

    make_features = partial(make_design, blocks, weights=stage.weights)
    first_stage = pipeline.first_stage
    extra = first_stage.extra_instruments
    # With a discrete instrument, a nonlinear function of a leave-out fit reveals the row's error.
    fitted = np.where(first_stage.nonlinear_part.any(axis=0), first_stage.fitted, stage.fitted)
    instruments = make_feature_instruments(stage, make_features, fitted).concatenate(extra)
    instruments = instruments.partial_out(Design.from_matrix(fitted, stage.weights)).materialize()
    raw = make_features(stage.X)  # Computed late to reduce peak memory.
    regressors = raw.materialize(
        lambda columns: stage.partial_out(columns).partial_out(stage.treatments)
    )
    groups = make_groups(blocks) + [Group(raw.width + np.arange(extra.width))] * bool(extra.width)
    leading = np.concatenate([indices[:TARGETS_PER_BLOCK] for indices in get_block_indices(blocks)])
    root = np.zeros((instruments.width, 0))
    if len(leading := leading.compress(~regressors.get_collinear_mask()[leading])):
        targets = scale_to_unit_rms(regressors.take(leading).to_dense(), stage.weights)
        regression = BayesianRidge(instruments, targets, stage.clusters, stage.residual_dof)
        root = regression.fit(groups).covariance_root
    smoother = Smoother(instruments.right_multiply(root))
    return [CurvaturePrior(request, balance, blocks, raw, regressors, smoother)]


def _make_covariate_priors(
    request: WeightsRequest, basis: ResolvedOracle, pipeline: StagePipeline, balance: Balance
) -> list[CurvaturePrior]:
    """The prior on terms omitted from the controls, which matter under covariate shift."""
    stage, population = balance.stage, request.population
    library = pipeline.make_library([basis], stage.X, stage.exogenous, stage.exogenous)
    blocks = library.propose_terms(balance.compute_residual(stage.moment.target)[:, None]).blocks
    influential = (
        _get_influential_mask(request, stage.exogenous) & stage.exogenous[request.given].all()
    )
    blocks = _merge_blocks(blocks, _make_conditioning_blocks(request, basis, pipeline, influential))
    # A covariate that is constant on the moment's rows cannot be balanced, so it adds bias.
    blocks += make_linear_blocks(population.X, population.weights, ~get_varying_mask(stage.X))
    if not blocks:
        return []
    raw = make_design(blocks, stage.X, stage.weights)
    return [CurvaturePrior(request, balance, blocks, raw, raw.materialize(stage.partial_out), None)]


@dataclass(frozen=True)
class _LevelProducts:
    """The first column times the second's dummy variable for each of `levels`."""

    levels: Array

    def transform(self, X: Array) -> Array:
        return X[:, :1] * (X[:, 1:] == self.levels)


def _make_product_blocks(moved: Array, balance: Balance) -> list[Block]:
    """Products of each moved column with the columns that most modify its first-stage strength."""
    stage, blocks, available = balance.stage, [], get_varying_mask(balance.stage.X)
    for column in (columns := np.flatnonzero(moved)[:MAX_PRODUCTS]):
        available[column] = False
        other_columns, index = np.flatnonzero(available), np.sum(~stage.exogenous[:column])
        strengths = stage.weights * balance.first_stages[:, index] * balance.treatments[:, index]
        order = np.argsort(-np.abs(strengths @ stage.X)[other_columns].round(6), kind="stable")
        if selected := other_columns[order[: MAX_PRODUCTS // len(columns)]].tolist():
            products = ColumnProducts(len(other_columns) ** -0.5)
            blocks.append(Block("product", (int(column), *selected), products, len(selected)))
    return blocks


def _get_influential_mask(request: WeightsRequest, column_mask: Array) -> Array:
    """A mask of the inputs in `column_mask` with the largest nonzero `|E_n[m(x)]|`."""
    influential = np.zeros_like(column_mask)
    if request.functional.ones.any():
        magnitudes = np.abs(request.functional.means(lambda X: X, len(column_mask))).sum(axis=1)
        ranked = np.argsort(-magnitudes.round(6), kind="stable")
        eligible = column_mask & ~request.given & get_varying_mask(request.stage.X)
        eligible &= magnitudes > 1e-6 * np.abs(request.functional.ones).mean()
        ranked = ranked.compress(eligible[ranked])
        influential[ranked[:MAX_MODELED_COLUMNS]] = True
    return influential


def _make_conditioning_blocks(
    request: WeightsRequest, basis: ResolvedOracle, pipeline: StagePipeline, column_mask: Array
) -> list[Block]:
    """Interactions of the inputs in `column_mask` with the targets' conditioning columns."""
    X, given = request.stage.X, np.flatnonzero(request.given & get_varying_mask(request.stage.X))
    if not len(given):
        return []
    blocks, levels = [], _find_conditioning_levels(request)
    for column in np.flatnonzero(column_mask & ~request.given)[:MAX_PRODUCTS].tolist():
        if levels is not None:
            products = _LevelProducts(levels)
            blocks.append(Block("product", (column, int(given[0])), products, len(levels)))
        if len(given) == 1:
            pair = np.isin(np.arange(X.shape[1]), (column, int(given[0])))
            product = np.tanh(X[:, pair]).prod(axis=1, keepdims=True)
            proposed = pipeline.make_library([basis], X, pair, pair).propose_terms(product).blocks
            blocks += [block for block in proposed if len(block.columns) == 2]
        blocks.append(Block("product", (column, *given.tolist()), ColumnProducts(1.0), len(given)))
    return blocks


def _merge_blocks(blocks: list[Block], preferred: list[Block]) -> list[Block]:
    """Concatenate the lists, dropping any of `blocks` on the same columns as a `preferred` one."""
    preferred_columns = {block.columns for block in preferred}
    return [block for block in blocks if block.columns not in preferred_columns] + preferred
