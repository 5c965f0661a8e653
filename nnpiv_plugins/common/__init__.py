"""Code that any plugin may import: linear IV, bases, boosting, cross-fitting, parallel tasks."""

from nnpiv_core import ExportManifest, declare_exports, hookimpl


@hookimpl
def nnpiv_exports() -> list[ExportManifest]:
    return [
        *declare_exports(f"{__name__}.adapters", "IVRegressor", "NestedIVRegressor"),
        *declare_exports(
            f"{__name__}.bases.oracles",
            "BasisClassification",
            "BasisRegression",
            namespace="nnpiv_core.plugin",
        ),
        *declare_exports(
            f"{__name__}.centering.reduction", "reduce", namespace="nnpiv_core.plugin"
        ),
        *declare_exports(
            f"{__name__}.weights", "Representer", "WeightsRequest", namespace="nnpiv_core.plugin"
        ),
    ]
