"""Looking up the plugins that real distribution metadata declares."""

import re

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.linear_model import LinearRegression, Ridge

import nnpiv_core
from nnpiv_core import (
    EnsembleIVL2,
    MissingLibraryError,
    compare_backends,
    list_backends,
    list_estimators,
    make_estimator,
    make_oracle,
)
from nnpiv_core.cli import main
from nnpiv_core.registry.catalog import get_catalog
from tests.core.support import make_backend_source
from tests.support import draw_confounded

ESTIMATOR_SOURCE = """
from nnpiv_core import EnsembleIVL2

class Custom(EnsembleIVL2):
    pass

@hookimpl
def nnpiv_estimators():
    return [EstimatorManifest(name="custom", api_version=1, factory=__name__ + ":Custom")]
"""


def test_plugin_backend_is_resolved_by_name(install_plugin):
    install_plugin("acme", make_backend_source())
    assert "line" in list_backends()
    Z, T, Y = draw_confounded()
    by_name = EnsembleIVL2(backend="line", random_state=0).fit(Z, T, Y)
    two_stage = LinearRegression().fit(LinearRegression().fit(Z, T).predict(Z), Y)
    np.testing.assert_allclose(by_name.predict(T), two_stage.predict(T), atol=0.02)


def test_plugin_estimator_is_resolved_by_name_and_by_class(install_plugin):
    install_plugin("acme", ESTIMATOR_SOURCE)
    assert "custom" in list_estimators()
    assert type(make_estimator("custom")) is nnpiv_core.Custom
    assert make_estimator("custom", alpha=3).alpha == 3


def test_ambiguous_name_requires_its_distribution(install_plugin):
    install_plugin("acme", make_backend_source())
    install_plugin("zenith", make_backend_source(factory="sklearn.linear_model:Ridge"))
    assert {"acme:line", "zenith:line"} <= set(list_backends())
    assert "line" not in list_backends()
    with pytest.raises(ValueError, match=r"Several packages.*'(acme|zenith):line' or"):
        make_oracle("line", "regression")
    assert type(make_oracle("acme:line", "regression").estimator) is LinearRegression
    assert type(make_oracle("zenith:line", "regression").estimator) is Ridge


def test_built_in_name_takes_precedence(install_plugin):
    built_in = type(make_oracle("lightgbm", "regression"))
    install_plugin("acme", make_backend_source("lightgbm"))
    assert type(make_oracle("lightgbm", "regression")) is built_in
    assert type(make_oracle("acme:lightgbm", "regression").estimator) is LinearRegression


def test_missing_library_gives_the_install_command(install_plugin, capsys):
    install_plugin(
        "acme", make_backend_source(requires=("no_such_library",), install="pip install acme[full]")
    )
    with pytest.raises(MissingLibraryError, match=r"pip install acme\[full\]"):
        EnsembleIVL2(backend="line").fit(*draw_confounded())
    main(["backends"])
    row = r"line +regression +acme +needs no_such_library: pip install acme\[full\]"
    assert re.search(row, capsys.readouterr().out)
    with pytest.raises(SystemExit, match="2"):
        main(["check", "line"])
    assert "pip install acme[full]" in capsys.readouterr().err


def test_missing_role_error_lists_the_available_roles(install_plugin):
    install_plugin("acme", make_backend_source())
    with pytest.raises(ValueError, match=r"'weights'.*Choose from: 'regression'"):
        make_oracle("line", "weights")


def test_workers_do_not_resolve_backend_names(install_plugin, monkeypatch):
    install_plugin("acme", make_backend_source())
    get_catalog()
    monkeypatch.undo()  # The name is known only to this process.
    options = {"backends": ["line"], "random_state": 0}
    local = compare_backends("ensemble_iv_l2", *draw_confounded(), **options)
    with parallel_config("loky"):
        on_workers = compare_backends("ensemble_iv_l2", *draw_confounded(), n_jobs=2, **options)
    assert on_workers.payoff == pytest.approx(local.payoff)
