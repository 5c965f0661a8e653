"""Slopes that vary across the levels of a covariate, and the weights that balance them."""

from collections.abc import Iterator

import numpy as np

from nnpiv_core.plugin import MAX_DISCRETE_VALUES, TINY, Array, renumber_labels
from nnpiv_plugins.common.labels import cross_labels, sum_by_label
from nnpiv_plugins.common.linear.balance import Balance
from nnpiv_plugins.common.weights import WeightsRequest
from nnpiv_plugins.sieve.curvature import MIN_PRIOR_STD


class Strata:
    """`CurvaturePrior` in closed form, for the features `x * (level == l)` with slopes `b_l`.

    The bias is `sum_l b_l I_l`, for imbalances I. If the slopes have variance tau and are
    independent of I, its variance is `tau |I|^2`. But a level's slope may depend on its propensity
    or its first stage, as I does. If a fraction R of `|I|^2` is not sampling error, the squared
    bias over L levels can reach `R L tau |I|^2` (Cauchy-Schwarz). The weights minimise the sum of
    both, so they tend to each level's own IV weights unless the levels differ only by chance.

    Args:
        request: The functionals to represent.
        balance: The controls and slopes that are balanced exactly.
        column: The index of x.
        codes: The level of each row of the population.
        q: The pooled weights, from which R is estimated.
    """

    def __init__(
        self, request: WeightsRequest, balance: Balance, column: int, codes: Array, q: Array
    ) -> None:
        stage, population = balance.stage, request.population
        self.stage, self.codes, self.inside = stage, codes, population.inside
        self.stage_codes, x = codes[self.inside], stage.X[:, column]
        # q balances each level's indicator, so centring x within levels leaves I unchanged.
        level_means = self._sum_by_level(x) / (self._sum_by_level(np.ones_like(x)) + TINY)
        x = x - level_means[self.stage_codes]
        self.instrument = residualized = x if stage.exogenous[column] else stage.residualize(x)
        self.control_fit = x - residualized
        self.strength, self.strength_variance = np.ones_like(x), np.zeros_like(x)
        if not (stage.exogenous | stage.self_instrumented)[column]:
            first_stage = balance.first_stages[:, np.sum(~stage.exogenous[:column])]
            weighted = stage.weights * first_stage
            self.instrument = first_stage * (weighted @ x) / (weighted @ first_stage + TINY)
            self._estimate_strengths(residualized - self.instrument)
        self.squared_norms = self._sum_by_level(self.instrument**2)

        targets = request.functional.rows(lambda X: X[:, column])
        targets = targets - request.functional.ones * level_means[codes, None]
        self.target_terms = population.weights[:, None] * targets * self.inside.mean()

        scores = self.instrument * balance.compute_residual(stage.moment.target)
        excess = np.sum(self._sum_by_level(scores) ** 2) - np.sum((stage.weights * scores) ** 2)
        self.noise_variance = stage.compute_variance(
            balance.compute_residual(stage.moment.target - request.pilot)
        )
        estimated_variance = excess / (np.sum(self.squared_norms**2) + 1) / self.noise_variance
        self.slope_variance = request.curvature**2 * max(estimated_variance, 0)
        self.prior_variance = max(self.slope_variance, (request.curvature * MIN_PRIOR_STD) ** 2)
        terms = self._compute_imbalance_terms(q)
        total_squares = np.sum(sum_by_label(terms, codes) ** 2, axis=0)
        systematic_share = _bound_systematic_squares(terms, codes) / (total_squares + TINY)
        self.balancing_variances = self.prior_variance * (1 + len(level_means) * systematic_share)

    def compute_correction(self, q: Array) -> Array:
        """`c F`, where c minimises `tau E[(I_l - c pi_l S_l)^2] + c^2 S_l`, for `S_l = sum F^2`.

        F is the first stage, pi its relative strength in the level, and tau includes `1 + R L`.
        """
        variances = self.balancing_variances
        instrument, strength = self.instrument[:, None], self.strength[:, None]
        second_moment = strength**2 + self.strength_variance[:, None]
        required = sum_by_label(self.target_terms, self.codes)
        required -= self._sum_by_level(self.control_fit[:, None] * q)
        current = self._sum_by_level(instrument * q)
        coefficients = (
            variances
            * (strength * required[self.stage_codes] - second_moment * current[self.stage_codes])
            / (1 + variances * second_moment * self.squared_norms[self.stage_codes, None])
        )
        return self.stage.residualize(instrument * coefficients)

    def compute_bias(self, q: Array) -> Array:
        """`s sqrt(tau) I`, and the bias if the slopes are collinear with the errors in pi."""
        imbalance = sum_by_label(self._compute_imbalance_terms(q), self.codes) / len(q)
        covariances = np.sqrt(self.slope_variance * self.strength_variance)
        strength_bias = (self.stage.weights * covariances * self.instrument) @ q / len(q)
        bias = np.vstack([np.sqrt(self.prior_variance) * imbalance, strength_bias])
        return np.asarray(np.sqrt(self.noise_variance) * np.linalg.qr(bias, "r"))

    def _compute_imbalance_terms(self, q: Array) -> Array:
        """Each row's term of I, with x replaced by its expectation given the instruments."""
        expected = self.control_fit + self.strength * self.instrument
        terms = self.target_terms.copy()
        terms[self.inside] -= (self.stage.weights * expected)[:, None] * q
        return terms

    def _estimate_strengths(self, errors: Array) -> None:
        """The posterior of pi in `x = pi_l F + error`, for a normal prior with mean 1.

        It leaves out each row's cluster, so that a row's weight is independent of its own error.
        """
        codes, clusters = self.stage_codes, self.stage.clusters.primary_labels
        cells = np.arange(len(codes)) if clusters is None else cross_labels(codes, clusters)
        weighted = self.stage.weights * self.instrument
        scores, squares = weighted * errors, weighted * self.instrument
        other_scores, other_squares = (
            np.bincount(codes, values)[codes] - np.bincount(cells, values)[cells]
            for values in (scores, squares)
        )
        cell_scores, cell_codes = np.bincount(cells, scores), np.zeros(cells.max() + 1, int)
        cell_codes[cells] = codes
        noise_variance = np.sum(cell_scores**2) / (squares.sum() + TINY)
        [excess] = _bound_systematic_squares(cell_scores[:, None], cell_codes)
        prior_variance = excess / (squares @ other_squares + 1)
        gains = prior_variance / (prior_variance * other_squares + noise_variance + TINY)
        self.strength, self.strength_variance = 1 + gains * other_scores, gains * noise_variance

    def _sum_by_level(self, values: Array) -> Array:
        """Weighted sums over the stage's rows, for every level of the population."""
        padded = np.zeros((len(self.codes), *values.shape[1:]))
        padded[self.inside] = (self.stage.weights * values.T).T
        return sum_by_label(padded, self.codes)


