import copy
import io
import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnpiv_core import EnsembleIVL2, IVRegressor, NestedIVRegressor, model
from tests.fixtures.make_saved_models import SAVED_DIRECTORY, compute_predictions
from tests.support import draw_confounded, fit_estimator, get_manifests, make_short_run, run_python

ROW_COUNT = 613
Z, T, Y = draw_confounded(ROW_COUNT, curve=lambda t: 3 * np.abs(t))
FRAME = pd.DataFrame({"z": Z[:, 0], "t": T[:, 0], "kind": np.where(T[:, 1] > 0, "a", "b")})
STORED_MODELS = {
    index.with_name(f"{name}.pickle"): record
    for index in sorted(SAVED_DIRECTORY.glob("*/predictions.json"))
    for name, record in json.loads(index.read_text()).items()
}

LOAD_SCRIPT = """
import pickle, sys, joblib, pathlib
directory = pathlib.Path(sys.argv[1])
pairs = pickle.loads((directory / "models.pickle").read_bytes())
pairs += joblib.load(directory / "models.gz")
joblib.dump([model.predict(X) for model, X in pairs], "predictions")
"""


def list_installed(kind):
    return [name for name, manifest in get_manifests(kind).items() if not manifest.missing()]


@pytest.fixture(scope="module")
def models():
    """Every estimator, backend and adapter, fitted, each with inputs to predict on."""
    estimators = [make_short_run(name) for name in list_installed("estimator")]
    estimators += [
        make_short_run("ensemble_iv_l2", backend=name) for name in list_installed("backend")
    ]
    adapters = [
        IVRegressor(None, "t", "z", "kind", random_state=0),
        NestedIVRegressor(make_short_run("ensemble2_iv"), ["t", "kind"], "t", "z", ["z", "kind"]),
    ]
    return [(fit_estimator(estimator, Z, T, Y), T[:50]) for estimator in estimators] + [
        (estimator.fit(FRAME, Y), FRAME[:50]) for estimator in adapters
    ]


def test_predictions_match_in_another_process_and_directory(models, tmp_path):
    (tmp_path / "models.pickle").write_bytes(pickle.dumps(models))
    joblib.dump(models, tmp_path / "models.gz")
    (working_directory := tmp_path / "work").mkdir()
    run_python("-c", LOAD_SCRIPT, tmp_path, cwd=working_directory)
    expected = [estimator.predict(X) for estimator, X in models]
    assert_array_equal(joblib.load(working_directory / "predictions"), expected * 2)


def test_deep_copy_predicts_the_same(models):
    for estimator, X in models:
        assert_array_equal(copy.deepcopy(estimator).predict(X), estimator.predict(X))


class LengthRecorder(pickle.Pickler):
    """Records the length of each axis of every array, tensor, frame and list that it saves."""

    def __init__(self):
        super().__init__(io.BytesIO())
        self.lengths = set()

    def persistent_id(self, value):
        if isinstance(value, list | tuple):
            self.lengths.add(len(value))
        elif isinstance(shape := getattr(value, "shape", None), tuple):
            self.lengths.update(shape)


def test_pickle_contains_no_per_row_data(models):
    for estimator, X in [*models, (Y, None)]:
        recorder = LengthRecorder()
        recorder.dump(estimator)
        holds_rows = bool(recorder.lengths & {ROW_COUNT, ROW_COUNT // 2, ROW_COUNT // 2 + 1})
        assert holds_rows == (X is None), estimator


class FutureEstimator(EnsembleIVL2):
    pass


@pytest.mark.parametrize("library", [pickle, joblib])
@pytest.mark.parametrize("estimator_class", [EnsembleIVL2, FutureEstimator, IVRegressor])
def test_newer_format_is_rejected_before_class_lookup(estimator_class, library, monkeypatch):
    file, newer_version = io.BytesIO(), model.FORMAT_VERSION + 1
    with monkeypatch.context() as patch:
        patch.setattr(model, "FORMAT_VERSION", newer_version)
        library.dump(estimator_class(), file)
    monkeypatch.delitem(globals(), "FutureEstimator")
    file.seek(0)
    with pytest.raises(ValueError, match=f"format version {newer_version}.*Upgrade nnpiv-core"):
        library.load(file)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", STORED_MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_stored_models_load_and_predict(path):
    for module in STORED_MODELS[path]["requires"]:
        pytest.importorskip(module)
    loaded = pickle.loads(path.read_bytes())
    assert_allclose(compute_predictions(loaded), STORED_MODELS[path]["predictions"], atol=1e-4)
    assert dict(loaded.summary().rows)["rows"] == 400


def test_every_built_in_estimator_has_a_stored_model():
    stored = {
        path.stem for path in STORED_MODELS if path.parent.name == f"format{model.FORMAT_VERSION}"
    }
    assert stored >= get_manifests("estimator").keys()
