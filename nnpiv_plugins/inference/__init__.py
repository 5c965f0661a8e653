"""Confidence intervals for linear functionals of g or h."""

from nnpiv_core import ExportManifest, declare_exports, hookimpl


@hookimpl
def nnpiv_exports() -> list[ExportManifest]:
    return [
        *declare_exports(f"{__name__}.debiasing", "debias", "debias_nested"),
        *declare_exports(f"{__name__}.results", "Inference"),
        *declare_exports(
            f"{__name__}.targets",
            "AverageDerivative",
            "Coefficient",
            "Conditional",
            "Contrast",
            "Derivative",
            "DoseResponse",
            "LATE",
            "Mean",
            "Target",
        ),
        *declare_exports(
            f"{__name__}.effects.recipes",
            "long_term",
            "mediation",
            "proximal",
            "two_period",
            namespace="nnpiv_core.effects",
        ),
        *declare_exports(f"{__name__}.effects.roles", "Options", namespace="nnpiv_core.effects"),
    ]
