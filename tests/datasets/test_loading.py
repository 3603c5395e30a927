"""Decoding a table's files."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from fvrepro import DataError
from fvrepro.datasets.loading import load_images
from fvrepro.datasets.table import read_table
from fvrepro.images.preparation import Preparation
from tests.datasets.files import RED_IMAGE, parse_option, save_png, write_images


def test_rows_describe_the_files_as_stored(tmp_path):
    write_images(tmp_path, {"a": 3, "b": 3}, "jpg")
    save_png(tmp_path / "b/wide.jpg", RED_IMAGE.resize((500, 120)))
    loaded = load_images(read_table(tmp_path))
    properties = loaded.rows[["format", "height", "width"]].to_numpy().tolist()
    assert properties == [["JPEG", 40, 40]] * 6 + [["PNG", 120, 500]]
    assert_array_equal(loaded.images[6], RED_IMAGE.resize((96, 96)))
    assert loaded.blank == [tmp_path / "b/wide.jpg"]
    assert re.match("The files are 40 x 40 to 120 x 500.* resized to 96 x 96", loaded.resize_note)
    assert "--image-size" not in loaded.resize_note
    preparation = Preparation.learn(loaded.images)[0]
    assert_array_equal(preparation.apply(loaded.rows["path"]), loaded.images)


@pytest.mark.parametrize(
    ("image_size", "expected_size"), [(None, (40, 40)), (20, (20, 20)), ((16, 48), (16, 48))]
)
def test_image_size_is_a_side_or_a_height_and_width(tmp_path, image_size, expected_size):
    table = read_table(write_images(tmp_path, {"a": 1, "b": 1}))
    loaded = load_images(table, image_size=image_size)
    assert loaded.images.shape == (2, *expected_size, 3)
    assert loaded.preparation.size == expected_size
    assert ("keeps its size" in loaded.resize_note) == (image_size is None)


def test_the_suggested_size_keeps_the_detail_of_wide_strips(tmp_path):
    for period in 6, 9:
        ribs = 128 + 100 * np.sin(2 * np.pi * np.arange(1536) / period)
        save_png(tmp_path / f"{period}/0.png", Image.fromarray(np.tile(ribs, (64, 1)).astype("u1")))
    table = read_table(tmp_path)
    default = load_images(table)
    assert default.images.std() < 5 and "loses fine detail and the aspect" in default.resize_note
    height, width = re.search(r"--image-size (\d+)x(\d+)", default.resize_note).groups()
    suggested = load_images(table, image_size=(int(height), int(width)))
    assert suggested.images.std() > 60 and "--image-size" not in suggested.resize_note


@pytest.mark.parametrize(
    ("file_size", "expected"),
    [((600, 800), "336x448"), ((1000, 1000), "384"), ((12, 250), "32x256")],
)
def test_the_suggested_sides_are_multiples_of_16(tmp_path, file_size, expected):
    for label in "ab":
        save_png(tmp_path / label / "0.png", RED_IMAGE.resize(file_size[::-1]))
    note = load_images(read_table(tmp_path)).resize_note
    assert f"`fvrepro train --image-size {expected}`" in note


def test_unreadable_files_are_recorded_and_the_rest_are_read(tmp_path):
    write_images(tmp_path, {"a": 4, "b": 4})
    corrupt_paths = [tmp_path / "a/1.png", tmp_path / "b/0.png", tmp_path / "b/3.png"]
    for path, byte_count in zip(corrupt_paths, (0, 20, 200), strict=True):
        path.write_bytes(path.read_bytes()[:byte_count])
    loaded = load_images(read_table(tmp_path))
    assert list(loaded.unreadable) == corrupt_paths
    assert loaded.rows["label"].to_dict() == dict(enumerate("aaabb"))
    assert_array_equal(loaded.images, [Image.open(path) for path in loaded.rows["path"]])


def test_a_class_without_a_readable_image_is_an_error(tmp_path):
    (write_images(tmp_path, {"a": 2, "b": 1}) / "b/0.png").write_bytes(b"")
    with pytest.raises(DataError, match=r"b.0\.png cannot be read"):
        load_images(read_table(tmp_path))


def test_the_scale_is_learned_from_the_training_rows_alone(tmp_path):
    ramp = np.tile(np.arange(40, dtype=np.uint16), (40, 1)) * 10 + 20000
    for name, offset in {"train/a": 0, "train/b": 0, "test/a": 300}.items():
        save_png(tmp_path / name / "0.png", Image.fromarray(ramp + offset))
    loaded = load_images(read_table(tmp_path))
    assert loaded.preparation.scale == loaded.images.scale == (20000, 20390)


@pytest.mark.parametrize(
    ("photo_directory", "mask_template", "expected_glob"),
    [
        ("", "{}.png", "*.jpg"),
        ("", "{}_mask.jpg", "!*_mask*"),
        ("", "gt-{}.png", "!gt-*"),
        ("images", "masks/{}.png", "!masks/*"),
    ],
)
def test_masks_are_refused_with_a_working_glob(
    tmp_path, photo_directory, mask_template, expected_glob
):
    write_images(tmp_path, {f"a/{photo_directory}": 4, f"b/{photo_directory}": 4}, "jpg")
    expected = load_images(read_table(tmp_path))
    for label, index in np.ndindex(2, 4):
        mask = Image.new("L", (200, 200))
        mask.paste(255 * label, (20, 30, 90, 60 + 20 * index))
        save_png(tmp_path / "ab"[label] / mask_template.format(index), mask)
    with pytest.raises(DataError, match="8 files look like segmentation masks") as error:
        load_images(read_table(tmp_path))
    assert parse_option(error.value, "--include") == expected_glob
    loaded = load_images(read_table(tmp_path, include=expected_glob))
    assert_array_equal(loaded.images, expected.images)
    assert len(load_images(read_table(tmp_path, include="*")).images) == 16
