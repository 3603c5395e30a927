"""Directory trees as users arrange them and as data sets are published."""

import json
import re
import shutil
import unicodedata
import zipfile
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner

from fvrepro import DataError
from fvrepro.cli import main
from fvrepro.datasets.table import read_table
from fvrepro.datasets.walking import EVIDENCE_SUFFIX, iter_image_files
from fvrepro.runtime.output import OutputDirectory
from tests.datasets.files import get_column, parse_option, touch_files, touch_images

LABELS = "brick", "grass", "gravel"


def test_rows_have_the_path_as_the_user_wrote_it(tmp_path, monkeypatch):
    touch_files(tmp_path, ["photos/01/a.jpg", "photos/NA/b.PNG"])
    monkeypatch.chdir(tmp_path)
    assert read_table("photos").rows.to_dict("list") == {
        "path": [Path("photos/01/a.jpg"), Path("photos/NA/b.PNG")],
        "label": ["01", "NA"],
        "group": ["", ""],
        "split": ["train", "train"],
    }


@pytest.mark.parametrize(
    ("train", "test", "unused"),
    [
        ("Train", "test", "val/a"),
        ("Training", "Testing", "samples"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred"),
        ("archive/v2/training_set", "archive/v2/test_set", "archive"),
        ("train", "valid", "test/unknown"),
        ("train", "eval", "train_masks/a"),
    ],
)
def test_a_published_split_is_kept(tmp_path, train, test, unused):
    decomposed = unicodedata.normalize("NFD", "é")
    counts = {f"{train}/a": 4, f"{train}/é": 3, f"{test}/{decomposed}": 2, unused: 5}
    table = read_table(touch_images(tmp_path, counts))
    expected = {("train", "a"): 4, ("train", "é"): 3, ("test", "é"): 2}
    assert table.rows.value_counts(["split", "label"]).to_dict() == expected
    assert f"{test} is held out." in table.notes and "5 images outside" in table.notes[-1]


@pytest.mark.parametrize("test", ["test", "test/images", "test1/test1"])
def test_a_test_directory_without_labels_is_not_used(tmp_path, test):
    table = read_table(touch_images(tmp_path, {"train/a": 4, "train/b": 4, test: 3}))
    assert table.rows["split"].tolist() == ["train"] * 8
    assert "has no labels" in table.notes[0]


@pytest.mark.parametrize(
    ("directories", "expected_labels"),
    [
        (["archive/set/a", "archive/set/b"], {"a", "b"}),
        (["cat/day", "cat/night", "dog/day", "dog/night"], {"cat", "dog"}),
        (["class0/day", "class0/night", "class1/day", "class1/night"], {"class0", "class1"}),
        (["0/left", "0/right", "1/left", "1/right"], {"0", "1"}),
        (["n01/images", "n02/images"], {"n01", "n02"}),
        (["sound", "faulty/bent", "faulty/torn"], {"faulty", "sound"}),
        (["bus", "goods train/old", "goods train/new"], {"bus", "goods train"}),
        (["bus", "test", "train"], {"bus", "test", "train"}),
        (["mask", "no_mask"], {"mask", "no_mask"}),
        (["day3", "day5"], {"day3", "day5"}),
        (["ALL", "hem"], {"ALL", "hem"}),
        (["dose1/dish1", "dose1/dish2", "dose2/dish1", "dose2/dish2"], {"dose1", "dose2"}),
    ],
)
def test_the_classes_are_found(tmp_path, directories, expected_labels):
    rows = read_table(touch_images(tmp_path, dict.fromkeys(directories, 3))).rows
    assert set(rows["label"]) == expected_labels
    assert len(rows) == 3 * len(directories) and set(rows["group"]) == {""}


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"a": 3, "b": 3, "nothing": 0}, "nothing holds no images"),
        ({"train/a": 3, "train/b": 3, "test/unseen": 1}, '"unseen" is in the test split'),
        ({"train": 3, "test": 3}, "look like splits"),
        ({"images_part_1": 3, "images_part_2": 3}, "do not look like classes.*CSV file"),
        ({"only": 3}, "at least two"),
        ({".": 3}, "no class subdirectories.*--pattern.$"),
        ({".": 0}, "fvrepro fetch"),
        ({"train/a": 3, "train/b": 3, "other/a": 1}, "no test directory"),
        ({"Dataset/a": 3, "Dataset/b": 3, "Extra": 6}, "instead: .*Dataset\n"),
        ({"images/a": 2, "images/b": 2, "lab/a": 5, "lab/b": 5}, "instead: .*images\n"),
        ({"Leaves/a": 3, "Leaves/b": 3, "Sample images": 6}, "instead: .*Leaves\n"),
        ({"Leaves/train/a": 3, "Leaves/test/a": 3, "more": 6}, "instead: .*Leaves\n"),
        ({"Leaves/a": 3, "Leaves/b": 3, "a": 3, "b": 3}, "instead: .*Leaves\n"),
        ({"Leaves/a": 9, "Leaves/b": 9, "logo": 2}, "instead: .*Leaves\n"),
    ],
)
def test_an_invalid_layout_is_named(tmp_path, counts, message):
    with pytest.raises(DataError, match=message):
        read_table(touch_images(tmp_path, counts))


