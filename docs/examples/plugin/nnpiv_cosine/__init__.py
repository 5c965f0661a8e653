"""What this package supplies. Every listing imports this module, so it imports nothing heavy."""

from nnpiv_core import BackendManifest, EstimatorManifest, ExportManifest, declare_exports, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    factories = {
        "regression": "nnpiv_cosine.oracles:CosineRegression",
        "classification": "nnpiv_cosine.oracles:CosineClassification",
    }
    return [BackendManifest(name="cosine", api_version=1, factories=factories)]


@hookimpl
def nnpiv_estimators() -> list[EstimatorManifest]:
    factory = "nnpiv_cosine.estimator:CosineGMM"
    return [EstimatorManifest(name="cosine_gmm", api_version=1, factory=factory)]


@hookimpl
def nnpiv_exports() -> list[ExportManifest]:
    return declare_exports("nnpiv_cosine.targets", "Shift")
