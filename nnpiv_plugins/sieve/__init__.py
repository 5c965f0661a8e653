"""`NPIV`, `NestedNPIV` and the default debiasing weights, which are solved over bases."""

from nnpiv_core import BackendManifest, EstimatorManifest, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [
        BackendManifest(
            name="sieve",
            api_version=1,
            requires=("sklearn",),
            factories={
                "regression": f"{__name__}.oracles:SieveRegression",
                "classification": f"{__name__}.oracles:SieveClassification",
                "weights": f"{__name__}.weights:SieveWeights",
            },
        )
    ]


@hookimpl
def nnpiv_estimators() -> list[EstimatorManifest]:
    factories = {"npiv": "estimators:NPIV", "nested_npiv": "estimators:NestedNPIV"}
    return [
        EstimatorManifest(name=name, api_version=1, factory=f"{__name__}.{factory}")
        for name, factory in factories.items()
    ]
