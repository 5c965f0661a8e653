"""What the tests that cover every registered estimator or backend share."""

import subprocess
import sys

import numpy as np
import pytest

from nnpiv_core import make_estimator
from nnpiv_core.estimators.base import is_nested
from nnpiv_core.registry.catalog import get_catalog
from nnpiv_core.registry.discovery import OWN_DISTRIBUTION

ENSEMBLES = ["ensemble_iv", "ensemble_iv_star", "ensemble_iv_l2", "ensemble2_iv", "ensemble2_iv_l2"]
# For a test whose design has weak instruments. Anywhere else the warning is a failure.
IGNORE_WEAK_INSTRUMENTS = pytest.mark.filterwarnings("ignore::nnpiv_core.WeakInstrumentWarning")
SHORT_RUN_PARAMS = {"n_iter": 3, "n_burn_in": 1, "n_epochs": 2, "random_state": 0}


def get_manifests(kind):
    """The manifest of each built-in "backend" or "estimator", by name."""
    entries = get_catalog().get_entries_by_name(kind).items()
    return {
        name: entry.manifest for name, entry in entries if entry.distribution == OWN_DISTRIBUTION
    }


def parametrize_built_in(kind):
    """Their names, as pytest parameters that skip if a library is missing."""
    return [
        pytest.param(
            name, marks=pytest.mark.skipif(bool(manifest.missing()), reason="needs an extra")
        )
        for name, manifest in get_manifests(kind).items()
    ]


def make_short_run(name, **params):
    """A seeded estimator that plays only a few rounds or epochs."""
    estimator = make_estimator(name)
    known = estimator.get_params()
    return estimator.set_params(
        **{key: SHORT_RUN_PARAMS[key] for key in SHORT_RUN_PARAMS if key in known} | params
    )


def make_converged(name, **params):
    """`brief`, with enough rounds for a bounded learner's steps of fixed size to average out."""
    return make_short_run(name, **({"n_iter": 20} if name in ENSEMBLES else {}) | params)


def fill_learner_slots(name, learner):
    """The parameters that put one learner in each of an ensemble estimator's learner slots."""
    return {
        slot: learner for slot in make_short_run(name).get_params() if slot.startswith("learner")
    }


def get_fit_arguments(estimator, Z, T, Y):
    """One-stage data for either kind of `fit`. Nested, both stages get it, so h is g."""
    return (T, T, Z, Z, Y) if is_nested(estimator) else (Z, T, Y)


def fit_estimator(estimator, Z, T, Y, **keywords):
    return estimator.fit(*get_fit_arguments(estimator, Z, T, Y), **keywords)


def draw_confounded(n=200, seed=0, curve=np.positive):
    """Z, T and Y, with `g = curve(T_0) + T_1`. Plain regression adds 0.5 to the first slope."""
    instrument, confounder, covariate = np.random.default_rng(seed).normal(size=(3, n))
    treatment = instrument + 0.5 * confounder
    Y = curve(treatment) + covariate + 1.25 * confounder
    return np.column_stack([instrument, covariate]), np.column_stack([treatment, covariate]), Y


def run_python(*arguments, **options):
    """What a fresh interpreter prints. It must succeed."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
