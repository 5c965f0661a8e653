"""Reading manifests from entry points, isolating the failure of each plugin."""

from collections.abc import Iterable
from importlib.metadata import EntryPoint
from itertools import chain
from typing import NamedTuple

import pluggy

from nnpiv_core.registry import manifests
from nnpiv_core.registry.manifests import (
    API_VERSION,
    BackendManifest,
    EstimatorManifest,
    ExportManifest,
    Manifest,
)

OWN_DISTRIBUTION = "nnpiv-core"


class Entry(NamedTuple):
    """A manifest, and the distribution that it came from."""

    manifest: Manifest
    distribution: str

    @property
    def qualified_name(self) -> str:
        return f"{self.distribution}:{self.manifest.name}"


class Failure(NamedTuple):
    """A plugin that failed to load, and the reason."""

    name: str
    distribution: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} (from {self.distribution}): {self.reason}"


def discover_plugins(entry_points: Iterable[EntryPoint]) -> tuple[list[Entry], list[Failure]]:
    entries, failures = [], []
    for entry_point in entry_points:
        distribution = entry_point.dist.name if entry_point.dist else "unknown"
        try:
            entries += [
                Entry(manifest, distribution) for manifest in _read_entry_point(entry_point)
            ]
        except (Exception, SystemExit) as error:
            failures.append(
                Failure(entry_point.name, distribution, f"{type(error).__name__}: {error}")
            )
    return entries, failures


def _read_entry_point(entry_point: EntryPoint) -> list[Manifest]:
    manager = pluggy.PluginManager("nnpiv")
    manager.add_hookspecs(manifests)
    manager.register(entry_point.load(), name=entry_point.name)
    manager.check_pending()
    hooks = {
        BackendManifest: manager.hook.nnpiv_backends,
        EstimatorManifest: manager.hook.nnpiv_estimators,
        ExportManifest: manager.hook.nnpiv_exports,
    }
    if not any(hook.get_hookimpls() for hook in hooks.values()):
        raise ValueError(
            "it has no nnpiv_backends, nnpiv_estimators or nnpiv_exports marked with @hookimpl"
        )
    return [
        _validate_manifest(manifest, kind)
        for kind, hook in hooks.items()
        for manifest in chain.from_iterable(hook())
    ]


def _validate_manifest(manifest: object, kind: type[Manifest]) -> Manifest:
    if not isinstance(manifest, kind):
        raise TypeError(f"a hook returned {manifest!r} instead of a {kind.__name__}")
    if manifest.api_version != API_VERSION:
        raise ValueError(
            f"{manifest.name!r} is written for plugin API version {manifest.api_version}, "
            f"and this nnpiv-core supports version {API_VERSION}"
        )
    return manifest
