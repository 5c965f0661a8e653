"""Tasks in other processes, which may die, lack a library, or raise warnings."""

import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from nnpiv_core.plugin import MissingLibraryError, UnknownNameError, get_catalog
from nnpiv_plugins.common.parallel.threads import SharedContext, limit_to_one_thread

type Task = tuple[Any, ...]

MAX_ATTEMPTS = 4


def run_on_workers[Result](
    job: Callable[..., Result], tasks: Sequence[Task], n_jobs: int | None
) -> Iterator[tuple[int, Result]]:
    # A worker that fails to unpickle outside a task makes joblib hang. So the arguments are sent
    # as bytes, and this function is local so that it is pickled by value.
    def run_serialized(payload: Any, index: int, task: bytes) -> tuple[int, bytes]:
        return index, pickle.loads(payload)(pickle.loads(task))

    # joblib sends an array once for all tasks. Dask cannot recompute it if its worker dies.
    payload = np.frombuffer(cloudpickle.dumps(partial(_run_task, job)), np.uint8)
    unfinished = dict(enumerate(map(cloudpickle.dumps, tasks)))
    warnings_by_task = {}
    for _ in range(MAX_ATTEMPTS):
        calls = [delayed(run_serialized)(payload, *item) for item in unfinished.items()]
        try:
            with _explain_missing_libraries():
                backend = _report_lost_tasks(get_active_backend()[0])
                return_as = "generator_unordered" if backend.supports_return_generator else "list"
                parallel = Parallel(n_jobs, backend, batch_size=1, return_as=return_as)
                for index, reply in parallel(calls):
                    result, warnings_by_task[index] = pickle.loads(reply)
                    del unfinished[index]
                    yield index, result
            break
        except (CancelledError, BrokenExecutor) as error:
            last_error = error
    else:
        raise RuntimeError(
            f"Workers died in each of {MAX_ATTEMPTS} attempts, leaving {len(unfinished)} of "
            f"{len(tasks)} tasks unfinished. They may be running out of memory."
        ) from last_error
    for index in sorted(warnings_by_task):
        for warning in warnings_by_task[index]:
            _reissue_warning(*warning)


def _report_lost_tasks(backend: Any) -> Any:
    """joblib's Dask backend never runs a task's callback if the task or its `scatter` fails."""
    if not hasattr(backend, "waiting_futures"):
        return backend

    def submit(batch: Any, callback: Callable[[Any], Any]) -> Any:
        future = type(backend).submit(patched, batch, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future

    async def prepare_arguments(batch: Any) -> Any:
        try:
            return await type(backend)._to_func_args(patched, batch)
        except Exception:  # A worker died while it received the data, so each task carries them.
            inline = SimpleNamespace(data_futures={})
            return await type(backend)._to_func_args(inline, batch)

    patched = object.__new__(type(backend))
    vars(patched).update(vars(backend), submit=submit, _to_func_args=prepare_arguments)
    return patched


def _run_task(job: Callable[..., Any], task: Task) -> bytes:
    """On a worker: the task's result and its warnings."""
    _thread_state.recorded_warnings = []
    try:
        with _warnings_recorded, limit_to_one_thread():
            return cloudpickle.dumps((job(*task), _thread_state.recorded_warnings))
    finally:
        del _thread_state.recorded_warnings


def _reissue_warning(message: str, category: type[Warning], filename: str, lineno: int) -> None:
    """Warn from the module that warned on the worker, so that the caller's filters match it."""
    namespaces = [getattr(module, "__dict__", {}) for module in sys.modules.copy().values()]
    module_globals = next(
        (namespace for namespace in namespaces if namespace.get("__file__") == filename), {}
    )
    name, registry = (
        module_globals.get("__name__", filename),
        module_globals.setdefault("__warningregistry__", {}),
    )
    warnings.warn_explicit(message, category, filename, lineno, name, registry)


@contextmanager
def _explain_missing_libraries() -> Iterator[None]:
    try:
        yield
    except MissingLibraryError as error:
        raise MissingLibraryError(f"On a worker, {error}") from error
    except (ModuleNotFoundError, UnknownNameError) as error:
        name = str(error.name).partition(".")[0]
        command = get_catalog().get_install_command(name)
        if isinstance(error, UnknownNameError) and not command:
            raise  # It is unknown here too.
        advice = f"On every worker, run: {command}" if command else "Install it on every worker."
        raise MissingLibraryError(f"A worker lacks {name!r}. {advice}") from error


@contextmanager
def _record_warnings() -> Iterator[None]:
    show_warning = warnings.showwarning

    def record(message: Any, category: Any, filename: str, lineno: int, *args: Any) -> None:
        if hasattr(_thread_state, "recorded_warnings"):
            _thread_state.recorded_warnings.append((str(message), category, filename, lineno))
        else:
            show_warning(message, category, filename, lineno, *args)

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = record  # type: ignore[assignment]
        yield


_thread_state = threading.local()
_warnings_recorded = SharedContext(_record_warnings)
