"""`make check-record` detects changed scores, and a fold of the record is reproduced on STL-10."""

import json
import os
import subprocess

import numpy as np
import pandas as pd
import pytest

import fvrepro
from tests.record import check, scores

PROVENANCE = json.loads(check.PROVENANCE_PATH.read_text("utf-8"))


def test_every_recorded_experiment_is_scored_or_measures_only_time():
    assert PROVENANCE.keys() <= scores.EXPERIMENTS.keys() | scores.TIMING_EXPERIMENTS
    with pytest.raises(check.CheckError, match="Add the experiment 'new'"):
        check.group_experiments_by_commit({"new": {"commit": "HEAD"}})


@pytest.mark.parametrize(
    ("actual", "expected_chapters"),
    [
        ([100, -1, np.nan], []),
        ([100.0001, -1, np.nan], []),
        ([100, -1.01, np.nan], ["10_readings"]),
        ([100, np.nan, np.nan], ["10_readings"]),
        ([100, -1, 0], ["10_readings"]),
        ([100, -1], ["10_readings"]),
    ],
)
def test_only_the_chapter_with_changed_scores_is_named(actual, expected_chapters):
    unchanged = {"model": np.array([100, -1, np.nan]), "zeros": np.zeros(2)}
    before = {"pyramid": unchanged, "zca": unchanged}
    after = before | {"zca": unchanged | {"model": np.array(actual, float)}}
    assert check.report_differences(before, after) == expected_chapters


def test_export_replaces_the_previous_commit_and_a_missing_commit_is_an_error(tmp_path):
    repository, export = tmp_path / "repository", tmp_path / "export"
    (package := repository / "fvrepro").mkdir(parents=True)

    def run_git(*arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.org"
        subprocess.run(["git", *identity, *arguments], cwd=repository, check=True)

    run_git("init", "--quiet")
    for files in {"same": "0", "edited": "1", "removed": "2"}, {"same": "0", "edited": "3"}:
        (package / "removed.py").unlink(missing_ok=True)
        for name, text in files.items():
            (package / f"{name}.py").write_text(text)
        run_git("add", "--all")
        run_git("commit", "--quiet", "--no-gpg-sign", "--message", "Change")
        check.export_package(check.resolve_commit("HEAD", repository), export, repository)
        assert {path.stem: path.read_text() for path in export.rglob("*.py")} == files
    with pytest.raises(check.CheckError, match="0{40} is not in this clone"):
        check.resolve_commit("0" * 40, repository)


@pytest.mark.stl10
def test_fold_1_of_the_fast_recipe_matches_the_record():
    dataset = fvrepro.load_dataset(os.environ["FVREPRO_STL10"])
    assert dataset.checksum == PROVENANCE["recipes"]["data"]["sha256"]
    results = fvrepro.evaluate({"fast": fvrepro.make_classifier("fast")}, dataset, folds=1)
    record = pd.read_csv(check.PROVENANCE_PATH.with_name("recipes.csv"))
    expected = record.query("recipe == 'fast' and fold == 1")["accuracy"].item()
    # Float32 EM amplifies rounding, which differs between processors and BLAS kernels.
    assert 100 * results["correct"].mean() == pytest.approx(expected, abs=0.5)
