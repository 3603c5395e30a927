"""No-data values become black, and affect neither the scale nor the valid pixels."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from fvrepro import DataError
from fvrepro.images.preparation import Preparation

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 20, 20), dtype=np.uint8)
PIXELS = PIXELS.repeat(2, 1).repeat(2, 2)
PIXELS[:, -2:, :2], PIXELS[:, -2:, -2:] = 0, 255
ELEVATIONS = PIXELS * 2.0 + 1500  # a scale of 1500 to 2010 restores PIXELS
MASK = np.zeros(PIXELS.shape, bool)
MASK[0, :30], MASK[1, 5, 5], MASK[2, :9, :9] = True, True, True
FLOAT32_MIN = float(np.finfo(np.float32).min)


def write_rasters(directory, rasters, tag=None, **options):
    paths = [directory / f"{index}.tif" for index in range(len(rasters))]
    extratags = [(42113, "s", 0, tag, True)] if tag else []
    for path, raster in zip(paths, rasters, strict=True):
        tifffile.imwrite(path, raster, extratags=extratags, **options)
    return paths


@pytest.mark.parametrize(
    ("dtype", "nodata", "tag"),
    [
        ("f4", -9999, "-9999"),
        ("i2", -9999, "-9999.0"),
        ("u2", 0, "0"),
        ("u2", 65535, "65535"),
        ("f4", 0.1, "0.1"),
        ("f4", np.nan, "nan"),
        ("f4", -np.inf, "-inf"),
        ("f4", FLOAT32_MIN, "-3.4028234663852886e+38"),
        ("f4", FLOAT32_MIN, "-3.40282e+38"),
        ("f4", -9999, "-1.797e+308"),
        ("f4", -9999, "none"),
        *[("f4", value, None) for value in (np.nan, -9999, -999.9, -8888, -3.4e38, 9.97e36, 1e20)],
        *[("i2", value, None) for value in (-9999, -32768, 9999)],
        ("i4", -(2**31), None),
        ("f8", np.finfo(float).min, None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_nodata_is_black_and_excluded_from_the_scale(tmp_path, caplog, dtype, nodata, tag):
    paths = write_rasters(tmp_path, np.where(MASK, nodata, ELEVATIONS).astype(dtype), tag)
    preparation, images = Preparation.learn(paths)
    assert preparation.scale == (1500, 2010)
    assert_array_equal(images[..., 0], np.where(MASK, 0, PIXELS))
    assert_array_equal(preparation.apply(paths[:1]), images[:1])
    assert not caplog.records


def test_nodata_is_resized_as_black(tmp_path):
    bright = ELEVATIONS / 2 + 1000  # so that black is far below each image's minimum
    paths = write_rasters(tmp_path, np.where(MASK, FLOAT32_MIN, bright).astype("f4"))
    preparation = Preparation((17, 23), (1500, 2010))
    expected = preparation.apply(np.where(MASK, 1500, bright))
    assert_allclose(preparation.apply(paths), expected, atol=1)


def test_nodata_in_a_rotated_colour_raster_with_two_sentinels(tmp_path):
    raster = np.where(MASK, np.reshape([-9999, FLOAT32_MIN, 7, 7], (4, 1, 1)), ELEVATIONS)
    tags = [(42113, "s", 0, "7", True), (274, "H", 1, 6, True)]
    stored = np.rot90(np.dstack(raster[:3]))
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", extratags=tags)
    expected = np.dstack(np.where(MASK, 0, PIXELS)[:3])
    assert_array_equal(Preparation.learn(tmp_path / "a.tif")[1][0], expected)


@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_tile_without_any_data_is_black(tmp_path, nodata):
    paths = write_rasters(tmp_path, [np.full((40, 40), float(nodata)), *ELEVATIONS])
    assert_array_equal(Preparation.learn(paths)[1][..., 0], [0 * PIXELS[0], *PIXELS])


def test_arrays_may_have_sentinels_or_a_mask_but_not_nan():
    masked = np.ma.masked_invalid(np.where(MASK, np.nan, ELEVATIONS))
    for sources in masked, list(masked), masked.filled(-9999):
        assert_array_equal(Preparation.learn(sources)[1][..., 0], np.where(MASK, 0, PIXELS))
    with pytest.raises(DataError, match="NaN"):
        Preparation.learn(masked.data)


@pytest.mark.parametrize(("low", "step"), [(-32768, 257), (-9999, 40), (-999, 8), (9744, 1)])
def test_sentinel_value_without_a_gap_is_data(low, step):
    preparation, images = Preparation.learn(PIXELS.astype(int) * step + low)
    assert preparation.scale == (low, low + 255 * step)
    assert_array_equal(images[..., 0], PIXELS)


def test_two_level_image_is_data():
    assert Preparation.learn(np.where(MASK, -1000, 0))[0].scale == (-1000, 0)
