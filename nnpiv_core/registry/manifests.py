"""What a plugin declares. Reading a manifest imports none of the modules that it requires."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec

import pluggy

API_VERSION = 1

hookspec = pluggy.HookspecMarker("nnpiv")
hookimpl = pluggy.HookimplMarker("nnpiv")


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """What backends, estimators and exports all declare.

    Attributes:
        name: The name that users type.
        api_version: The plugin API that the plugin was written for, as a literal.
        requires: The modules that its factories import. These are not distribution names.
        install: The command that installs those modules.
    """

    name: str
    api_version: int
    requires: tuple[str, ...] = ()
    install: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name in ("", "auto") or ":" in self.name:
            raise ValueError(f"name must be a word other than 'auto', with no colon: {self.name!r}")
        parts = (part for module in self.requires for part in module.split("."))
        if isinstance(self.requires, str) or not all(map(str.isidentifier, parts)):
            raise TypeError(f"requires must be a tuple of module names; got {self.requires!r}")

    def missing(self) -> list[str]:
        """The required modules that are not installed."""
        return [module for module in self.requires if not find_spec(module.partition(".")[0])]

    def get_install_command(self) -> str:
        return self.install or f"pip install {' '.join(self.missing())}"


@dataclass(frozen=True, kw_only=True)
class BackendManifest(Manifest):
    """A backend.

    Attributes:
        factories: A `"module:attribute"` for each role, `"regression"` or `"classification"`.
            Called with the user's parameters, it returns an oracle or a scikit-learn estimator.
            The built-in `sieve` also fills the role `"weights"`.
    """

    factories: Mapping[str, str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.factories, Mapping) or not self.factories:
            raise TypeError(f"factories must map roles to factories; got {self.factories!r}")
        for factory in self.factories.values():
            _check_factory(factory)


@dataclass(frozen=True, kw_only=True)
class EstimatorManifest(Manifest):
    """An estimator.

    Attributes:
        factory: The class, as `"module:attribute"`.
    """

    factory: str

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_factory(self.factory)


@dataclass(frozen=True, kw_only=True)
class ExportManifest(Manifest):
    """A name that users import from nnpiv-core. Its module loads on first use.

    Attributes:
        factory: The object, as `"module:attribute"`.
        namespace: The module that exports it under `name`.
    """

    factory: str
    namespace: str = "nnpiv_core"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_factory(self.factory)


def declare_exports(
    module: str, *names: str, namespace: str = "nnpiv_core"
) -> list[ExportManifest]:
    """A manifest for each of a module's `names`, at this version of the plugin API."""
    return [
        ExportManifest(
            name=name, api_version=API_VERSION, factory=f"{module}:{name}", namespace=namespace
        )
        for name in names
    ]


def _check_factory(factory: object) -> None:
    if not isinstance(factory, str) or ":" not in factory:
        raise TypeError(f"a factory must be a string such as 'module:attribute'; got {factory!r}")


@hookspec
def nnpiv_backends() -> Iterable[BackendManifest]:
    """The backends that this plugin supplies."""
    return ()


@hookspec
def nnpiv_estimators() -> Iterable[EstimatorManifest]:
    """The estimators that this plugin supplies."""
    return ()


@hookspec
def nnpiv_exports() -> Iterable[ExportManifest]:
    """The further names, such as targets and functions, that this plugin supplies."""
    return ()
