"""Penalised splines: additive, with interactions where the data support them."""

from nnpiv_core import BackendManifest, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [
        BackendManifest(
            name="spline",
            api_version=1,
            requires=("sklearn",),
            factories={
                "regression": f"{__name__}.oracles:SplineRegression",
                "classification": f"{__name__}.oracles:SplineClassification",
            },
        )
    ]
