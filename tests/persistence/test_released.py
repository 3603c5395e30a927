"""The pickles, model files and output directories of released versions give the same results."""

import gzip
import pickle
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fvrepro
from fvrepro import load_model, save_model
from fvrepro.persistence.migrations import MOVED_NAMES
from fvrepro.runtime.output import OutputDirectory

RELEASED = Path(__file__).parents[1] / "data" / "released"
ARCHIVE = zipfile.Path(RELEASED / "0.2.0.zip")
ESTIMATOR_NAMES = [path.stem for path in (ARCHIVE / "fitted").iterdir()]
MODEL_FILE_NAMES = [path.stem for path in (ARCHIVE / "models").iterdir()]
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load_pickle(name):
    return pickle.loads((ARCHIVE / f"{name}.pickle").read_bytes())


def assert_released_outputs(estimator, name):
    test_input, outputs = load_pickle(f"outputs/{name}")
    for method, expected in outputs.items():
        actual = getattr(estimator, method)(test_input)
        if expected.dtype.kind == "f":  # float32 rounding differs between processors
            assert_allclose(actual, expected, atol=2e-3 * np.abs(expected).max(), err_msg=method)
        else:
            assert_array_equal(actual, expected, err_msg=method)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_0_2_0_fitted_pickle_gives_the_same_outputs(name):
    estimator = load_pickle(f"fitted/{name}")
    assert_released_outputs(estimator, name)
    assert_released_outputs(pickle.loads(pickle.dumps(estimator)), name)
    assert repr(clone(estimator)) == repr(estimator)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_0_2_0_unfitted_pickle_fits_like_a_new_estimator(name):
    images, labels, vectors = load_pickle("training-set")
    X = vectors if name in ("gmm", "selector", "softmax", "ridge") else images
    estimator = load_pickle(f"unfitted/{name}")
    method = next(m for m in ("transform", "decision_function", "predict") if hasattr(estimator, m))
    expected = getattr(clone(estimator).fit(X, labels), method)(X[:2])
    assert_array_equal(getattr(estimator.fit(X, labels), method)(X[:2]), expected)


@pytest.mark.parametrize("name", MODEL_FILE_NAMES)
def test_0_2_0_model_file_gives_the_same_outputs(name, tmp_path):
    path = tmp_path / "model.fvr"
    path.write_bytes((ARCHIVE / f"models/{name}.fvr").read_bytes())
    assert_released_outputs(load_model(path), name)
    for model in load_model(path), load_pickle(f"fitted/{name}"):
        save_model(model, path)
        assert_released_outputs(load_model(path), name)


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_version_1_model_file_has_the_same_probabilities_and_no_novelty_detector(recipe):
    model = load_model(RELEASED / f"{recipe}-1.fvr")
    with np.load(RELEASED / "model-1-answers.npz") as expected:
        assert_allclose(model.predict_proba(expected["images"]), expected[recipe], atol=2e-3)
    assert model.novelty_ is None and model.image_size is None


@pytest.mark.parametrize("recipe", ["paper", "fast", "texture"])
def test_version_2_model_file_has_the_same_probabilities_and_unfamiliar_flags(recipe):
    model = load_model(RELEASED / f"{recipe}-2.fvr")
    with np.load(RELEASED / "model-2-answers.npz") as expected:
        images = expected["images"]
        assert_allclose(model.predict_proba(images), expected[recipe], atol=2e-3)
        assert_array_equal(model.flag_unfamiliar(images), expected[f"{recipe}-unfamiliar"])
    assert model.image_size == {"paper": None, "fast": (24, 40), "texture": None}[recipe]


def test_0_2_0_survey_is_accepted_by_its_encoder():
    expected = load_pickle("outputs/patch-encoder")[1]["corners"]
    survey = load_pickle("survey")
    assert_array_equal(load_pickle("fitted/patch-encoder").corners(survey[1:]), expected[1:])


def test_0_2_0_dataset_keeps_its_checksum_and_intensity_scale():
    dataset, checksum, scale = load_pickle("dataset")
    assert type(dataset) is fvrepro.Dataset
    assert (dataset.checksum, dataset.class_names) == (checksum, ["a", "b", "c"])
    assert all(hasattr(dataset, field) for field in fvrepro.Dataset.__dataclass_fields__)
    model = load_pickle("unfitted/logistic").fit(dataset.train_images, dataset.train_labels)
    assert scale[1] > 1000 and model.preparation_.scale == scale


def test_0_2_0_effect_keeps_its_fields():
    effect, fields = load_pickle("effect")
    assert {name: getattr(effect, name) for name in fields} == fields


def test_0_2_0_public_names_resolve_to_the_current_objects():
    for name, value in load_pickle("public-names").items():
        assert value is getattr(fvrepro, name)


def test_every_pickle_loads_in_a_process_that_has_not_imported_the_package():
    script = """
import gzip, pickle, sys, zipfile
pickle.load(gzip.open(sys.argv[1]))
archive = zipfile.ZipFile(sys.argv[2])
print(len([pickle.load(archive.open(n)) for n in archive.namelist() if n.endswith(".pickle")]))
"""
    paths = RELEASED / "estimators.pickle.gz", RELEASED / "0.2.0.zip"
    output = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert int(output) == 3 * len(ESTIMATOR_NAMES) + 5


@pytest.mark.parametrize(("old_name", "current_name"), MOVED_NAMES.items())
def test_moved_name_resolves_to_its_definition(old_name, current_name):
    module_name, _, name = f"fvrepro.{old_name}".rpartition(".")
    value = getattr(import_module(module_name), name)
    assert value is pkgutil.resolve_name(f"fvrepro.{current_name}")
    assert f"{value.__module__}.{value.__name__}" == f"fvrepro.{current_name}"
    assert not hasattr(import_module(module_name), "undefined_name")


@pytest.fixture
def estimators():
    return pickle.loads(gzip.decompress((RELEASED / "estimators.pickle.gz").read_bytes()))


def test_0_1_0_pickles_give_the_same_outputs_and_can_be_cloned(estimators):
    assert len(estimators) == 9
    for name, (estimator, method, test_input, expected) in estimators.items():
        assert_allclose(getattr(estimator, method)(test_input), expected, atol=2e-3, err_msg=name)
        assert repr(clone(estimator)) == repr(estimator)


@pytest.mark.parametrize("name", ["paper", "fast"])
def test_0_1_0_classifier_supports_save_model_and_explain(estimators, name, tmp_path):
    model, method, images, expected = estimators[name]
    save_model(model, tmp_path / "model.fvr")
    restored = load_model(tmp_path / "model.fvr")
    assert_allclose(getattr(restored, method)(images), expected, atol=2e-3)
    scores = model.explain(images).sum(axis=(2, 3)) + model.classifier_.intercept_
    assert_allclose(scores, model.decision_function(images), atol=1e-3)


def test_0_1_0_output_directory_is_updated_and_user_files_are_kept(tmp_path):
    shutil.unpack_archive(RELEASED / "output.zip", tmp_path)
    assert list(pd.read_csv(tmp_path / "results/levels.csv"))[:3] == ["levels", "ratio", "fold"]
    (tmp_path / "results/sampling.csv").write_text("my notes")
    output_directory = OutputDirectory(tmp_path)
    with output_directory.claim(print):
        (output_directory.staging / "results").mkdir()
        (output_directory.staging / "results/levels.csv").write_text("new")
        output_directory.publish(print)
    assert sorted(path.read_text() for path in tmp_path.glob("[hr]*/*")) == ["my notes", "new"]
