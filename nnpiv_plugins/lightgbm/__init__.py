"""The default backend: LightGBM's boosted trees."""

from nnpiv_core import BackendManifest, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [
        BackendManifest(
            name="lightgbm",
            api_version=1,
            requires=("lightgbm",),
            factories={
                "regression": f"{__name__}.oracles:LightGBMRegression",
                "classification": f"{__name__}.oracles:LightGBMClassification",
            },
        )
    ]
