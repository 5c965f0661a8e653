"""Tasks on a real Dask cluster: two worker processes on loopback, with two threads each."""

import os
import sys
import threading
import time
import warnings
from importlib import import_module

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config
from numpy.testing import assert_array_equal
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_info, threadpool_limits

from nnpiv_core import NPIV, EnsembleIVL2, MissingLibraryError, compare_backends
from nnpiv_core.registry.catalog import get_catalog
from nnpiv_plugins.common.parallel.tasks import run_tasks
from nnpiv_plugins.inference.debiasing import debias
from nnpiv_plugins.inference.targets import AverageDerivative
from tests.plugins.common.parallel.support import TIMEOUT_SECONDS, get_thread_id
from tests.support import draw_confounded, run_python

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

TASKS = [(number,) for number in range(12)]
PLUGIN_SOURCE = """
from sklearn.linear_model import LinearRegression
from nnpiv_core import BackendManifest, hookimpl

class Line(LinearRegression):
    pass

@hookimpl
def nnpiv_backends():
    return [BackendManifest(name="line", api_version=1, factories={"regression": "acme:Line"})]
"""


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its health checks' port.
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def run_on_cluster(client):
    def run_on_cluster(function, *arguments, **keywords):
        with parallel_config(backend="dask"):
            return function(*arguments, **keywords)

    return run_on_cluster


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_cross_validation():
    estimator = EnsembleIVL2(CV=True, n_folds=3, n_alphas=3, random_state=0)
    return estimator.fit(*draw_confounded(curve=np.abs)).cv_scores_


def run_comparison():
    options = {"backends": ["lightgbm", "spline"], "n_folds": 2, "random_state": 0}
    return compare_backends("ensemble_iv_l2", *draw_confounded(), **options).payoff


def run_debias(estimator=None, seed=0, **options):
    options = {"n_folds": 2, "random_state": 0} | options
    return debias(estimator, AverageDerivative(0), *draw_confounded(seed=seed), **options).estimate


def run_repeated_debias():
    return run_debias(n_repeats=3)


def run_folds_within_folds():
    return run_debias(EnsembleIVL2(CV=True, n_folds=2, n_alphas=2, n_jobs=-1), n_folds=5)


def run_candidates_within_folds():
    return run_debias(NPIV(["lightgbm", LinearRegression()], n_jobs=-1), n_folds=5)


def run_folds_within_replications():
    """More replications than the cluster has threads, so that waiting ones could fill it."""
    return Parallel()(delayed(run_debias)("ensemble_iv_l2", seed) for seed in range(6))


@pytest.mark.parametrize(
    "compute",
    [
        run_cross_validation,
        run_comparison,
        run_repeated_debias,
        run_folds_within_folds,
        run_candidates_within_folds,
        run_folds_within_replications,
    ],
)
def test_cluster_result_equals_the_local_result(client, run_on_cluster, compute):
    def count_finished_tasks():
        return client.cluster.scheduler.n_tasks

    local, before = compute(), count_finished_tasks()
    assert_array_equal(run_on_cluster(compute), local)
    assert count_finished_tasks() >= before + 2


def test_one_job_stays_in_the_calling_thread(run_on_cluster):
    assert set(run_on_cluster(run_tasks, get_thread_id, None, TASKS, 1)) == {get_thread_id()}


def test_shared_data_is_sent_once(run_on_cluster, monkeypatch):
    tcp, sizes = import_module("distributed.comm.tcp"), []
    to_frames = tcp.to_frames

    async def record_frame_sizes(*arguments, **keywords):
        frames = await to_frames(*arguments, **keywords)
        sizes.extend(memoryview(frame).nbytes for frame in frames)
        return frames

    monkeypatch.setattr(tcp, "to_frames", record_frame_sizes)
    data = np.random.default_rng(0).normal(size=500_000)
    results = run_on_cluster(
        run_tasks, lambda shared, index: shared["data"][index], {"data": data}, TASKS, None
    )
    assert results == data[:12].tolist()
    # The scheduler lives in this process too, and passes on one copy.
    assert round(sum(sizes) / data.nbytes) == 2


def test_task_has_one_thread_even_for_nested_calls(client, run_on_cluster):
    def get_blas_pool_sizes():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def resize_pools(size):
        import_module("nnpiv_core")
        threadpool_limits(size)
        with threadpool_limits(None):  # Exiting lets other threads set limits.
            pass

    def get_thread_counts(*_):
        nested = Parallel(2, require="sharedmem")(delayed(get_thread_id)() for _ in range(2))
        thread_count = len({get_thread_id(), *nested, *run_tasks(get_thread_id, None, TASKS, -1)})
        return {thread_count, *(pool["num_threads"] for pool in threadpool_info())}

    client.run(resize_pools, 2)
    try:
        assert run_on_cluster(run_tasks, get_thread_counts, None, TASKS, None) == [{1}] * 12
        assert list(client.run(get_blas_pool_sizes).values()) == [{2}, {2}]
    finally:
        client.run(resize_pools, 1)


def test_warnings_are_reissued_in_task_order(run_on_cluster, tmp_path):
    def emit_warning(directory, number):
        (directory / str(number)).touch()
        wait_until(lambda: len(list(directory.iterdir())) > 1)
        warnings.warn(f"task {number}", DeprecationWarning, stacklevel=1)

    with pytest.warns(DeprecationWarning, match="task") as caught:
        run_on_cluster(run_tasks, emit_warning, tmp_path, TASKS, None)
    assert [str(warning.message) for warning in caught] == [f"task {n}" for n in range(12)]


