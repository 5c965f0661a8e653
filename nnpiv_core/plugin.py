"""The core's public surface: all that a plugin may import from it."""

from typing import TYPE_CHECKING

from nnpiv_core.arrays import (
    CHUNK_CELLS,
    LARGE_SUBSAMPLE,
    MAX_DISCRETE_VALUES,
    SMALL_SUBSAMPLE,
    TINY,
    compute_mean_and_std,
    get_varying_mask,
    is_nested_in,
    iter_row_chunks,
    renumber_labels,
    thin_rows,
)
from nnpiv_core.data.labels import LABEL_ROLES, read_labels
from nnpiv_core.data.problem import (
    MIN_ROWS,
    Problem,
    check_same_index,
    is_scalar,
    nested_problem,
    one_stage_problem,
)
from nnpiv_core.data.reading import get_column_names, read_table, read_vector
from nnpiv_core.data.repeats import MAX_CHANCE_FRACTION, merge_duplicate_rows
from nnpiv_core.data.schema import MAX_COLUMNS, Schema
from nnpiv_core.data.table import Table, as_column_list, resolve_column_index, resolve_role_indices
from nnpiv_core.defaults import (
    CANDIDATES,
    COMPARED,
    ENSEMBLE_BACKEND,
    WEIGHTS_BACKEND,
    WEIGHTS_BASIS,
)
from nnpiv_core.errors import (
    WEAK_F_THRESHOLD,
    DataWarning,
    DivergenceError,
    MissingLibraryError,
    OracleError,
    UnknownKeywordError,
    UnknownNameError,
    WeakInstrumentWarning,
    accepts_keyword,
    annotate_round,
    check_choice,
    check_count,
    check_positive,
    format_unknown_name,
    is_auto,
    warn_caller,
)
from nnpiv_core.estimators.base import (
    GameEstimator,
    NestedEstimator,
    OneStageEstimator,
    check_absorbs,
    clone_with_seed,
    is_nested,
    make_generator,
    resolve_estimator,
)
from nnpiv_core.execution import (
    cancel_events,
    raise_if_cancelled,
    track_progress,
    use_safe_joblib_backend,
)
from nnpiv_core.game import Game, Moment
from nnpiv_core.model import (
    FittedFunction,
    LevelEffects,
    Linear,
    Masked,
    Product,
    Scaler,
    WeightedSum,
)
from nnpiv_core.oracles.scikit import (
    ScikitClassification,
    ScikitRegression,
    Thresholded,
    fit_with_weights,
)
from nnpiv_core.oracles.slots import GameOracles, ResolvedOracle, make_oracle, resolve_oracle
from nnpiv_core.oracles.validation import (
    ValidatedClassification,
    ValidatedRegression,
    draw_seed,
    validate_fitted_values,
)
from nnpiv_core.protocols import (
    Array,
    BasisOracle,
    Block,
    BoundBasis,
    BoundClassification,
    BoundRegression,
    ClassificationOracle,
    Corrector,
    Critic,
    DebiasingWeights,
    GradientCritic,
    GradientLearner,
    Learner,
    Mergeable,
    Predictor,
    Recorder,
    RegressionOracle,
    Response,
    Transformer,
    Values,
    Vector,
)
from nnpiv_core.registry.catalog import get_catalog, make_estimator
from nnpiv_core.registry.exports import bind_exports
from nnpiv_core.registry.manifests import (
    BackendManifest,
    EstimatorManifest,
    ExportManifest,
    hookimpl,
)
from nnpiv_core.report import Report, Summarized
from nnpiv_core.saving import Saveable
from nnpiv_core.solvers.adversarial import split_batches, train
from nnpiv_core.solvers.corrective import correct
from nnpiv_core.solvers.ensemble import play
from nnpiv_core.solvers.history import History

if TYPE_CHECKING:
    from nnpiv_plugins.common.bases.oracles import BasisClassification, BasisRegression
    from nnpiv_plugins.common.centering.reduction import reduce
    from nnpiv_plugins.common.weights import Representer, WeightsRequest
    from nnpiv_plugins.diagnostics.fit import diagnose_fit
else:
    __getattr__, __dir__ = bind_exports(__name__)
