import sys
from importlib import invalidate_caches

import pytest

from nnpiv_core.registry.catalog import get_catalog

HEADER = "from nnpiv_core import BackendManifest, EstimatorManifest, hookimpl\n"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Install a one-module distribution, with the metadata that pip would write."""
    modules = []

    def install_plugin(distribution, source):
        module = distribution.replace("-", "_")
        modules.append(module)
        (tmp_path / f"{module}.py").write_text(HEADER + source)
        dist_info = tmp_path / f"{module}-1.0.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0"
        )
        (dist_info / "entry_points.txt").write_text(f"[nnpiv]\nplugin = {module}\n")
        invalidate_caches()
        get_catalog.cache_clear()

    monkeypatch.syspath_prepend(tmp_path)
    yield install_plugin
    for module in modules:
        sys.modules.pop(module, None)
    get_catalog.cache_clear()
