import re

import pytest

from nnpiv_core import list_backends, list_estimators
from nnpiv_core.cli import main
from tests.core.support import make_backend_source
from tests.support import run_python


def test_backends_command_lists_every_name():
    listed = run_python("-m", "nnpiv_core", "backends")
    assert re.search(r"lightgbm +regression, classification +nnpiv-core +ready", listed)
    assert {*list_backends(), *list_estimators()} <= set(listed.split())


@pytest.mark.parametrize(("name", "status"), [("line", 0), ("ensemble_iv_l2", 0), ("tree", 1)])
def test_check_command_exit_status(install_plugin, capsys, name, status):
    install_plugin("acme", make_backend_source())
    install_plugin("zenith", make_backend_source("tree", "sklearn.tree:DecisionTreeRegressor"))
    assert main(["check", name]) == status
    assert ("FAILED" in capsys.readouterr().out) == bool(status)


def test_check_command_suggests_close_matches(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "lightgmb"])
    assert "Did you mean 'lightgbm'" in capsys.readouterr().err