@pytest.mark.parametrize(
    ("template", "directories", "test_count", "group_count"),
    [
        ("{directory}/{label}_{index}.png", ["IMAGES", "Validation_Images"], 0, 0),
        ("{directory}/{label}.{index}.jpg", ["train", "test"], 12, 0),
        ("{directory}/{label} ({index}).jpg", ["."], 0, 0),
        ("wrapper/{directory}/00{index}-{label}.jpg", ["images"], 0, 0),
        ("{directory}/{label}{index}.jpg", ["day1", "day2"], 0, 0),
        ("{directory}/{label}/{index}.png", ["day1", "day2", "day3"], 0, 0),
        ("{directory}/{label}/{index}.png", ["2024-01-30", "2024-02-02"], 0, 0),
        ("{directory}/{label}/{index}.png", ["site_a", "site_b"], 0, 0),
        ("wrapper/{directory}/{label}/{index}.png", [f"patient{i}" for i in range(5)], 0, 5),
        ("{directory}/{label}/{index}.png", ["train/day1", "train/day2", "test/day3"], 12, 0),
    ],
)
def test_labels_elsewhere_are_refused_with_a_working_pattern(
    tmp_path, template, directories, test_count, group_count
):
    expected_labels = {
        template.format(directory=directory, label=label, index=index).removeprefix("./"): label
        for directory, label, index in product(directories, LABELS, range(4))
    }
    with pytest.raises(DataError, match="brick, grass, gravel") as error:
        read_table(touch_files(tmp_path, expected_labels))
    table = read_table(tmp_path, pattern=parse_option(error.value, "--pattern"))
    assert get_column(table, "label") == expected_labels
    assert (table.rows["split"] == "test").sum() == test_count
    assert len(set(table.rows["group"]) - {""}) == group_count


@pytest.mark.parametrize("template", ["{label}_{index}.png", "{index}.png", "part{index}/0.png"])
def test_reproduce_suggests_a_pattern_only_for_train(tmp_path, template):
    names = [template.format(label=label, index=i) for label, i in product(LABELS, range(4))]
    root = touch_files(tmp_path / "data", names)
    options = ["--profile", "quick", "--data", str(root), "--out", str(tmp_path)]
    result = CliRunner().invoke(main, ["reproduce", *options])
    assert result.exit_code == 1
    assert re.search("ass a CSV file .*, or give `fvrepro train` .*--pattern", result.output)


def test_camera_prefixes_are_not_suggested_as_labels(tmp_path):
    names = [f"{prefix}_{index}.jpg" for prefix in ("IMG", "DSC") for index in range(4)]
    with pytest.raises(DataError, match="no class subdirectories"):
        read_table(touch_files(tmp_path, names))


def test_including_everything_confirms_the_layout(tmp_path):
    touch_images(tmp_path, {f"day{day}/{side}": 1 for day in (1, 2) for side in ("left", "right")})
    with pytest.raises(DataError) as error:
        read_table(tmp_path)
    table = read_table(tmp_path, include=parse_option(error.value, "--include"))
    assert table.rows["label"].tolist() == ["day1", "day1", "day2", "day2"]


@pytest.mark.parametrize(
    "template",
    [
        "{label}/{group}",
        "{label}/images/{group}",
        "{label}/{group}/images",
        "{label}/{label}/{group}",
        "{label}/scans/{group}/series1",
    ],
)
def test_subdirectories_of_a_class_are_groups(tmp_path, template):
    patients = {"healthy": ["ann", "bob", "cy", "di"], "ill": ["di", "ed"]}
    expected_groups = {
        f"{template.format(label=label, group=group)}/{index}.png": group
        for label, groups in patients.items()
        for group, index in product(groups, range(2))
    }
    expected_groups["ill/ungrouped.png"] = ""
    table = read_table(touch_files(tmp_path, expected_groups))
    assert get_column(table, "group") == expected_groups
    assert "recurs in several classes" in table.notes[-1]


def test_a_class_with_one_subject_is_one_group(tmp_path):
    counts = {f"healthy/patient{index}": 3 for index in range(8)} | {"ill/patient9": 3}
    rows = read_table(touch_images(tmp_path, counts)).rows
    assert rows["group"][rows["label"] == "ill"].tolist() == ["patient9"] * 3


def test_three_subdirectories_cannot_fill_the_folds(tmp_path):
    counts = {f"{label}/{label}{index}": 2 for label in ("healthy", "ill") for index in range(3)}
    table = read_table(touch_images(tmp_path, counts))
    assert set(table.rows["group"]) == {""} and "are not groups" in table.notes[-1]


def write_zip(path, member):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, b"")


