"""Copies of an image are joined, and images that only look alike are never duplicates."""

import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from skimage import data

from fvrepro.images.duplicates import find_duplicates

PHOTO = data.astronaut()
CROPS = np.array([PHOTO[y : y + 96, x : x + 96] for y in (20, 150, 280) for x in (90, 180, 270)])


def partition_images(images):
    return find_duplicates(np.asarray(images).clip(0, 255).astype("u1"), np.zeros(len(images)))


def reencode_image(image, side, quality):
    file = io.BytesIO()
    Image.fromarray(image).resize((side, side)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file).resize((96, 96), Image.Resampling.LANCZOS))


@pytest.mark.parametrize(("side", "quality"), [(96, 95), (96, 70), (250, 60), (72, 95)])
def test_a_reencoded_image_is_a_near_duplicate(side, quality):
    copies = [reencode_image(image, side, quality) for image in CROPS]
    identical, _, near = partition_images([*CROPS, *copies, *CROPS])
    assert_array_equal(identical, np.arange(27) % 18)
    assert_array_equal(near, np.arange(27) % 9)


def test_any_number_of_reencodings_are_duplicates_unless_their_labels_differ():
    copies = np.array([reencode_image(CROPS[1], 96 + 3 * index, 90) for index in range(40)])
    assert not partition_images(copies).reencoded.any()
    assert_array_equal(find_duplicates(copies[:2], ["a", "b"]).reencoded, [0, 1])


def test_flips_and_quarter_turns_are_near_duplicates_only():
    views = [np.rot90(x, turns, (1, 2)) for x in (CROPS, CROPS[:, :, ::-1]) for turns in range(4)]
    _, reencoded, near = partition_images(np.concatenate(views))
    assert_array_equal(reencoded, range(72))
    assert_array_equal(near, np.arange(72) % 9)


def test_overlapping_crops_and_other_colours_are_not_copies():
    shifted = [PHOTO[150:246, x : x + 96] for x in range(182, 200, 2)]
    images = [*CROPS, *shifted, *CROPS[:3, ..., ::-1], *(CROPS[:3] * 0.9)]
    assert len(set(partition_images(images).near)) == len(images)


@pytest.mark.parametrize(
    "background", [np.full((96, 96, 3), 150), data.brick()[:96, :96, None] + [40] * 3]
)
@pytest.mark.parametrize("stain", [(-50, -50, -50), (50, -25, 0)])
def test_a_small_defect_keeps_images_apart(background, stain):
    images = np.array([background] * 8)
    for index in range(1, 8):
        images[index, 10 * index : 10 * index + 4, 30:34] += stain
    assert len(set(partition_images(images).near)) == 8


def test_similar_parts_and_other_exposures_are_related_but_not_duplicates():
    part = np.where(np.arange(96) % 32 < 4, 60, 170)[:, None, None] + np.zeros((96, 96, 3))
    parts = part + np.random.default_rng(0).normal(0, 2, (30, 96, 96, 1))
    for images in parts, [CROPS[1], CROPS[1] + 1.0]:
        _, reencoded, near = partition_images(images)
        assert not near.any() and len(set(reencoded)) == len(images)


@pytest.mark.parametrize("shape", [(1, 96, 96, 3), (2, 1, 1, 3), (3, 5, 200, 3)])
def test_any_shape(shape):
    images = np.random.default_rng(0).integers(0, 256, shape)
    assert_array_equal(partition_images(images).near, range(shape[0]))
