"""Splitting a game's rows into folds."""

import numpy as np

from nnpiv_core.plugin import MIN_ROWS, Array, Game, check_count, renumber_labels


def deal_folds(
    units: Array, n_folds: int, rng: np.random.Generator, strata: Array | None = None
) -> Array:
    """Each row's fold. Units are shuffled within `strata`, then assigned round-robin."""
    unit_count = units.max() + 1
    if strata is None:
        ranks = rng.permutation(unit_count)
    else:
        ranks = np.argsort(np.lexsort([rng.random(unit_count), strata]))
    return ranks[units] % n_folds


def assign_folds(game: Game, n_folds: int, rng: np.random.Generator) -> Array:
    """Each row's fold, stratified by subset. All rows of a cluster get the same fold."""
    n_folds, clusters = check_count("n_folds", n_folds, minimum=2), get_independent_units(game)
    row_masks = [moment.share > 0 for moment in game.moments.values()]
    in_first, in_last = (
        np.bincount(clusters, row_mask) > 0 for row_mask in (row_masks[0], row_masks[-1])
    )
    # Units in both subsets sort between those in only one, so each subset is contiguous.
    strata = np.where(in_first, in_last, 3 - in_last)
    folds = deal_folds(clusters, n_folds, rng, strata)
    for row_mask in row_masks:
        fold_sizes = np.bincount(folds[row_mask], minlength=n_folds)
        if fold_sizes.min() < 1 or fold_sizes.sum() - fold_sizes.max() < MIN_ROWS:
            cluster_count = len(np.unique(clusters[row_mask]))
            cluster_text = f" in {cluster_count} clusters" if cluster_count < row_mask.sum() else ""
            raise ValueError(
                f"A moment has {row_mask.sum()} rows{cluster_text}, too few for n_folds={n_folds}: "
                f"each fold needs 1 held-out row and {MIN_ROWS} training rows. Lower n_folds."
            )
    return folds


def get_independent_units(game: Game) -> Array:
    """Each row's label in the first clustering, or its index if there are no clusters."""
    return np.arange(len(game)) if game.clusters is None else renumber_labels(game.clusters[:, 0])


def get_subsample_mask(game: Game, max_rows: int) -> Array:
    """A mask of about `max_rows` rows. It does not split levels of the finest absorbed effect."""
    moment = next(iter(game.moments.values()))
    units = np.arange(len(game))
    if moment.absorbed is not None and moment.absorbed.max() > len(game) // 10:
        units = moment.absorbed[:, moment.absorbed.max(axis=0).argmax()]
    return np.random.default_rng(0).random(units.max() + 1)[units] < max_rows / len(game)
