import sys

import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def restore_torch_threads():
    """Under `threadpool_limits(2)`, a task calls `torch.set_num_threads(2)` when it exits.

    torch's MKL keeps that count, and its spinning thread would slow down every later test.
    """
    torch = sys.modules.get("torch")
    thread_count = torch and torch.get_num_threads()
    yield
    if torch:
        torch.set_num_threads(thread_count)


@pytest.fixture(params=["sequence", "threads", "processes"])
def n_jobs(request):
    with parallel_config(**({"backend": "loky"} if request.param == "processes" else {})):
        yield 1 if request.param == "sequence" else 2


@pytest.fixture
def two_thread_pools():
    """Thread pools of size two, with no thread holding threadpoolctl's OpenBLAS reservation."""
    original = threadpool_limits(2)
    with threadpool_limits(None):
        pass
    yield
    with original:
        pass