def _bound_systematic_squares(terms: Array, codes: Array) -> Array:
    """A lower confidence bound, at two standard errors, on `sum_l E[sum of level l's terms]^2`."""
    variances = sum_by_label(terms**2, codes)
    excess = np.sum(sum_by_label(terms, codes) ** 2 - variances, axis=0)
    return np.maximum(excess - 2 * np.sqrt(2 * np.sum(variances**2, axis=0)), 0)


def iter_strata(request: WeightsRequest) -> Iterator[Array]:
    """The population's level codes, for each many-level category that is not conditioned on."""
    X = request.population.X
    yield from request.stage.effects.factors[: request.n_strata]
    # Consecutive, mutually exclusive binary columns are one category's dummy variables.
    codes, count = np.zeros(len(X), int), 0
    for index in [*np.flatnonzero(request.stage.exogenous & ~request.given), None]:
        is_one = None if index is None else _read_indicator(X[:, index])
        if is_one is None or codes[is_one].any():
            if count >= MAX_DISCRETE_VALUES:
                yield renumber_labels(codes)
            codes, count = np.zeros(len(X), int), 0
        if is_one is not None:
            codes[is_one] = count = count + 1


def _read_indicator(x: Array) -> Array | None:
    """Where x is at its maximum, or None if it has more than two values."""
    is_low = x == x.min()
    return ~is_low if (is_low | (x == x.max())).all() else None
