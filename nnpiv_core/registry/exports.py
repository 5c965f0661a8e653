"""Names that plugins add to the core's modules, such as `nnpiv_core.NPIV`."""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from inspect import ismodule
from typing import Any

from nnpiv_core.registry.catalog import get_catalog, load_factory
from nnpiv_core.registry.discovery import OWN_DISTRIBUTION, Entry, discover_plugins
from nnpiv_core.registry.manifests import EstimatorManifest, ExportManifest

type Exports = dict[str, EstimatorManifest | ExportManifest]


def load_export(namespace: str, name: str) -> Any:
    """Import the object that a plugin exports. A built-in name takes precedence."""
    manifest = _get_built_in_exports(namespace).get(name)
    # A third-party plugin that is importing a submodule must not trigger its own discovery.
    if manifest is None and not (name.isidentifier() and find_spec(f"nnpiv_core.{name}")):
        manifest = _select_exports(get_catalog().entries, namespace).get(name)
    if manifest is None:
        raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
    return load_factory(manifest, manifest.factory)


def bind_exports(
    namespace: str, *submodules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that offers plugins' exports.

    Its public names are those exports, `submodules`, and what it has imported other than modules.
    """
    imported = vars(sys.modules[namespace]).items()
    static_names = [name for name, value in imported if name[0] != "_" and not ismodule(value)]

    def list_names(exports: Exports) -> list[str]:
        installed = [name for name, manifest in exports.items() if not manifest.missing()]
        return sorted({*static_names, *submodules, *installed} - {"TYPE_CHECKING"})

    def get_attribute(name: str) -> Any:
        if name == "__all__":  # Only built-in names, so a broken plugin cannot fail `import *`.
            return list_names(_get_built_in_exports(namespace))
        if name.startswith("_"):
            raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
        return load_export(namespace, name)

    return get_attribute, lambda: list_names(_select_exports(get_catalog().entries, namespace))


@cache
def _get_built_in_exports(namespace: str) -> Exports:
    """Read without other distributions' plugins, which may import these names as they load."""
    entry_points = distribution(OWN_DISTRIBUTION).entry_points.select(group="nnpiv")
    return _select_exports(discover_plugins(entry_points)[0], namespace)


def _select_exports(entries: Iterable[Entry], namespace: str) -> Exports:
    """The exports to a namespace by name. An estimator is exported under its class's name."""
    exports: Exports = {}
    for manifest in (entry.manifest for entry in entries):
        if isinstance(manifest, ExportManifest) and manifest.namespace == namespace:
            exports[manifest.name] = manifest
        elif isinstance(manifest, EstimatorManifest) and namespace == "nnpiv_core":
            exports[manifest.factory.rpartition(":")[2]] = manifest
    return exports
