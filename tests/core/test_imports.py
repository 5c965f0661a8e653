"""The core depends on no plugin. `lint-imports` checks its layers."""

import ast
from pathlib import Path

import pytest

import nnpiv_core
from nnpiv_core import effects, plugin, simulate
from nnpiv_core.registry.catalog import get_catalog
from nnpiv_core.registry.discovery import OWN_DISTRIBUTION
from tests.support import get_manifests, run_python

CORE_DIRECTORY = Path(nnpiv_core.__file__).parent
HEAVY_LIBRARIES = {"torch", "lightgbm", "xgboost", "matplotlib"}

SCRIPT = """
import sys
import nnpiv_core.plugin
from nnpiv_core import effects, simulate
from nnpiv_core.cli import main

def print_modules():
    print("loaded", *{name.partition(".")[0] for name in sys.modules})

print_modules()
main(["backends"])
print_modules()
sample = simulate.single(n=200)
for name in ("ensemble_iv", "ensemble_iv_l2"):
    for backend in ("lightgbm", "random_forest"):
        sample.mse(nnpiv_core.make_estimator(name, n_iter=2, backend=backend).fit(*sample.data))
sample.mse(nnpiv_core.IVRegressor(None, 0, 0).fit(sample.T, sample.Y))
print_modules()
"""


def test_only_the_defaults_name_a_backend():
    def mentions_backend(path):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        return any(isinstance(node, ast.Constant) and node.value in backends for node in nodes)

    backends = get_manifests("backend").keys()
    assert [path.name for path in CORE_DIRECTORY.rglob("*.py") if mentions_backend(path)] == [
        "defaults.py"
    ]


@pytest.mark.parametrize(
    "module", [nnpiv_core, effects, plugin, simulate], ids=lambda module: module.__name__
)
def test_type_checkers_see_exactly_the_built_in_exports(module):
    nodes = ast.walk(ast.parse(Path(module.__file__).read_text(encoding="utf-8")))
    declared = {
        f"{node.module}:{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("nnpiv_plugins")
        for alias in node.names
    }
    exported = {
        entry.manifest.factory
        for entry in get_catalog().entries
        if entry.distribution == OWN_DISTRIBUTION
        and hasattr(entry.manifest, "factory")
        and getattr(entry.manifest, "namespace", "nnpiv_core") == module.__name__
    }
    assert declared == exported


def test_protocols_import_no_project_module():
    nodes = ast.walk(ast.parse((CORE_DIRECTORY / "protocols.py").read_text(encoding="utf-8")))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert modules
    assert not [module for module in modules if module.startswith("nnpiv")]


def test_libraries_load_only_when_a_fit_needs_them():
    lines = run_python("-c", SCRIPT).splitlines()
    imported, listed, fitted = (set(line.split()) for line in lines if line.startswith("loaded"))
    assert not imported & (HEAVY_LIBRARIES | {"nnpiv_plugins"})
    assert not listed & HEAVY_LIBRARIES
    assert "lightgbm" in fitted
    assert "torch" not in fitted
