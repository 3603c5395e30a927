"""The result files, our record, and a run's summary."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier

from fvrepro import evaluate
from fvrepro.publish.front_matter import collect_paper_claims
from fvrepro.publish.summary import format_agreement, format_headline, summarize_run
from fvrepro.study import paper
from fvrepro.study.agreement import measure_agreement
from fvrepro.study.feasibility import check_feasibility
from fvrepro.study.record import RECORD_DIRECTORY, read_provenance, read_tables, write_tables
from fvrepro.study.run import Run
from fvrepro.study.settings import Settings

ROOT = Path(__file__).parents[2]


def test_class_names_stay_text_in_csv(tmp_path):
    names = ["=1+1", "+a", "-b", "@c", "'quoted", 'é, "x"', "007", "NA", "<b>$|"]
    table = pd.DataFrame({"true_class": names, "predicted_class": names, "count": 1})
    write_tables(tmp_path, "any", {"confusion": table}, {})
    assert not re.search(r"(^|,)\"?[=+\-@]", (tmp_path / "confusion.csv").read_text("utf-8"), re.M)
    assert read_tables(tmp_path)["confusion"]["true_class"].tolist() == names


def test_the_printed_table_1_is_copied_consistently():
    for ratio, folds in paper.TABLE_1.items():
        actual = np.mean(folds), np.std(folds, ddof=1)
        assert actual == pytest.approx(paper.TABLE_1_MEANS[ratio], abs=0.011)


def test_the_readme_shows_the_record():
    table = format_headline({"Ours": read_tables(RECORD_DIRECTORY)})
    assert table in (ROOT / "README.md").read_text("utf-8")


def test_the_record_is_complete_and_from_committed_code():
    record, runs = read_tables(RECORD_DIRECTORY), read_provenance(RECORD_DIRECTORY).values()
    assert {name for run in runs for name in run["tables"]} == set(record)
    assert all(re.fullmatch("[0-9a-f]{40}", run["commit"]) for run in runs)
    assert all(run["data"]["kind"] == "stl10" for run in runs if "settings" in run)
    keys = {"levels": ["levels", "ratio"], "selection": ["method", "ratio"], "recipes": ["recipe"]}
    keys |= {"sampling": ["strategy", "n_patches"], "rivals": ["descriptor", "encoding"]}
    for name, key in keys.items():
        assert all(sorted(folds) == [*range(1, 11)] for _, folds in record[name].groupby(key).fold)


def test_every_claim_on_the_front_page_has_ten_folds():
    assert set(collect_paper_claims(read_tables(RECORD_DIRECTORY))["folds"]) == {10}


@pytest.mark.parametrize(
    ("shift", "expected"),
    [
        (0.1, "It agrees"),
        (2, "does not agree"),
        (2 * np.eye(8)[0], "It agrees"),
        (5 * np.eye(8)[0], "does not agree"),
    ],
)
def test_agreement_with_the_record(shift, expected):
    record = read_tables(RECORD_DIRECTORY)
    levels = record["levels"].query("fold == 1")
    run = record | {"levels": levels.assign(accuracy=levels["accuracy"] + shift)}
    assert expected in format_agreement(measure_agreement(run, record))


def test_the_summary_of_a_users_images_has_their_baseline_and_not_the_papers_values(
    write_image_directory, tmp_path
):
    run = Run(Settings(profile="quick", data=str(write_image_directory({"a": 12, "b": 4}))))
    levels = pd.DataFrame({"levels": [0, 1, 2, 2], "ratio": [0.7] * 3 + [1], "accuracy": 75.0})
    pairs = {"true_class": [*"aabb"], "predicted_class": [*"abab"], "count": [3, 0, 1, 0]}
    write_tables(tmp_path / "out", "any", {"levels": levels, "confusion": pd.DataFrame(pairs)}, {})
    text = summarize_run(run, tmp_path / "out")
    assert "balanced accuracy is 50.00%" in text and "class scores 75.00%" in text
    assert "fvrepro train" in text and not re.search("Paper|STL-10|67.01", text)


def test_too_few_patches_are_refused_before_any_work_with_valid_advice(write_image_directory):
    options = {"data": str(write_image_directory({"a": 8, "b": 8})), "image_size": 24}
    with pytest.raises(ValueError, match="--profile paper .*image_size 96"):
        check_feasibility(Run(Settings(profile="extended", n_components=2, **options)))
    check_feasibility(Run(Settings(profile="paper", n_components=2, **options)))
    check_feasibility(Run(Settings(profile="extended", **options | {"image_size": 96})))


def test_saved_provenance_has_the_keys_of_the_record(tmp_path):
    run = Run.from_parameters({"seed": 3, "tables": tmp_path, "unrelated_variable": 1})
    results = evaluate({"majority": DummyClassifier()}, run.data, folds=1)
    run.save_tables("sampling", results, sampling=pd.DataFrame({"accuracy": [1.0]}))
    run.save_tables("evidence", None, evidence=pd.DataFrame({"second": [1.0]}))
    for experiment, actual in read_provenance(tmp_path).items():
        expected = run.record_provenance[experiment]
        assert actual.keys() == expected.keys() and actual["seed"] == 3
        for key in "settings", "versions", "data":
            assert actual[key].keys() == expected[key].keys()
