"""`fvrepro train` and `train_classifier`, from files to a model, a verdict and a report."""

import html
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

import fvrepro
from fvrepro.cli import main
from fvrepro.training import OUTPUT_FILES
from tests.scenes import draw_clip, draw_scene, save_images


def run_command(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)])


def test_an_untidy_directory_is_scored_and_reported(write_image_directory, tmp_path, monkeypatch):
    names = ["<script>alert(1)", "=1+1", "*猫* | $5", "alone"]
    root = write_image_directory(dict(zip(names, (14, 8, 2, 1), strict=True)), "my $images")
    for copy in range(17):
        shutil.copy(root / names[0] / "0.png", root / names[0] / f"copy {copy}.png")
    (root / names[1] / "<img src=x>.png").write_text("not an image")
    monkeypatch.chdir(root)

    result = run_command("train", ".")
    assert result.exit_code == 0, result.output
    table = pd.read_csv("trained/predictions.csv")
    assert len(table) == table.path.nunique() == 41 and table.counted.sum() == 24
    assert set(table.label) == {names[0], "'=1+1", names[2]} and "./=1+1/0.png" in set(table.path)
    assert table[table.path.str.contains("copy")].group.nunique() == 1
    assert sorted(fvrepro.load_model("trained/model.fvr").classes_) == sorted(names)

    summary = json.loads((root / "trained/summary.json").read_text())
    counted = table[table.counted]
    for key, score in ("accuracy", accuracy_score), ("balanced_accuracy", balanced_accuracy_score):
        assert summary[key]["estimate"] == pytest.approx(score(counted.label, counted.predicted))
    assert summary["classes"] == dict(zip(names, (31, 8, 2, 1), strict=True))
    assert (summary["n_scored"], summary["n_groups"]) == (24, counted.group.nunique())
    assert summary["majority_baseline"] == pytest.approx(1 / 3)
    assert summary["image_size"] == [48, 48] and 'class "alone"' in summary["verdict"]
    assert result.stdout.startswith(summary["verdict"])
    assert (
        result.stderr.index("alone: 1")
        < result.stderr.index("48 x 48")
        < result.stderr.index("Enc")
    )

    page = (root / "trained/report.html").read_text("utf-8")
    assert summary["verdict"] in html.unescape(page)
    assert all(html.escape(text) in page for text in [*names, "<img src=x>.png", "copy 4.png"])
    assert set(re.findall(r'(?:src|href)="(#|.{5})', page)) == {"data:", "#"}
    assert "<script" not in page and "<img src=x" not in page and str(tmp_path) not in page


def test_a_test_file_scores_alike_everywhere_and_a_failed_run_loses_nothing(
    write_image_directory, tmp_path, monkeypatch
):
    root, out = write_image_directory({"a": 16, "b": 16}, "images/train").parent, tmp_path / "out"
    for number, path in enumerate(sorted(root.glob("train/*/1?.png"))):
        (root / "test" / path.parent.name).mkdir(parents=True, exist_ok=True)
        larger = Image.open(path).resize((150 + number, 130))
        larger.save(root / "test" / path.parent.name / f"{number}.jpg")
        path.unlink()
    shutil.copy(root / "train/a/0.png", root / "test/a/leaked.png")

    assert run_command("train", root, "--out", out, "--image-size", "40x64").exit_code == 0
    trained = pd.read_csv(out / "predictions.csv")
    assert len(trained) == 12 and "leaked.png" in (out / "report.html").read_text("utf-8")
    run_command("predict", out / "model.fvr", *trained.path, "--out", tmp_path / "again.csv")
    again, model = pd.read_csv(tmp_path / "again.csv"), fvrepro.load_model(out / "model.fvr")
    assert again[["path", "predicted"]].equals(trained[["path", "predicted"]])
    assert_allclose(again.confidence, trained.confidence, atol=1e-5)
    assert_allclose(again[["a", "b"]], model.predict_proba(trained.path), atol=1e-5)
    assert model.preparation_.size == model.encoder_.channels[0].side == (40, 64)

    before = {name: (out / name).read_bytes() for name in OUTPUT_FILES}
    monkeypatch.setattr("fvrepro.training.result.render_report", lambda result: 1 / 0)
    result = run_command("train", root / "test", "--out", out, "--include", "?.jpg")
    assert isinstance(result.exception, ZeroDivisionError)
    assert {name: (out / name).read_bytes() for name in OUTPUT_FILES} == before


def test_video_frames_with_arbitrary_labels_are_no_better_than_guessing(tmp_path):
    random = np.random.default_rng(0)
    for clip in range(12):
        save_images(tmp_path / "ab"[clip % 2], draw_clip(random), f"{clip}_")
    result = fvrepro.train_classifier(tmp_path, "fast")
    assert result.balanced_accuracy.low < 0.5 < result.balanced_accuracy.high
    assert result.verdict.startswith("The model is no better than guessing")
    assert (result.summary["n_scored"], result.summary["n_groups"]) == (48, 12)