@pytest.mark.parametrize(
    ("work", "shared"), [(get_thread_id, threading.Lock()), (lambda *_: threading.Lock(), None)]
)
def test_unpicklable_argument_or_result_raises(run_on_cluster, work, shared):
    with pytest.raises(TypeError, match="cannot pickle"):
        run_on_cluster(run_tasks, work, shared, TASKS, None)


@pytest.fixture
def uninstall_on_workers(client):
    """Make a package unimportable on the workers alone."""

    def hide_package(package):
        hidden = {
            name: module for name, module in sys.modules.copy().items() if name.startswith(package)
        }
        distributed.hidden_modules = package, hidden
        for name in hidden:
            del sys.modules[name]
        sys.modules[package] = None

    def restore_package():
        package, hidden = vars(distributed).pop("hidden_modules")
        del sys.modules[package]
        sys.modules.update(hidden)

    yield lambda package: client.run(hide_package, package)
    client.run(restore_package)


def test_library_missing_on_workers_gives_the_install_command(run_on_cluster, uninstall_on_workers):
    pytest.importorskip("xgboost")
    uninstall_on_workers("xgboost")
    estimator = EnsembleIVL2(backend="xgboost", CV=True)
    message = r'worker.*xgboost.*pip install "nnpiv-core\[xgboost\]"'
    with pytest.raises(MissingLibraryError, match=message):  # The oracles are sent.
        run_on_cluster(estimator.fit, *draw_confounded())
    with pytest.raises(MissingLibraryError, match=message):  # The name is sent.
        run_on_cluster(run_debias, estimator)


def test_core_missing_on_workers_gives_the_install_command(run_on_cluster, uninstall_on_workers):
    uninstall_on_workers("nnpiv_core")
    with pytest.raises(MissingLibraryError, match=r"lacks 'nnpiv_core'.*pip install nnpiv-core"):
        run_on_cluster(run_cross_validation)


def test_plugin_missing_on_workers_gives_the_install_command(run_on_cluster, tmp_path, monkeypatch):
    (tmp_path / "acme.py").write_text(PLUGIN_SOURCE)
    (dist_info := tmp_path / "acme_iv-1.0.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-iv\nVersion: 1.0")
    (dist_info / "RECORD").write_text("acme.py,,")
    (dist_info / "entry_points.txt").write_text("[nnpiv]\nplugin = acme\n")
    monkeypatch.syspath_prepend(tmp_path)
    get_catalog.cache_clear()
    try:
        estimator = EnsembleIVL2(backend="line", CV=True)
        with pytest.raises(MissingLibraryError, match=r"lacks 'acme'.*pip install acme-iv"):
            run_on_cluster(estimator.fit, *draw_confounded())
        with pytest.raises(MissingLibraryError, match=r"lacks 'line'.*pip install acme-iv"):
            run_on_cluster(run_debias, estimator)
    finally:
        sys.modules.pop("acme", None)
        get_catalog.cache_clear()


def test_unknown_backend_is_not_reported_as_missing_on_workers(run_on_cluster):
    with pytest.raises(ValueError, match=r"^Unknown backend 'lightgmb'\. Did you mean"):
        run_on_cluster(run_debias, NPIV(["lightgmb"]), basis="linear")


@pytest.mark.parametrize("kill_count", [1, 2], ids=["one worker", "all workers with the data"])
def test_tasks_of_killed_workers_are_retried(client, run_on_cluster, tmp_path, kill_count):
    workers = set(client.run(os.getpid).values())

    def draw_value(data, number, rng):
        if number == 6 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            # This worker holds the data, so it is always killed, and last.
            for pid in [*workers - {os.getpid()}, os.getpid()][-kill_count:]:
                psutil.Process(pid).kill()
        return rng.choice(data)

    def make_tasks():
        return list(enumerate(np.random.default_rng(0).spawn(12)))

    data = np.arange(10_000)
    assert run_on_cluster(run_tasks, draw_value, data, make_tasks(), None) == [
        rng.choice(data) for _, rng in make_tasks()
    ]
    client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)
    assert len(workers - set(client.run(os.getpid).values())) == kill_count


def test_tasks_run_if_the_data_cannot_be_scattered(client, run_on_cluster, monkeypatch):
    async def lose_connection(*arguments, **keywords):
        raise ConnectionResetError

    monkeypatch.setattr(client, "scatter", lose_connection)
    data = np.arange(10_000)
    assert run_on_cluster(run_tasks, np.take, data, TASKS, None) == list(range(12))


def test_task_exceeding_dasks_allowed_failures_raises(client, run_on_cluster, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(distributed.KilledWorker):
        run_on_cluster(
            run_tasks, lambda _, dies: dies and psutil.Process().kill(), None, [(0,), (1,)], None
        )
    client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)


def test_library_does_not_import_dask():
    script = (
        "import sys; from nnpiv_plugins.common.parallel.tasks import run_tasks;"
        "run_tasks(pow, 2, [(1,), (2,)], 2); print(*sys.modules)"
    )
    assert not {"dask", "distributed"} & set(run_python("-c", script).split())
