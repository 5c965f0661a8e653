"""Checks of a fit that do not need the true function."""

from nnpiv_core import ExportManifest, declare_exports, hookimpl


@hookimpl
def nnpiv_exports() -> list[ExportManifest]:
    return [
        *declare_exports(f"{__name__}.comparison", "Comparison", "compare_backends"),
        *declare_exports(f"{__name__}.moments", "MomentTest", "moment_test"),
        *declare_exports(f"{__name__}.plots", "plot_fit", "plot_history"),
        *declare_exports(f"{__name__}.fit", "diagnose_fit", namespace="nnpiv_core.plugin"),
    ]
