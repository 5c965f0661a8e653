"""Tasks on one machine: in sequence, on threads and in joblib's own processes."""

import os
import pickle
import signal
import threading
import warnings
from concurrent.futures import CancelledError
from itertools import count

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression

from nnpiv_core import NPIV, EnsembleIV, EnsembleIVL2, moment_test, simulate
from nnpiv_core.execution import track_progress
from nnpiv_plugins.common.parallel.tasks import run_tasks
from nnpiv_plugins.common.parallel.workers import MAX_ATTEMPTS
from nnpiv_plugins.inference.debiasing import debias
from nnpiv_plugins.inference.targets import AverageDerivative
from tests.plugins.common.parallel.support import TIMEOUT_SECONDS, get_pool_sizes, get_thread_id
from tests.support import draw_confounded

TASKS = [(number,) for number in range(4)]


def emit_warning(_, number):
    warnings.warn(f"task {number}", DeprecationWarning, stacklevel=1)


def test_results_are_in_task_order(n_jobs):
    assert run_tasks(lambda base, power: base**power, 2, TASKS, n_jobs) == [1, 2, 4, 8]


def test_task_exception_propagates_to_the_caller(n_jobs):
    with pytest.raises(ZeroDivisionError):
        run_tasks(divmod, 1, TASKS, n_jobs)


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_single_job_runs_in_the_calling_thread(n_jobs):
    assert set(run_tasks(get_thread_id, None, TASKS, n_jobs)) == {get_thread_id()}


@pytest.mark.parametrize(("n_jobs", "config"), [(2, {}), (None, {"n_jobs": 2})])
def test_two_jobs_run_concurrently_on_shared_data(n_jobs, config):
    with parallel_config(**config):
        arrival_indices = run_tasks(
            lambda barrier, _: barrier.wait(), make_barrier(), TASKS, n_jobs
        )
    assert sorted(arrival_indices) == [0, 0, 1, 1]


def make_barrier():
    return threading.Barrier(2, timeout=TIMEOUT_SECONDS)


def test_fold_fits_run_concurrently():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    class BarrierRegression(LinearRegression):
        def fit(self, X, y, sample_weight=None):
            if threading.current_thread() is not threading.main_thread():
                barrier.wait()
            return super().fit(X, y, sample_weight)

    moment_test(
        NPIV([BarrierRegression()]), *draw_confounded(200), n_folds=2, n_jobs=2, random_state=0
    )
    assert not barrier.broken


def test_every_warning_reaches_the_caller(n_jobs):
    with pytest.warns(DeprecationWarning, match="task") as caught:
        run_tasks(emit_warning, None, TASKS, n_jobs)
    assert sorted(str(warning.message) for warning in caught) == [f"task {n}" for n in range(4)]
    assert {warning.filename for warning in caught} == {__file__}


def test_callers_filters_apply(n_jobs):
    with pytest.raises(DeprecationWarning, match="task"):
        run_tasks(emit_warning, None, TASKS[:2], n_jobs)
    with warnings.catch_warnings(record=True, action="default") as caught:
        warnings.filterwarnings("ignore", "task 0", module=__name__)
        run_tasks(emit_warning, None, [(0,), (2,), (2,)], n_jobs)
    assert [str(warning.message) for warning in caught] == ["task 2"]


def test_tasks_of_a_dead_process_are_retried(tmp_path):
    def die_once(marker_file, number):
        if number == 2 and not marker_file.exists():
            marker_file.touch()
            os._exit(1)
        return number

    with parallel_config("loky"):
        assert run_tasks(die_once, tmp_path / "died", TASKS, 2) == [0, 1, 2, 3]
    assert (tmp_path / "died").exists()


def test_attempts_are_bounded_and_finished_tasks_are_kept(monkeypatch):
    submitted = []

    def cancel_after_first_call(calls):
        submitted.append(len(calls))
        function, arguments, _ = calls[0]
        yield function(*arguments)
        raise CancelledError

    monkeypatch.setattr(
        "nnpiv_plugins.common.parallel.workers.Parallel", lambda *_, **__: cancel_after_first_call
    )
    with parallel_config("loky"), pytest.raises(RuntimeError, match="leaving 2 of 6 tasks"):
        run_tasks(pow, 2, [(number,) for number in range(6)], 2)
    assert submitted == [6 - attempt for attempt in range(MAX_ATTEMPTS)]


