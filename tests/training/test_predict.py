"""`fvrepro predict`: any files, a batch at a time, to CSV."""

import csv
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from PIL import Image

import fvrepro
from fvrepro.cli import main
from fvrepro.pipeline.overlay import render_evidence
from fvrepro.training.prediction import write_predictions

NAMES = np.array(["'path", "=1+1", "confidence", "path"])


def read_rows(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.fixture(scope="module")
def model(small):
    return fvrepro.make_classifier("fast").fit(
        small.train_images[:40], NAMES[small.train_labels[:40]]
    )


@pytest.fixture
def predict(model, write_image_directory, tmp_path, monkeypatch):
    write_image_directory({"a": 3, "b": 2})
    monkeypatch.chdir(tmp_path)
    fvrepro.save_model(model, "model.fvr")
    return lambda *arguments: CliRunner().invoke(main, ["predict", "model.fvr", *arguments])


def test_rows_hold_pythons_scores_and_no_name_is_a_formula_or_another_column(predict, model):
    Image.open("images/a/0.png").resize((301, 77)).save("=wide.jpg")
    result = predict("=wide.jpg", "images")
    header, *rows = csv.reader(io.StringIO(result.stdout))
    assert result.exit_code == 0 and len(rows) == 6 and rows[0][0] == f".{os.sep}=wide.jpg"
    assert header == [
        "path",
        "predicted",
        "confidence",
        "unfamiliar",
        "''path",
        "'=1+1",
        "'confidence",
        "'path",
    ]
    paths, predicted, confidence, unfamiliar, *numbers = zip(*rows, strict=True)
    assert list(unfamiliar) == [str(flag) for flag in model.flag_unfamiliar(paths)]
    probabilities = model.predict_proba(paths)
    assert_allclose(
        np.array([confidence, *numbers], float),
        [probabilities.max(axis=1), *probabilities.T],
        atol=1e-5,
    )
    assert [name.removeprefix("'") for name in predicted] == model.predict(paths).tolist()
    assert "'=1+1" in predicted


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_leaves_a_valid_file(predict):
    Path("images/a/0.png").rename(os.fsdecode(b"images/a/caf\xe9\r.png"))
    assert predict("images", "--out", "labels.csv", "--explain", "maps").exit_code == 0
    assert r"images/a/caf\xe9\x0d.png," in Path("labels.csv").read_text("utf-8")


def test_every_failure_is_named_and_the_rest_are_labelled(predict):
    Path("images/a/1.png").write_text("not an image")
    Path("empty").mkdir()
    result = predict("absent.png", "empty", "images", "--out", "labels.csv")
    assert result.exit_code == 1 and len(Path("labels.csv").read_text().splitlines()) == 5
    assert all(name in result.stderr for name in ("absent.png", "empty", "1.png"))


@pytest.mark.parametrize(
    "arguments",
    ["absent.png --out old.csv", "images --out model.fvr", "images --out images/a/0.png"],
)
def test_a_mistake_overwrites_nothing(predict, arguments):
    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("old.csv").write_text("earlier labels")
    before = read_files()
    assert predict(*arguments.split()).exit_code != 0 and read_files() == before


def test_a_foreign_model_gets_a_message(predict):
    Path("model.fvr").write_text("not a model")
    result = predict("images")
    assert result.exit_code == 1 and result.stderr.startswith("Error: ") and not result.stdout


def test_each_file_gets_one_map_and_maps_are_never_labelled(predict, write_image_directory):
    write_image_directory(
        {"a": 3}, "images/again"
    )  # the same names, in a directory of the same name
    for _ in range(2):
        assert len(predict("images", "--explain", "images/maps").stdout.splitlines()) == 9
        assert len(list(Path("images/maps").iterdir())) == 8


def test_evidence_for_is_orange_and_against_is_blue():
    evidence = np.zeros((192, 192))
    evidence[:20], evidence[-20:] = 1, -1
    overlay = render_evidence(np.full((192, 192, 3), 128, np.uint8), evidence).astype(int)
    redness = overlay[..., 0] - overlay[..., 2]
    assert np.sign(redness[[0, 96, -1], 192]).tolist() == [1, 0, -1] and not redness[:, :192].any()


def test_rows_are_written_before_the_later_files_are_listed(predict, model):
    stream = io.StringIO()

    def iter_paths():
        for count in range(400):
            assert count - stream.getvalue().count("\n") < 200
            yield Path("images/a/0.png")

    assert write_predictions(model, iter_paths(), stream, on_unreadable=pytest.fail)[0] == 400


def test_a_closed_pipe_ends_it_quietly_and_nothing_slow_is_imported(predict):
    reader, writer = os.pipe()
    os.close(reader)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fvrepro",
        "predict",
        "model.fvr",
        "images",
    ]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    lines = done.stderr.splitlines()
    assert done.returncode == 1 and all(line.startswith("import time:") for line in lines)
    assert not {line.split()[-1] for line in lines} & {"matplotlib", "papermill", "IPython"}


def test_unfamiliar_images_are_flagged_and_counted(predict):
    noise = np.random.default_rng(0).integers(256, size=(48, 48, 3), dtype=np.uint8)
    Image.fromarray(noise).save("images/noise.png")
    result = predict("images")
    flagged = [row["path"] for row in read_rows(result) if row["unfamiliar"] == "True"]
    assert flagged == [str(Path("images/noise.png"))] and "images: 1 of 6" in result.stderr


def test_include_selects_the_files(predict):
    rows = read_rows(predict("images", "--include", "a/*", "--include", "!0.png"))
    assert [Path(row["path"]).as_posix() for row in rows] == ["images/a/1.png", "images/a/2.png"]


def test_a_model_without_probabilities_gives_labels(predict, small):
    encoder = fvrepro.PatchFisherEncoder(levels=0, n_components=2)
    model = fvrepro.ImageClassifier(encoder, fvrepro.RidgeClassifier())
    model.fit(small.train_images[:20], np.array(list("abcd"))[small.train_labels[:20]])
    fvrepro.save_model(model, "model.fvr")
    rows = read_rows(predict("images", "--explain", "maps"))
    assert [row["predicted"] for row in rows] == list(model.predict([row["path"] for row in rows]))
    assert len(rows) == 5 and {(len(row), row["confidence"]) for row in rows} == {(4, "")}


def test_a_version_1_model_leaves_the_unfamiliar_column_empty(predict):
    shutil.copy(Path(__file__).parents[1] / "data/released/fast-1.fvr", "model.fvr")
    result = predict("images")
    assert [row["unfamiliar"] for row in read_rows(result)] == [""] * 5
    assert result.exit_code == 0 and "Train again" in result.stderr
