"""A smooth additive regression that is quick to refit: where boosting starts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnpiv_core.plugin import TINY, Array, Block, Response
from nnpiv_plugins.common.bases.blocks import Expansion, get_block_indices, make_design
from nnpiv_plugins.common.linalg import count_effective_rows
from nnpiv_plugins.common.linear.design import Design
from nnpiv_plugins.common.linear.effects import FixedEffects

# A block's candidate prior variances, as signal-to-noise ratios of its leading eigenvector.
SIGNAL_TO_NOISE_RATIOS = np.geomspace(0.3, 1e8, 30)


class Spectrum(NamedTuple):
    """By prior variance t: `gains = t / (1 + t s)` and `sum log(1 + t s)`, over eigenvalues s."""

    eigenvectors: Array
    variances: Array
    gains: Array
    log_determinants: Array
    exclusion_log_odds: float

    @classmethod
    def from_gram(cls, gram: Array, exclusion_log_odds: float) -> Spectrum:
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        variances = SIGNAL_TO_NOISE_RATIOS / max(eigenvalues[-1], TINY)
        inflation = 1 + variances[:, None] * eigenvalues.clip(0)
        gains, log_determinants = variances[:, None] / inflation, np.log(inflation).sum(axis=1)
        return cls(eigenvectors, variances, gains, log_determinants, exclusion_log_odds)


@dataclass(frozen=True)
class Additive:
    """Ridge regression on centred blocks, each with the penalty of greatest marginal likelihood.

    It is refitted in every round, so it backfits on blocks that are factorised once, where
    `tune_variances` would factorise each block again.
    """

    blocks: list[Block]
    features: Design
    means: Array
    spectra: list[Spectrum]

    @classmethod
    def from_blocks(
        cls, blocks: list[Block], X: Array, weights: Array, log_odds: float
    ) -> Additive:
        raw = make_design(blocks, X, weights)
        features = raw.absorb_effects(FixedEffects(None, weights)).materialize()
        grams = (features.gram[np.ix_(indices, indices)] for indices in get_block_indices(blocks))
        means = raw.compute_cross_products(np.ones(len(X))) / weights.sum()
        return cls(blocks, features, means, [Spectrum.from_gram(gram, log_odds) for gram in grams])

    def concatenate(self, other: Additive) -> Additive:
        features = self.features.concatenate(other.features)
        means = np.append(self.means, other.means)
        return Additive(self.blocks + other.blocks, features, means, self.spectra + other.spectra)

    def __call__(self, target: Array) -> Response:
        weights, gram = self.features.weights, self.features.gram
        mean = weights @ target / weights.sum()
        total_squares = weights @ (target - mean) ** 2
        scores = self.features.compute_cross_products(target)
        coefficients, prior = np.zeros((2, len(scores)))
        block_indices = get_block_indices(self.blocks)
        for _ in range(2):  # The first sweep estimates the noise's variance for the second.
            residual_squares = total_squares - coefficients @ (2 * scores - gram @ coefficients)
            noise = max(residual_squares, 1e-12 * total_squares) / count_effective_rows(weights)
            for indices, spectrum in zip(block_indices, self.spectra, strict=True):
                eigenvectors, variances, gains, log_determinants, log_odds = spectrum
                coefficients[indices] = 0
                rotated = (scores[indices] - gram[indices] @ coefficients) @ eigenvectors
                evidence = (gains @ rotated**2 / noise - log_determinants) / 2
                best = evidence.argmax()
                is_selected = evidence[best] > log_odds + 1
                prior[indices] = variances[best] * is_selected
                coefficients[indices] = eigenvectors @ (gains[best] * rotated) * is_selected
            active = np.flatnonzero(prior)
            precision = gram[np.ix_(active, active)] + np.diag(1 / prior[active])
            coefficients[active] = np.linalg.solve(precision, scores[active])
        intercept = mean - self.means @ coefficients
        function = Expansion.from_weights(intercept, self.blocks, coefficients)
        return Response(function, mean + self.features @ coefficients)
