"""Keeping libraries from starting threads of their own inside a task."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

from joblib import parallel_config
from threadpoolctl import ThreadpoolController

THREAD_LIMITERS: list[Callable[[], AbstractContextManager[Any]]] = []
"""A plugin whose library has its own thread count adds a context that sets it to one."""


@contextmanager
def limit_blas_threads(n_jobs: int | None) -> Iterator[None]:
    """For code that runs `n_jobs` threads: limit BLAS to one, and restore the warning filters."""
    with _one_blas_thread, nullcontext() if n_jobs in (None, 1) else _filters_restored:
        yield


class SharedContext:
    """A reference-counted context, active from the first thread's entry to the last one's exit."""

    def __init__(self, make_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._make_context, self._exit_stack = make_context, ExitStack()
        self._entry_count, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._exit_stack.enter_context(self._make_context())
            self._entry_count += 1

    def __exit__(self, *_: Any) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._exit_stack.close()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """No threads in BLAS or OpenMP, and nested joblib calls run in sequence."""
    with ExitStack() as limits:
        for limit in THREAD_LIMITERS:
            limits.enter_context(limit())
        with (
            _one_blas_thread,
            _get_thread_pools().limit(limits=1),
            parallel_config("sequential", prefer=None),
        ):
            yield


@contextmanager
def _limit_blas() -> Iterator[None]:
    # One thread may set this limit and another restore it. threadpoolctl reserves OpenBLAS for the
    # thread that last set a limit until that thread leaves a `with`, hence the empty ones.
    blas = _get_thread_pools().select(user_api="blas")
    limit = blas.limit(limits=1)
    with blas.limit():
        pass
    try:
        yield
    finally:
        with limit:
            pass


def _get_thread_pools() -> ThreadpoolController:
    return _find_thread_pools(len(sys.modules))


@lru_cache(maxsize=1)
def _find_thread_pools(n_modules: int) -> ThreadpoolController:
    """Cached by `n_modules`: the search takes milliseconds, and only an import adds a library."""
    return ThreadpoolController()


# OpenMP's limit is per thread, but OpenBLAS's is per process.
_one_blas_thread = SharedContext(_limit_blas)
# scikit-learn swaps the warning filters in a way that is not thread-safe.
_filters_restored = SharedContext(warnings.catch_warnings)
