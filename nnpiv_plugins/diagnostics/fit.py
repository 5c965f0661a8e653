"""The diagnostics that every fit records."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nnpiv_core.plugin import Problem
from nnpiv_plugins.common.controls.reporting import describe_restrictions, measure_strength
from nnpiv_plugins.common.sample_checks import check_sample, make_linear_stages
from nnpiv_plugins.diagnostics.slopes import compare_slopes


@contextmanager
def diagnose_fit(estimator: Any, problem: Problem, absorbs: bool) -> Iterator[None]:
    """Check the data before the estimator solves. Then set `instrument_strength_` and `slopes_`."""
    stages = make_linear_stages(problem)
    estimator.notes_ = check_sample(problem, stages, absorbs)
    yield
    controls = estimator._controls
    estimator.instrument_strength_ = measure_strength(problem, stages, controls)
    estimator.notes_ += tuple(describe_restrictions(problem, stages, controls))
    estimator.slopes_ = compare_slopes(problem, stages, estimator.functions_)