def test_a_test_split_is_scored_with_and_without_its_related_images(tmp_path):
    random = np.random.default_rng(0)
    for clip in range(9):
        *frames, last_frame = draw_clip(random)
        save_images(tmp_path / "train" / "abc"[clip % 3], frames, f"{clip}_")
        save_images(tmp_path / "test" / "abc"[clip % 3], [last_frame], f"{clip}_")
    for label in "ab":
        save_images(tmp_path / "test" / label, [draw_scene(random, 96) for _ in range(3)], "new")
    result = fvrepro.train_classifier(tmp_path, "fast")
    table, summary = result.predictions, result.summary
    new = table[[path.name.startswith("new") for path in table.path]]
    assert (summary["n_scored"], summary["n_related"], len(new)) == (15, 9, 6)
    expected = accuracy_score(new.label, new.predicted)
    assert summary["unrelated"]["accuracy"]["estimate"] == pytest.approx(expected)
    assert "9 of the scored images are related" in result.verdict
    assert "guessing scores 33%" in result.verdict and "scores 50%" not in result.verdict
    assert 'no test image of the class "c"' in result.verdict


@pytest.mark.parametrize(("n_classes", "n_scored"), [(3, 12), (2, 12)])
def test_a_class_that_is_one_group_is_named(write_image_directory, tmp_path, n_classes, n_scored):
    root = write_image_directory(dict.fromkeys("abc"[:n_classes], 6))
    rows = [(path, path.parent.name, path.parent.name == "a" or path) for path in root.glob("*/*")]
    pd.DataFrame(rows, columns=["path", "label", "group"]).to_csv(tmp_path / "t.csv", index=False)
    result = fvrepro.train_classifier(tmp_path / "t.csv", "fast")
    assert result.summary["n_scored"] == n_scored and len(result.model.classes_) == n_classes
    assert 'class "a"' in result.verdict and "cannot be scored on new objects" in result.verdict


@pytest.mark.parametrize(("suffix", "side"), [(".jpg", 64), (".png", 70), (".png", 64)])
def test_labels_that_file_properties_reveal_are_reported(tmp_path, suffix, side):
    random = np.random.default_rng(0)
    save_images(tmp_path / "a", [draw_scene(random) for _ in range(12)])
    save_images(tmp_path / "b", [draw_scene(random, side) for _ in range(12)], suffix=suffix)
    result = fvrepro.train_classifier(tmp_path, "fast")
    has_shortcut = (suffix, side) != (".png", 64)
    assert ("can be read from the file format" in result.verdict) == has_shortcut
    assert result.summary["metadata_baseline"] == (1 if has_shortcut else 0.5)


def test_nothing_depends_on_file_names_or_their_order(small, tmp_path):
    results = []
    for name, step in ("forward", 1), ("backward", -1):
        for label in range(3):
            images = small.train_images[small.train_labels == label][:6][::step]
            save_images(tmp_path / name, images, f"{label}-{name}")
        results.append(fvrepro.train_classifier(tmp_path / name, pattern=r"(?P<label>\d)-"))
    assert_array_equal(*(result.model.classifier_.coef_ for result in results))
    assert_array_equal(*(sorted(result.predictions.confidence) for result in results))


def test_the_intensity_scale_ignores_the_test_split(tmp_path):
    random = np.random.default_rng(0)
    for split, high in ("train", 21_000), ("test", 21_500):
        for label in "ab":
            images = random.integers(20_000, high + 1, (3, 32, 32), np.uint16)
            images[:, :4, :4] = high
            save_images(tmp_path / split / label, images)
    assert fvrepro.train_classifier(tmp_path, "fast").model.preparation_.scale[1] == 21_000


def test_any_image_classifier_serves_as_the_recipe(write_image_directory, tmp_path):
    encoder = FunctionTransformer(lambda images: images.mean(axis=(2, 3)) / 255)
    recipe = fvrepro.ImageClassifier(encoder, LinearSVC())
    result = fvrepro.train_classifier(write_image_directory({"a": 8, "b": 8}), recipe)
    assert len(result.predictions) == 16 and result.predictions.confidence.isna().all()
    assert isinstance(result.model.classifier_, LinearSVC) and not hasattr(recipe, "classes_")
    result.write_report(tmp_path / "report.html")
    assert (
        "nan" not in re.sub('src=".*?"', "", (tmp_path / "report.html").read_text("utf-8")).split()
    )


def test_a_tiny_set_scores_as_models_that_never_saw_the_held_out_images(write_image_directory):
    result = fvrepro.train_classifier(write_image_directory({"a": 3, "b": 3}), "fast")
    rows = result.rows.sort_index()
    for fold in range(3):
        training, held_out = rows[rows.fold != fold], rows[rows.fold == fold]
        model = fvrepro.make_classifier("fast").fit(training.path, training.label)
        assert sorted(held_out.label) == ["a", "b"]
        assert_allclose(held_out.confidence, model.predict_proba(held_out.path).max(axis=1))


def test_too_few_images_get_a_plain_message(write_image_directory, tmp_path):
    result = run_command(
        "train", write_image_directory({"a": 5, "b": 1}), "--out", tmp_path / "out"
    )
    assert result.exit_code == 1 and "\nError: To be both learned" in result.stderr


@pytest.mark.parametrize("name", [*OUTPUT_FILES, None])
def test_an_unusable_output_directory_stops_the_run_before_any_work(
    write_image_directory, tmp_path, name
):
    (tmp_path / (name or "file")).write_text("mine")
    out = tmp_path if name else tmp_path / "file" / "out"
    result = run_command("train", write_image_directory({"a": 2, "b": 2}), "--out", out)
    assert result.exit_code == 1 and str(out) in result.stderr and "Reading" not in result.stderr
    assert (tmp_path / (name or "file")).read_text() == "mine"


def test_the_command_line_loads_no_numerical_library_before_its_first_output():
    code = "import sys, fvrepro.cli; print({'numpy', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
