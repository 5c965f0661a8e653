"""Whether the mask `population` selects rows on which a target is identified."""

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from nnpiv_core.plugin import LARGE_SUBSAMPLE, TINY, Array, get_varying_mask, thin_rows
from nnpiv_plugins.common.linear.jackknife import fit_jackknife
from nnpiv_plugins.inference.data import InferenceData
from nnpiv_plugins.inference.estimands import Estimand

# A mask is a function of some columns if held-out errors are under this share of its rarer class.
MAX_ERROR_FRACTION = 0.1
# The instruments affect a mask if their t statistic exceeds this.
SELECTION_T_THRESHOLD = 4.0


def needs_separate_fit(data: InferenceData, estimands: list[Estimand], population: Array) -> bool:
    """Whether g must be fitted on the rows of `population`, because T does not distinguish them.

    The model `E[Y - g(T) | Z] = 0` lets the effect vary with T alone.
    """
    if population.all() or not estimands:
        return False
    shares = [moment.share for moment in data.game.moments.values()]
    if _is_determined(population, np.column_stack([data.table.values, *shares])):
        return False
    if len(data.stages) > 1:
        raise ValueError(
            "population is not a function of B or of the subsets, so h cannot distinguish its rows "
            "from the others. If the treatment does not affect it, pass only its rows, or add it "
            "as a column to A, B, C and D."
        )
    stage = data.stages["g"]
    instruments = stage.Z[:, stage.excluded]
    if instruments.size and not get_varying_mask(instruments[population]).any():
        return False  # It is one arm of the instrument, which is independent of the error.
    check_population(data, estimands, population)
    return True


def check_population(data: InferenceData, estimands: list[Estimand], population: Array) -> None:
    """Raise if the instruments would not be valid on the rows of `population` alone.

    They are if it is a function of Z, or if they do not affect it.
    """
    if population.all() or not estimands:
        return
    advice = (
        "The target uses those rows alone, so population must not depend on the treatment or the "
        "outcome. If it does not, add it as a column to both Z and T. For the effect on the "
        "treated, use Contrast."
    )
    intervened = np.any([estimand.intervened for estimand in estimands], axis=0)
    for index in np.flatnonzero(intervened & ~get_varying_mask(data.table.values[population])):
        name = data.table.get_column_name(int(index))
        raise ValueError(f"Column {name!r} has a single value in population. {advice}")
    stage = data.stages["g"].treat_as_endogenous(data.get_intervened_mask(estimands))
    if stage.exogenous.all() or _is_determined(population, data.sample.arguments["Z"].values):
        return
    first_stages = fit_jackknife(stage, stage.treatments.to_dense())
    # A mask such as `|treatment| < 1` is uncorrelated with the first stage, but not with its size.
    features = stage.residualize(np.hstack([first_stages, np.abs(first_stages)]))
    scores = (stage.weights * stage.residualize(1.0 * population))[:, None] * features
    variances = stage.clusters.compute_sum_variance(scores) + TINY
    if (statistic := np.sqrt(np.max(scores.sum(axis=0) ** 2 / variances))) > SELECTION_T_THRESHOLD:
        raise ValueError(
            "population depends on the treatment or its instruments, given the covariates "
            f"(t = {statistic:.1f}). {advice}"
        )


def _is_determined(mask: Array, X: Array) -> bool:
    """Whether a tree on X and on a linear index of X predicts `mask` on held-out rows."""
    rows = thin_rows(len(X), LARGE_SUBSAMPLE)
    mask, X = mask[rows], X[rows] - X[rows].mean(axis=0)
    X /= X.std(axis=0) + TINY  # The tree works in float32.
    X = np.column_stack([X, X @ np.linalg.lstsq(X, mask - mask.mean())[0]])
    folds = KFold(shuffle=True, random_state=0)
    predicted = cross_val_predict(DecisionTreeClassifier(random_state=0), X, mask, cv=folds)
    # The rows on either side of a threshold may be misclassified in any sample.
    return bool(np.sum(predicted != mask) <= 2 + MAX_ERROR_FRACTION * np.bincount(mask).min())
