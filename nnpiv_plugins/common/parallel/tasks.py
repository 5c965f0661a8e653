"""Independent tasks on shared data, through joblib: threads, unless the caller names a backend."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config

from nnpiv_core.plugin import (
    cancel_events,
    raise_if_cancelled,
    track_progress,
    use_safe_joblib_backend,
)
from nnpiv_plugins.common.parallel.threads import limit_blas_threads, limit_to_one_thread
from nnpiv_plugins.common.parallel.workers import Task, run_on_workers


@use_safe_joblib_backend()
def run_tasks[Result](
    work: Callable[..., Result],
    shared: Any,
    tasks: Sequence[Task],
    n_jobs: int | None,
    label: str = "tasks",
    verbose: bool | int = False,
) -> list[Result]:
    """`work(shared, *task)` for each task, in order.

    Wherever it runs, a task has one thread, so its rounding does not depend on `n_jobs`. It must
    not change `shared`, and it may run twice if a worker dies.
    """
    job = partial(_call_with_config, get_config(), work, shared)
    if len(tasks) < 2:
        return [job(*task) for task in tasks]
    n_jobs = get_active_backend()[1] if n_jobs is None else n_jobs
    backend, _ = get_active_backend(prefer="threads")
    in_process = n_jobs == 1 or getattr(backend, "uses_threads", False)
    indexed_results = (_run_in_process if in_process else run_on_workers)(job, tasks, n_jobs)
    results = dict(track_progress(indexed_results, label, verbose, len(tasks)))
    return [results[index] for index in range(len(tasks))]


def _call_with_config[Result](
    config: dict[str, Any], work: Callable[..., Result], *arguments: Any
) -> Result:
    """scikit-learn's configuration is thread-local, so each task gets the caller's."""
    with config_context(**config):
        return work(*arguments)


def _run_in_process[Result](
    job: Callable[..., Result], tasks: Sequence[Task], n_jobs: int | None
) -> Iterator[tuple[int, Result]]:
    finished = threading.Event()

    def run_task(task: Task) -> Result:
        with cancel_events.set((*cancel_events.get(), finished)), limit_to_one_thread():
            return job(*raise_if_cancelled(task))

    backend = "sequential" if n_jobs == 1 else None  # Dask ignores n_jobs.
    parallel = Parallel(n_jobs, backend, prefer="threads", return_as="generator")
    try:
        with limit_blas_threads(n_jobs):
            yield from enumerate(parallel(map(delayed(run_task), tasks)))
    finally:
        finished.set()
