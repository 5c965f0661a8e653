"""Progress bars, cancellation of loops in other threads, and the choice of joblib backend."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from joblib import parallel_config
from joblib.parallel import MultiprocessingBackend, get_active_backend
lazy from tqdm.auto import tqdm

cancel_events: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancel_events", default=())
"""SIGINT reaches only the main thread. These events stop another thread's loops."""


def raise_if_cancelled[Item](item: Item) -> Item:
    if any(event.is_set() for event in cancel_events.get()):
        raise KeyboardInterrupt
    return item


def track_progress[Item](
    items: Iterable[Item], label: str, verbose: bool | int, total: int | None = None
) -> Iterable[Item]:
    """`items`, with a cancellation check before each, and a progress bar if `verbose`."""
    return map(raise_if_cancelled, tqdm(items, desc=label, total=total) if verbose else items)


@contextmanager
def use_safe_joblib_backend() -> Iterator[None]:
    """Replace a joblib configuration that requests processes with the `loky` backend.

    Under `prefer="processes"` joblib rejects calls that require threads, as scikit-learn's forests
    do, and its `multiprocessing` backend forks after OpenMP has started, which can hang.
    """
    with parallel_config() as config:
        forks = isinstance(config["backend"], MultiprocessingBackend)
        if not forks and config["prefer"] != "processes":
            yield
            return
        backend, n_jobs = get_active_backend()
        with parallel_config("loky" if forks else backend, n_jobs=n_jobs, prefer=None):
            yield
