"""Labels, groups and splits from a regular expression."""

import pytest

from fvrepro import DataError
from fvrepro.datasets.table import read_table
from tests.datasets.files import get_column, touch_files


@pytest.fixture
def root(tmp_path):
    names = ["Training/cat_07.png", "Training/dog_07.png", "val/cat_8.png", "logo.png"]
    return touch_files(tmp_path / "bird_1", names)


def test_the_pattern_is_searched_in_the_relative_path(root):
    table = read_table(root, pattern=r"(?P<split>\w+)/(?P<label>[a-z]+)_(?P<group>\d+)")
    assert table.rows.to_numpy().tolist() == [
        [root / "Training/cat_07.png", "cat", "07", "train"],
        [root / "Training/dog_07.png", "dog", "07", "train"],
        [root / "val/cat_8.png", "cat", "8", "test"],
    ]
    assert "not used: 1, such as logo.png" in " ".join(table.notes)


def test_unmatched_optional_groups_mean_training_and_no_group(root):
    table = read_table(root, pattern=r"((?P<split>val)/)?(?P<label>cat|dog)_(?P<group>8)?")
    assert table.rows["group"].tolist() == ["", "", "8"]
    assert table.rows["split"].tolist() == ["train", "train", "test"]


def test_the_pattern_takes_priority_over_a_table(root):
    rows = [f"{path},{index}" for index, path in enumerate(root.rglob("*.png"))]
    (root / "labels.csv").write_text("\n".join(["path,label", *rows]))
    table = read_table(root, pattern="(?P<label>cat|dog)")
    assert list(get_column(table, "label").values()) == ["cat", "dog", "cat"]
    with pytest.raises(DataError, match="pattern applies to a directory"):
        read_table(root / "labels.csv", pattern="(?P<label>cat|dog)")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("*.png", "not a regular expression"),
        ("(cat|dog)", r"must have the named group \(\?P<label>"),
        (r"(?P<label>\w+)_(?P<patient>\d+)", "has: label, patient"),
        ("(?P<label>bird)", "matches none of the 4 image paths .* such as Training/cat_07.png"),
        (r"(?P<label>\w+)_(?P<split>\d+)", 'Training/cat_07.png the split "07"'),
        ("(?P<label>cat)", 'only the class "cat"'),
    ],
)
def test_an_invalid_pattern_is_explained(root, pattern, message):
    with pytest.raises(DataError, match=message):
        read_table(root, pattern=pattern)
