"""The torch backend and the neural estimators. Reading this manifest does not import torch."""

from typing import TYPE_CHECKING, Any

from nnpiv_core import BackendManifest, EstimatorManifest, ExportManifest, bind_exports, hookimpl

if TYPE_CHECKING:
    from nnpiv_plugins.neural.optimizer import OAdam as OAdam
else:
    __getattr__, _ = bind_exports(__name__)  # No __dir__: pluggy would load each name in it.

REQUIREMENTS: dict[str, Any] = {
    "api_version": 1,
    "requires": ("torch",),
    "install": 'pip install "nnpiv-core[torch]"',
}
ORACLES = {
    "regression": f"{__name__}.oracles:NetworkRegression",
    "classification": f"{__name__}.oracles:NetworkClassification",
}
ESTIMATORS = {
    "agmm": "estimators:AGMM",
    "agmm2_l2": "estimators:AGMM2L2",
    "kernel_layer_mmd_gmm": "kernel_estimators:KernelLayerMMDGMM",
    "centroid_mmd_gmm": "kernel_estimators:CentroidMMDGMM",
    "mmd_gmm": "kernel_estimators:MMDGMM",
    "kernel_loss_agmm": "kernel_estimators:KernelLossAGMM",
}


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [BackendManifest(name="torch", factories=ORACLES, **REQUIREMENTS)]


@hookimpl
def nnpiv_estimators() -> list[EstimatorManifest]:
    return [
        EstimatorManifest(name=name, factory=f"{__name__}.{factory}", **REQUIREMENTS)
        for name, factory in ESTIMATORS.items()
    ]


@hookimpl
def nnpiv_exports() -> list[ExportManifest]:
    factory = f"{__name__}.optimizer:OAdam"
    return [ExportManifest(name="OAdam", factory=factory, namespace=__name__, **REQUIREMENTS)]
