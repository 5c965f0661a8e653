"""Simulated data, which `nnpiv_core.simulate` exports."""

from nnpiv_core import ExportManifest, declare_exports, hookimpl


@hookimpl
def nnpiv_exports() -> list[ExportManifest]:
    designs = "demand", "many", "mediation", "nested", "single"
    names = "CURVES", "NestedSample", "OneStageSample", *designs
    return declare_exports(f"{__name__}.simulate", *names, namespace="nnpiv_core.simulate")
