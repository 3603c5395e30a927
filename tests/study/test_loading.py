"""`load_dataset` on image files: the test split, the folds and the groups."""

import os
import pickle
import shutil
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fvrepro import DataError, load_dataset
from fvrepro.images.preparation import Preparation
from tests.datasets.files import save_png, write_images


def test_a_directory_gets_a_seeded_stratified_split_and_ten_folds(tmp_path):
    root = write_images(tmp_path, {"bus": 20, "test": 8, "train": 2})
    data = load_dataset(root)
    assert data.class_names == ["bus", "test", "train"]
    assert np.bincount(data.test_labels).tolist() == [5, 2, 1]
    class_counts = np.array([np.bincount(data.train_labels[fold]) for fold in data.folds])
    assert class_counts.sum(axis=0).tolist() == [8 * 15, 8 * 6, 10]
    assert np.ptp(class_counts, axis=0).tolist() == [0, 1, 0]
    assert len({tuple(fold) for fold in data.folds}) == 10
    assert data.checksum == load_dataset(root, n_jobs=1).checksum
    assert data.checksum != load_dataset(root, random_state=1).checksum
    assert sorted(data.train_paths + data.test_paths) == sorted(root.glob("*/*"))
    assert_array_equal(data.test_images, [Image.open(path) for path in data.test_paths])
    expected_names = [path.parent.name for path in data.train_paths]
    assert [data.class_names[label] for label in data.train_labels] == expected_names


def test_every_small_class_is_in_the_test_split_and_in_every_fold(tmp_path):
    data = load_dataset(write_images(tmp_path, dict(zip("abcdef", [2, 3] * 3, strict=True))))
    assert data.test_labels.tolist() == list(range(6))
    assert all(set(data.train_labels[fold]) == set(range(6)) for fold in data.folds)


