import os
import threading

from threadpoolctl import threadpool_info

TIMEOUT_SECONDS = 60


def get_thread_id(*_):
    return os.getpid(), threading.get_ident()


def get_pool_sizes(*_):
    return {pool["num_threads"] for pool in threadpool_info()}
