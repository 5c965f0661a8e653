"""Discarding the oracles' log messages without changing LightGBM's log level."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import lightgbm.basic

LIBRARY: Any = lightgbm.basic._LIB
# The callback is a builtin, since a Python function could receive and lose a KeyboardInterrupt.
DISCARD_MESSAGE = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(len)


@contextmanager
def mute_logs(settings: dict[str, Any]) -> Iterator[None]:
    """Replace this thread's log callback, unless `settings` has a `verbosity`.

    `verbosity=-1` would persist into the user's own fits, and the previous level cannot be read.
    """
    if "verbosity" not in settings:
        LIBRARY.LGBM_RegisterLogCallback(DISCARD_MESSAGE)
    try:
        yield
    finally:
        LIBRARY.LGBM_RegisterLogCallback(LIBRARY.callback)
