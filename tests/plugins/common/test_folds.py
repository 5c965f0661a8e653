"""Fold assignment with strata, subsets and clusters."""

from dataclasses import replace

import numpy as np
import pytest

from nnpiv_plugins.common.folds import assign_folds, deal_folds
from tests.core.support import draw_game


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_by_subset(seed):
    game, rng, (_, _, first, second, _) = draw_game(seed, n=203)
    folds = assign_folds(game, 5, rng)
    for rows in (first, second, np.ones(203, dtype=bool)):
        assert np.ptp(np.bincount(folds[rows], minlength=5)) <= 1


def test_folds_do_not_split_clusters():
    game, rng, _ = draw_game(0, n=200)
    clusters = np.arange(200) // 4
    game = replace(game, clusters=clusters[:, None])
    assert not np.ptp(assign_folds(game, 5, rng).reshape(50, 4), axis=1).any()


@pytest.mark.parametrize("strata", [np.zeros(23), np.arange(23) % 3])
def test_deal_folds_matches_round_robin_over_shuffled_units(strata):
    units = np.random.default_rng(0).permutation(np.arange(100) % 23)
    sort_keys = strata + np.random.default_rng(1).random(23)
    order = sorted(range(23), key=sort_keys.__getitem__)
    expected = [order.index(unit) % 4 for unit in units]
    assert deal_folds(units, 4, np.random.default_rng(1), strata).tolist() == expected


def test_deal_folds_balances_each_stratum():
    strata = np.random.default_rng(0).integers(3, size=101)
    folds = deal_folds(np.arange(101), 4, np.random.default_rng(1), strata)
    for stratum in range(3):
        assert np.ptp(np.bincount(folds[strata == stratum], minlength=4)) <= 1
