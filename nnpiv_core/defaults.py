"""The plugins that are used by default. No other module of the core names one."""

ENSEMBLE_BACKEND = "lightgbm"
"""Supplies the oracles of an ensemble estimator."""

CANDIDATES = ("spline", "kernel", "lightgbm")
"""The candidate backends of `NPIV` and `NestedNPIV`."""

WEIGHTS_BACKEND = "sieve"
"""Supplies the debiasing weights."""

WEIGHTS_BASIS = "spline"
"""Supplies the basis of the debiasing weights."""

COMPARED = ("lightgbm", "random_forest", "spline", "kernel")
"""The default backends of `compare_backends`. None needs an extra."""

FIT_DIAGNOSTICS = "diagnose_fit"
"""The export of `nnpiv_core.plugin` whose context every fit runs in."""
