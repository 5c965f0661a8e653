"""Nonparametric instrumental-variable regression, as a game between learners and critics.

The names under `TYPE_CHECKING` are plugins' exports, which the registry loads on first use.
"""

from typing import TYPE_CHECKING

from nnpiv_core import effects, simulate
from nnpiv_core.errors import (
    DataWarning,
    DivergenceError,
    MissingLibraryError,
    OracleError,
    WeakInstrumentWarning,
)
from nnpiv_core.registry.catalog import list_backends, list_estimators, make_estimator
from nnpiv_core.registry.exports import bind_exports
from nnpiv_core.registry.manifests import (
    BackendManifest,
    EstimatorManifest,
    ExportManifest,
    declare_exports,
    hookimpl,
)
lazy from nnpiv_core.oracles.slots import make_oracle
lazy from nnpiv_core.protocols import Response

if TYPE_CHECKING:
    from nnpiv_plugins.common.adapters import IVRegressor, NestedIVRegressor
    from nnpiv_plugins.diagnostics.comparison import Comparison, compare_backends
    from nnpiv_plugins.diagnostics.moments import MomentTest, moment_test
    from nnpiv_plugins.diagnostics.plots import plot_fit, plot_history
    from nnpiv_plugins.ensemble.bounded import Ensemble2IV, EnsembleIV, EnsembleIVStar
    from nnpiv_plugins.ensemble.ridge import Ensemble2IVL2, EnsembleIVL2
    from nnpiv_plugins.inference.debiasing import debias, debias_nested
    from nnpiv_plugins.inference.results import Inference
    from nnpiv_plugins.inference.targets import (
        LATE,
        AverageDerivative,
        Coefficient,
        Conditional,
        Contrast,
        Derivative,
        DoseResponse,
        Mean,
        Target,
    )
    from nnpiv_plugins.neural.estimators import AGMM, AGMM2L2
    from nnpiv_plugins.neural.kernel_estimators import (
        MMDGMM,
        CentroidMMDGMM,
        KernelLayerMMDGMM,
        KernelLossAGMM,
    )
    from nnpiv_plugins.sieve.estimators import NPIV, NestedNPIV
else:
    __getattr__, __dir__ = bind_exports(__name__, "effects", "simulate")
