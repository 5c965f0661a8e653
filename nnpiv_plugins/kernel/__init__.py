"""Nystrom features of a Gaussian kernel, with a scale for each column."""

from nnpiv_core import BackendManifest, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [
        BackendManifest(
            name="kernel",
            api_version=1,
            requires=("sklearn",),
            factories={
                "regression": f"{__name__}.oracles:KernelRegression",
                "classification": f"{__name__}.oracles:KernelClassification",
            },
        )
    ]
