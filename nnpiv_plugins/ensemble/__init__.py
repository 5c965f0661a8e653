"""The five estimators whose players refit oracles."""

from nnpiv_core import EstimatorManifest, hookimpl


@hookimpl
def nnpiv_estimators() -> list[EstimatorManifest]:
    factories = {
        "ensemble_iv": "bounded:EnsembleIV",
        "ensemble_iv_star": "bounded:EnsembleIVStar",
        "ensemble_iv_l2": "ridge:EnsembleIVL2",
        "ensemble2_iv": "bounded:Ensemble2IV",
        "ensemble2_iv_l2": "ridge:Ensemble2IVL2",
    }
    return [
        EstimatorManifest(name=name, api_version=1, factory=f"{__name__}.{factory}")
        for name, factory in factories.items()
    ]