@pytest.mark.parametrize("source", ["tree", "pattern", "csv"])
def test_declared_groups_stay_on_one_side_of_the_split_and_of_every_fold(tmp_path, source):
    counts = {f"{label}/patient{index}": 2 for label in ("a", "b") for index in range(8)}
    root = write_images(tmp_path / "images", counts)
    rows = [f"{path},{path.parts[-3]},{path.parts[-2]}" for path in root.rglob("*.png")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    data = load_dataset(
        tmp_path / "labels.csv" if source == "csv" else root,
        pattern=r"(?P<label>\w)/patient(?P<group>\d)" if source == "pattern" else None,
        image_size=(32, 48),
    )
    assert data.train_images.shape == (24, 32, 48, 3)
    patients = [path.parent.name for path in data.train_paths + data.test_paths]
    groups = [*data.train_groups, *data.test_groups]
    assert len(set(zip(patients, groups, strict=True))) == len(set(groups)) == 8
    assert set(data.train_groups).isdisjoint(data.test_groups)
    for fold in data.folds:
        assert set(data.train_groups[fold]).isdisjoint(np.delete(data.train_groups, fold))


def test_the_users_split_is_kept_even_where_it_divides_a_group(tmp_path):
    root = write_images(tmp_path, {"train/a_1": 3, "train/b_2": 3, "test/a_1": 2, "test/b_3": 1})
    data = load_dataset(root, pattern=r"(?P<split>\w+)/(?P<label>\w)_(?P<group>\d)")
    assert data.test_paths == sorted(root.glob("test/*/*"))
    assert "share a group with a training image: 2." in data.preparation


def test_classes_that_are_one_group_each_are_split_with_a_caveat(tmp_path):
    root = write_images(tmp_path, {"a_1": 4, "b_2": 4})
    data = load_dataset(root, pattern=r"(?P<label>\w)_(?P<group>\d)")
    assert set(data.test_groups) == set(data.train_groups)
    assert "training image: 2. Their score does not measure" in data.preparation


def test_every_fold_omits_a_group_when_there_are_fewer_than_five(tmp_path):
    root = write_images(tmp_path, {f"{label}/day{day}": 1 for label in "ab" for day in range(4)})
    assert [len(fold) for fold in load_dataset(root).folds] == [4] * 10


def test_a_class_of_one_image_is_named(tmp_path):
    with pytest.raises(DataError, match='"single" .* needs two'):
        load_dataset(write_images(tmp_path, {"a": 3, "single": 1}))


def test_only_a_missing_directory_suggests_fetch(tmp_path):
    with pytest.raises(DataError, match="fvrepro fetch"):
        load_dataset(tmp_path / "absent")
    with pytest.raises(DataError, match="absent.csv does not exist.$"):
        load_dataset(tmp_path / "absent.csv")


@pytest.mark.parametrize("options", [{"image_size": (96, 48)}, {"pattern": "a"}, {"include": "a"}])
def test_file_options_are_rejected_for_the_demo_set(options):
    with pytest.raises(DataError, match="to image files"):
        load_dataset("demo", **options)


def test_every_unreadable_file_is_named(tmp_path):
    write_images(tmp_path, {"a": 4, "b": 4})
    for name in "a/1.png", "b/0.png":
        (tmp_path / name).write_bytes(b"")
    with pytest.raises(DataError, match=r"a.1\.png .*\n.*b.0\.png"):
        load_dataset(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_a_name_that_is_not_utf8_is_printable(tmp_path):
    root = write_images(tmp_path, {"a": 3, os.fsdecode(b"caf\xe9"): 3})
    save_png(root / "a" / os.fsdecode(b"\xff.png"))
    data = load_dataset(root)
    assert data.class_names == ["a", r"caf\xe9"]
    assert rb"Blank: a/\xff.png" in data.preparation.encode()


def test_the_scale_comes_from_training_images_and_reaches_the_model(tmp_path):
    root = write_images(tmp_path, {"a": 4, "b": 4})
    for path in root.glob("*/*"):
        save_png(path, Image.fromarray(np.asarray(Image.open(path))[..., 0] + np.uint16(20000)))
    expected = load_dataset(root)
    test_path = expected.test_paths[0]
    save_png(test_path, Image.fromarray(np.array(Image.open(test_path)) + 200))
    data = pickle.loads(pickle.dumps(load_dataset(root)))
    assert data.preparation == expected.preparation
    assert_array_equal(data.train_images, expected.train_images)
    preparation = Preparation.learn(data.train_images[data.folds[0]])[0]
    assert_allclose(preparation.scale, (20000, 20255), atol=5)
    assert f"{preparation.scale[0]:g} is black" in data.preparation
    assert_array_equal(preparation.apply(data.test_paths), data.test_images)


def test_copies_stay_on_one_side_of_the_split_and_of_every_fold(tmp_path):
    root = write_images(tmp_path, {"a": 8, "b": 8})
    for path in list(root.glob("*/*")):
        image = Image.open(path)
        shutil.copy(path, path.with_name(f"{path.stem}-same.png"))
        image.resize((150, 130)).save(path.with_name(f"{path.stem}-large.jpg"), quality=90)
        save_png(path.with_name(f"{path.stem}-flipped.png"), image.transpose(0))
    data = load_dataset(root)
    for paths in data.test_paths, *([data.train_paths[i] for i in fold] for fold in data.folds):
        assert 0 < len(paths) == 4 * len({(path.parent, path.name[0]) for path in paths}) < 48


def test_flipped_images_with_different_labels_are_not_a_conflict(tmp_path):
    root = write_images(tmp_path, {"train/left": 8, "test/left": 2})
    for path in list(root.glob("*/left/*")):
        flipped_path = root / "train/right" / f"{path.parts[-3]}{path.name}"
        save_png(flipped_path, Image.open(path).transpose(0))
    data = load_dataset(root)
    assert len(data.test_paths) == 2 and len(data.preparation.splitlines()) == 1
    assert np.bincount(load_dataset(root / "train").test_labels).tolist() == [2, 3]


def test_leaked_and_conflicting_test_images_are_left_out_and_listed(tmp_path):
    root = write_images(tmp_path, {"train/a": 4, "train/b": 4, "test/a": 2, "test/b": 2})
    shutil.copy(root / "train/a/0.png", root / "test/a/leak.png")
    shutil.copy(root / "test/a/1.png", root / "test/b/copy.png")
    data = load_dataset(root)
    assert data.test_paths == [root / "test" / name for name in ("a/0.png", "b/0.png", "b/1.png")]
    assert data.preparation.splitlines()[1:] == [
        "Left out: test/a/leak.png, a copy of train/a/0.png",
        "Conflicting labels: test/a/1.png, test/b/copy.png",
    ]


def test_conflicting_copies_are_never_scored(tmp_path):
    root = write_images(tmp_path, {"a": 5, "b": 5})
    copies = {root / "a/0.png", shutil.copy(root / "a/0.png", root / "b/copy.png")}
    for seed in range(3):
        data = load_dataset(root, random_state=seed)
        assert all(copies <= {data.train_paths[row] for row in fold} for fold in data.folds)


def test_a_test_split_of_only_copies_is_replaced(tmp_path):
    root = write_images(tmp_path, {"train/a": 4, "train/b": 4})
    shutil.copytree(root / "train", root / "test")
    data = load_dataset(root)
    assert [path.parent for path in data.test_paths] == [root / "train/a", root / "train/b"]
    assert len(data.train_paths) == 6 and data.preparation.count("Left out: test/") == 8