def make_fit_function(estimator):
    sample = simulate.many(n=600, d=2)
    return lambda n_jobs: estimator.fit(*sample.data, n_jobs=n_jobs).predict(sample.T)


def compute_influence(n_jobs):
    options = {"n_folds": 2, "n_repeats": 2, "random_state": 0, "n_jobs": n_jobs}
    return debias(None, AverageDerivative(0), *draw_confounded(), **options).influence


@pytest.mark.parametrize(
    "compute",
    [
        make_fit_function(EnsembleIVL2(CV=True, n_folds=2, n_alphas=3, random_state=0)),
        make_fit_function(NPIV(["lightgbm", LinearRegression()], random_state=0)),
        compute_influence,
    ],
    ids=["folds", "candidates", "debias"],
)
def test_result_does_not_depend_on_n_jobs(compute, n_jobs):
    assert_array_equal(compute(n_jobs), compute(None))


def send_sigint():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture
def sigint_handler():
    """Python's default handler, which a process started in the background lacks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


posix_only = pytest.mark.skipif(os.name != "posix", reason="sends a signal")


@posix_only
@pytest.mark.usefixtures("sigint_handler", "two_thread_pools")
def test_sigint_cancels_running_and_pending_tasks():
    barrier, started = make_barrier(), {}

    def loop_forever(_, number):
        started[number] = threading.current_thread()
        if barrier.wait() == 0:
            send_sigint()
        for _ in track_progress(count(), "rounds", verbose=False):
            pass

    with pytest.raises(KeyboardInterrupt):
        run_tasks(loop_forever, None, TASKS, 2)
    for thread in list(started.values()):
        thread.join(TIMEOUT_SECONDS)
        assert not thread.is_alive()
    assert sorted(started) == [0, 1]
    assert get_pool_sizes() == {2}


@posix_only
@pytest.mark.usefixtures("sigint_handler")
@pytest.mark.parametrize(
    ("estimator", "slot"),
    [
        (EnsembleIV(n_iter=5), "adversary"),
        (EnsembleIVL2(), "learner"),
        (EnsembleIVL2(CV=True, n_folds=2, n_alphas=2, n_jobs=2), "learner"),
        (NPIV("lightgbm", n_jobs=2), "backends"),
    ],
    ids=["rounds", "corrections", "folds", "candidates"],
)
def test_sigint_leaves_the_estimator_unchanged(estimator, slot):
    calls, existing_threads = count(), set(threading.enumerate())

    class InterruptingRegression(LinearRegression):
        def fit(self, X, y, sample_weight=None):
            if next(calls) == 1:
                send_sigint()
            return super().fit(X, y, sample_weight)

    Z, T, Y = draw_confounded(curve=np.abs)
    expected = estimator.set_params(random_state=0).fit(Z, T, Y).predict(T)
    before = pickle.dumps(estimator)
    value = (
        [InterruptingRegression(), InterruptingRegression()]
        if slot == "backends"
        else InterruptingRegression()
    )
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(Z, T, -Y, **{slot: value})
    for thread in set(threading.enumerate()) - existing_threads:
        if "worker" in thread.name:
            thread.join(TIMEOUT_SECONDS)
            assert not thread.is_alive()
    assert pickle.dumps(estimator) == before
    assert_array_equal(estimator.fit(Z, T, Y).predict(T), expected)


@pytest.mark.parametrize("config", [{"prefer": "processes"}, {"backend": "multiprocessing"}])
def test_every_process_based_joblib_config_works(config):
    Z, T, Y = draw_confounded()

    def results():
        forests = EnsembleIVL2(backend="random_forest", n_iter=1, random_state=0).fit(Z, T, Y)
        effect = debias(None, AverageDerivative(0), Z, T, Y, n_folds=2, random_state=0)
        return [effect.estimate, *forests.predict(T)]

    expected = results()
    with parallel_config(**config, n_jobs=2):
        np.testing.assert_allclose(results(), expected)
        assert os.getpid() not in dict(run_tasks(get_thread_id, None, TASKS, None))