@pytest.mark.parametrize("name", ["gravel.zip", "gravel/images.zip", "gravel.tar.gz", "gravel.7z"])
def test_an_archive_that_may_contain_a_class_is_named(tmp_path, name):
    touch_images(tmp_path, {"brick": 2, "grass": 2})
    if name.endswith(".zip"):
        write_zip(tmp_path / name, "0.png")
    touch_files(tmp_path, [name])
    with pytest.raises(DataError, match=f"{Path(name).name} is an archive") as error:
        read_table(tmp_path)
    assert len(read_table(tmp_path, include=parse_option(error.value, "--include")).rows) == 4


@pytest.mark.parametrize(
    ("name", "member"),
    [("brick.zip", "0.png"), ("download.zip", "set/brick/0.png"), ("code.zip", "main.py")],
)
def test_an_extracted_or_imageless_archive_is_ignored(tmp_path, name, member):
    write_zip(touch_images(tmp_path, {"brick": 2, "grass": 2}) / name, member)
    assert len(read_table(tmp_path).rows) == 4


def test_an_archive_with_one_class_more_than_was_extracted_is_named(tmp_path):
    with zipfile.ZipFile(touch_images(tmp_path, {"a": 2, "b": 2}) / "all.zip", "w") as archive:
        for label in "abc":
            archive.writestr(f"{label}/0.png", b"")
    with pytest.raises(DataError, match="all.zip is an archive"):
        read_table(tmp_path)


def test_a_glob_without_a_slash_matches_the_file_name(tmp_path):
    touch_images(tmp_path, {"1st": 3, "2nd": 3})
    table = read_table(tmp_path, include=["*.PNG", "!1*", "!2nd/0*"])
    assert list(get_column(table, "label")) == ["1st/0.png", "1st/2.png", "2nd/2.png"]
    with pytest.raises(DataError, match=r"No image .* matches \*.gif"):
        read_table(tmp_path, include="*.gif")


def test_system_files_and_documents_change_nothing(tmp_path):
    expected = read_table(touch_images(tmp_path, {"a": 5, "b": 5}))
    touch_files(tmp_path, [".DS_Store", "a/._0.png", "a/Thumbs.db", "a/x.pdf", "b/0.CR2"])
    touch_files(tmp_path, ["docs/notes.txt"])
    for directory in ".ipynb_checkpoints", "a/.ipynb_checkpoints", "__MACOSX/a", "b/@eaDir":
        touch_images(tmp_path, {directory: 1})
    table = read_table(tmp_path)
    assert table.rows.equals(expected.rows) and "docs has no images" in table.notes[0]


def test_symbolic_links_are_followed_but_never_repeat_an_image(tmp_path):
    root = touch_images(tmp_path / "data", {"a/inner": 3, "b": 3, "c": 3})
    expected = read_table(root)
    shutil.move(root / "c", tmp_path / "elsewhere")
    links = {"c": "../elsewhere", "a/to-b": "../b", "b/to-a": "../a", "b/deep": "../a/inner"}
    links |= {"a/up": "..", "top": "..", "alias": "b", "c/back": root / "a", "b/to-c": "../c"}
    for name, target in (links | {"a/self": "self"}).items():
        (root / name).symlink_to(target)
    assert read_table(root).rows.equals(expected.rows)
    assert len(list(iter_image_files(root))) == 9


def test_the_walk_is_lazy_and_yields_a_missing_path(tmp_path):
    files = iter_image_files(touch_images(tmp_path, {"a": 1, "b": 1}))
    assert next(files) == tmp_path / "a/0.png"
    touch_files(tmp_path, ["b/late.png"])
    assert [path.name for path in files] == ["0.png", "late.png"]
    assert list(iter_image_files(tmp_path / "absent.png")) == [tmp_path / "absent.png"]


@pytest.mark.parametrize(
    "output_name", [".", "out", "runs/2/out", "train", "train/a", "train/a/out", "test/x"]
)
@pytest.mark.parametrize("is_manifest_corrupt", [False, True])
def test_output_inside_the_data_changes_nothing(tmp_path, output_name, is_manifest_corrupt):
    expected = read_table(touch_images(tmp_path, {"train/a": 3, "train/results": 3, "test/a": 2}))
    output_directory = touch_files(tmp_path / output_name, [])
    with OutputDirectory(output_directory).claim(print):
        labels = read_table(tmp_path).rows["label"]
    assert Counter(labels) == {"a": 5, "results": 3}
    outputs = ["html/_images/plot.png", "html/index.html", "results/table.csv", "model.fvr"]
    outputs += [] if is_manifest_corrupt else ["results/plot.png"]
    touch_files(output_directory, [*outputs, ".fvrepro/cache/0.png", f"maps/0{EVIDENCE_SUFFIX}"])
    manifest = "{" if is_manifest_corrupt else json.dumps(dict.fromkeys(outputs))
    (output_directory / ".fvrepro/manifest.json").write_text(manifest)
    table = read_table(tmp_path)
    assert table.rows.equals(expected.rows) and table.notes == expected.notes
