import re

import pytest

from nnpiv_core import list_backends, make_oracle
from nnpiv_core.cli import main
from tests.core.support import make_backend_source

BROKEN_PLUGINS = {
    "failing import": ("import no_such_library", "ModuleNotFoundError.*no_such_library"),
    "exit on import": ("raise SystemExit('goodbye')", "SystemExit: goodbye"),
    "raising hook": (make_backend_source().replace("return", "1 / 0; return"), "ZeroDivisionError"),
    "misspelt hook": (
        make_backend_source().replace("_backends", "_backend"),
        "unknown hook 'nnpiv_backend'",
    ),
    "unmarked hook": (make_backend_source().replace("@hookimpl", ""), "marked with @hookimpl"),
    "wrong API version": (make_backend_source(api_version=2), "API version 2.*version 1"),
    "not a manifest": (
        make_backend_source().replace("BackendManifest", "dict"),
        "instead of a BackendManifest",
    ),
    "bare string in requires": (make_backend_source(requires="numpy"), "tuple of module names"),
    "distribution in requires": (
        make_backend_source(requires=("scikit-learn",)),
        "tuple of module names",
    ),
    "factory with no colon": (make_backend_source(factory="math.sin"), "module:attribute"),
    "reserved word": (make_backend_source("auto"), "other than 'auto'"),
}


@pytest.mark.parametrize(("source", "reason"), BROKEN_PLUGINS.values(), ids=BROKEN_PLUGINS)
def test_broken_plugin_is_reported_and_isolated(install_plugin, capsys, source, reason):
    before = list_backends()
    install_plugin("acme-broken", source)
    install_plugin("acme-valid", make_backend_source("valid"))
    assert list_backends() == sorted([*before, "valid"])
    assert main(["backends"]) == 0
    assert re.search(f"Plugins that failed(?s:.*)acme-broken .*{reason}", capsys.readouterr().out)
    with pytest.raises(ValueError, match=f"Unknown backend 'line'.*\n.*acme-broken.*{reason}"):
        make_oracle("line", "regression")
