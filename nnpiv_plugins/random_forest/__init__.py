"""The reference backend: scikit-learn's forests at the published settings."""

from nnpiv_core import BackendManifest, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [
        BackendManifest(
            name="random_forest",
            api_version=1,
            requires=("sklearn",),
            factories={
                "regression": f"{__name__}.oracles:ForestRegression",
                "classification": f"{__name__}.oracles:ForestClassification",
            },
        )
    ]
