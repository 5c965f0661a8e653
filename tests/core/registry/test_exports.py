import pytest

import nnpiv_core
from nnpiv_core import MissingLibraryError
from nnpiv_core.registry.catalog import get_catalog
from tests.support import run_python

PLUGIN_SOURCE = """
from nnpiv_core import NPIV, ExportManifest, conformance, declare_exports

Elasticity = Mean = object()

@hookimpl
def nnpiv_exports():
    absent = {"factory": "absent:Absent", "requires": ("absent",)}
    return [
        *declare_exports(__name__, "Elasticity", "Mean"),
        *declare_exports("no_such_module", "Broken"),
        ExportManifest(name="Absent", api_version=1, **absent),
    ]
"""


@pytest.fixture
def third_party(install_plugin):
    """A plugin that imports a built-in export, and that the user imports before any discovery."""
    install_plugin("third-party", PLUGIN_SOURCE)
    return __import__("third_party")


def import_all():
    namespace = {}
    exec("from nnpiv_core import *", namespace)
    return namespace.keys()


def test_plugin_adds_a_name_but_cannot_replace_a_built_in_one(third_party):
    assert not get_catalog().failures
    assert nnpiv_core.Elasticity is third_party.Elasticity
    assert "Elasticity" in dir(nnpiv_core)
    assert nnpiv_core.Mean is not third_party.Mean


def test_name_whose_library_is_missing_is_unlisted_and_gives_the_install_command(third_party):
    assert "Absent" not in dir(nnpiv_core)
    with pytest.raises(MissingLibraryError, match="pip install absent"):
        _ = nnpiv_core.Absent


def test_star_import_gives_the_built_in_names_and_no_private_module(third_party):
    names = import_all()
    assert names >= {"NPIV", "debias", "Inference", "make_oracle", "effects", "simulate"}
    assert not names & {"Broken", "model", "data", "errors", "TYPE_CHECKING"}


def test_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'nnpiv_core' has no attribute 'NPVI'"):
        _ = nnpiv_core.NPVI


def test_listing_names_loads_no_numerical_library():
    script = (
        "import sys, nnpiv_core; nnpiv_core.list_backends(), dir(nnpiv_core); print(*sys.modules)"
    )
    assert not {"numpy", "sklearn", "torch"} & set(run_python("-c", script).split())
