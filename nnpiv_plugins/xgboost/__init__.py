"""XGBoost's boosted trees."""

from nnpiv_core import BackendManifest, hookimpl


@hookimpl
def nnpiv_backends() -> list[BackendManifest]:
    return [
        BackendManifest(
            name="xgboost",
            api_version=1,
            requires=("xgboost",),
            install='pip install "nnpiv-core[xgboost]"',
            factories={
                "regression": f"{__name__}.oracles:XGBoostRegression",
                "classification": f"{__name__}.oracles:XGBoostClassification",
            },
        )
    ]
