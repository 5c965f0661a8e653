"""The format version of a pickle: older formats are migrated, and newer ones rejected."""

import sys
from importlib import import_module
from typing import Any, SupportsIndex

from sklearn.base import BaseEstimator

from nnpiv_core import model

# The modules that formats 1 and 2 name, and the modules that define their classes.
MOVED_MODULES = frozendict(
    {
        "nnpiv_core.adapters": "nnpiv_plugins.common.adapters",
        "nnpiv_core.bases.blocks": "nnpiv_plugins.common.bases.blocks",
        "nnpiv_core.bases.scales": "nnpiv_plugins.common.bases.scales",
        "nnpiv_core.estimators.automatic": "nnpiv_plugins.sieve.estimators",
        "nnpiv_core.estimators.bounded": "nnpiv_plugins.ensemble.bounded",
        "nnpiv_core.estimators.ridge": "nnpiv_plugins.ensemble.ridge",
        "nnpiv_core.inference.targets": "nnpiv_plugins.inference.targets",
        "nnpiv_core.estimators.slopes": "nnpiv_plugins.diagnostics.slopes",
    }
)


class Saveable(BaseEstimator):
    """An estimator whose pickle opens with its format version.

    The version is read before any class is looked up, so a newer file is rejected clearly even when
    it names classes that this version lacks.
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return create_instance, (_FormatVersion(), type(self)), self.__getstate__()


class _FormatVersion:
    def __reduce__(self) -> tuple[Any, ...]:
        return check_format, (model.FORMAT_VERSION,)


def check_format(version: int) -> int:
    """The first thing that loading calls. Every saved file names it."""
    if version > model.FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format version {version}, and this nnpiv-core reads "
            f"versions up to {model.FORMAT_VERSION}. Upgrade nnpiv-core to open it."
        )
    if version < 3:
        sys.modules |= {old: import_module(new) for old, new in MOVED_MODULES.items()}
    return version


def create_instance(version: int, cls: type[Saveable]) -> Saveable:
    """The object that a saved state is loaded into. Every saved file names it."""
    return cls.__new__(cls)


# Files in formats 1 and 2 look this name up before `check_format` runs.
blank = create_instance
