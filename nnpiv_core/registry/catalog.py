"""Looking up plugins by name. An unknown name is an error, with no fallback."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points, packages_distributions
from pkgutil import resolve_name
from typing import Any

from nnpiv_core.errors import (
    MissingLibraryError,
    UnknownNameError,
    check_keywords,
    format_unknown_name,
)
from nnpiv_core.registry.discovery import OWN_DISTRIBUTION, Entry, Failure, discover_plugins
from nnpiv_core.registry.manifests import BackendManifest, EstimatorManifest, Manifest

KINDS = {"backend": BackendManifest, "estimator": EstimatorManifest}


@dataclass(frozen=True)
class Catalog:
    """Everything that the installed plugins supply, and the plugins that failed."""

    entries: list[Entry]
    failures: list[Failure]

    def get_entries_by_name(self, kind: str) -> dict[str, Entry]:
        """Each backend or estimator under its shortest unambiguous name."""
        names = {}
        for entry in self.entries:
            if isinstance(entry.manifest, KINDS[kind]):
                is_unique = self.match_entries(kind, entry.manifest.name) == [entry]
                names[entry.manifest.name if is_unique else entry.qualified_name] = entry
        return dict(sorted(names.items()))

    def find_manifest(self, kind: str, name: str) -> Any:
        """The manifest that `name` or `distribution:name` refers to."""
        matches = self.match_entries(kind, name)
        if len(matches) > 1:
            options = " or ".join(repr(entry.qualified_name) for entry in matches)
            raise ValueError(f"Several packages supply the {kind} {name!r}. Use {options}.")
        if not matches:
            raise self.make_unknown_name_error(kind, name, self.get_entries_by_name(kind))
        return matches[0].manifest

    def get_install_command(self, name: str) -> str | None:
        """The command that installs a package, backend or estimator that is installed here."""
        for entry in self.entries:
            if name in entry.manifest.requires and entry.manifest.install:
                return entry.manifest.install
        distributions = {"nnpiv_core": [OWN_DISTRIBUTION], **packages_distributions()}.get(
            name
        ) or [
            entry.distribution
            for entry in self.entries
            if name in (entry.manifest.name, entry.qualified_name)
        ]
        return f"pip install {distributions[0]}" if distributions else None

    def make_unknown_name_error(self, kind: str, name: str, known: Collection[str]) -> ValueError:
        """The error lists the plugins that failed to load, since one may supply `name`."""
        failures = "".join(f"\nA plugin failed to load: {failure}" for failure in self.failures)
        return UnknownNameError(format_unknown_name(kind, name, known) + failures, name)

    def match_entries(self, kind: str, name: str) -> list[Entry]:
        """The entries that match a name. A built-in entry takes precedence."""
        matches = [
            entry
            for entry in self.entries
            if isinstance(entry.manifest, KINDS[kind])
            and name in (entry.manifest.name, entry.qualified_name)
        ]
        return [entry for entry in matches if entry.distribution == OWN_DISTRIBUTION] or matches


@cache
def get_catalog() -> Catalog:
    """Discover plugins, on first use. `get_catalog.cache_clear()` forces rediscovery."""
    return Catalog(*discover_plugins(entry_points(group="nnpiv")))


def load_factory(manifest: Manifest, factory: str) -> Callable[..., Any]:
    """Import a `"module:attribute"`, or raise with the command that installs its requirements."""
    if missing := manifest.missing():
        raise MissingLibraryError(
            f"{manifest.name!r} needs {', '.join(missing)}, which is not installed. "
            f"Run: {manifest.get_install_command()}"
        )
    return resolve_name(factory)


def list_backends() -> list[str]:
    """The names of all registered backends, whether or not their libraries are installed."""
    return list(get_catalog().get_entries_by_name("backend"))


def list_estimators() -> list[str]:
    """The names of all registered estimators."""
    return list(get_catalog().get_entries_by_name("estimator"))


def make_estimator(name: str, **params: Any) -> Any:
    """Build a registered estimator, such as `make_estimator("ensemble_iv_l2", alpha=2)`."""
    manifest = get_catalog().find_manifest("estimator", name)
    factory = load_factory(manifest, manifest.factory)
    check_keywords(factory, params, f"parameter of {name}")
    return factory(**params)
