"""Thread limits and warning filters inside and after a task."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from nnpiv_plugins.common.parallel.tasks import run_tasks
from tests.plugins.common.parallel.support import TIMEOUT_SECONDS, get_pool_sizes, get_thread_id

TASKS = [(number,) for number in range(4)]


def test_task_is_single_threaded_and_the_callers_limit_is_restored(n_jobs):
    with threadpool_limits(2):
        assert run_tasks(get_pool_sizes, None, TASKS, n_jobs) == [{1}] * 4
        assert get_pool_sizes() == {2}


@pytest.mark.usefixtures("two_thread_pools")
def test_finished_task_does_not_restore_the_limit_of_a_running_task():
    first_started, second_started = threading.Event(), threading.Event()

    def run_first(*_):
        first_started.set()
        assert second_started.wait(TIMEOUT_SECONDS)

    def run_second(*_):
        second_started.set()
        other_caller.result(TIMEOUT_SECONDS)
        return get_pool_sizes()

    with ThreadPoolExecutor(1) as executor:
        other_caller = executor.submit(run_tasks, run_first, None, TASKS, 1)
        assert first_started.wait(TIMEOUT_SECONDS)
        assert run_tasks(run_second, None, TASKS, 1) == [{1}] * 4
        assert get_pool_sizes() == {2}


def test_nested_calls_stay_on_their_tasks_thread(n_jobs):
    def count_threads(*_):
        threads = Parallel(2, require="sharedmem")(delayed(get_thread_id)() for _ in TASKS)
        return len({get_thread_id(), *threads, *run_tasks(get_thread_id, None, TASKS, 2)})

    assert run_tasks(count_threads, None, TASKS, n_jobs) == [1] * 4


def test_warning_filters_are_restored_after_threaded_tasks():
    before = list(warnings.filters)
    run_tasks(lambda *_: warnings.simplefilter("ignore"), None, TASKS, 2)
    assert warnings.filters == before
