"""The layouts, pages and channels of TIFF files."""

import itertools

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fvrepro import DataError
from tests.images.helpers import PHOTO, PHOTO_10_BIT, RAMP, read_pixels

TIFF_LAYOUTS = {
    "LZW": (PHOTO_10_BIT, {"compression": "lzw", "predictor": True}),
    "tiled and deflated": (PHOTO_10_BIT, {"compression": "zlib", "tile": (32, 32)}),
    "planar": (PHOTO_10_BIT.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
    "ImageJ": (PHOTO_10_BIT.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}),
    "OME": (PHOTO.transpose(2, 0, 1), {"ome": True, "photometric": "minisblack"}),
    "BigTIFF": (PHOTO / 255, {"bigtiff": True, "photometric": "rgb"}),
    "opaque": (np.dstack([PHOTO_10_BIT, np.full_like(PHOTO_10_BIT[..., 0], 65535)]), {}),
    "rotated": (np.rot90(PHOTO_10_BIT), {"extratags": [(274, "H", 1, 6, True)]}),
}


@pytest.mark.parametrize("name", TIFF_LAYOUTS)
def test_tiff_layouts_give_the_same_pixels(tmp_path, name):
    values, options = TIFF_LAYOUTS[name]
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_array_equal(read_pixels(tmp_path / "a.tif", (120, 128)), PHOTO)


def test_jpeg_compressed_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, compression="jpeg", compressionargs={"level": 98})
    assert np.abs(read_pixels(tmp_path / "a.tif", (120, 128)) - PHOTO).mean() < 5


@pytest.mark.parametrize("values", [RAMP.astype("u1"), (RAMP * 257).astype("u2"), RAMP > 99])
def test_miniswhite_tiff_is_inverted(tmp_path, values):
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="miniswhite")
    expected = 255 * (RAMP > 99) if values.dtype == bool else RAMP
    assert_array_equal(read_pixels(tmp_path / "a.tif", RAMP.shape)[..., 0], 255 - expected)


def test_two_channels_are_red_and_green(tmp_path):
    planes = PHOTO.transpose(2, 0, 1)[:2]
    tifffile.imwrite(tmp_path / "a.tif", planes, imagej=True, metadata={"axes": "CYX"})
    assert_array_equal(read_pixels(tmp_path / "a.tif", (120, 128)), PHOTO * [1, 1, 0])


def test_premultiplied_alpha_is_not_applied_twice(tmp_path):
    half_red = np.full((8, 8, 4), (128, 0, 0, 128), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", half_red, extrasamples=["assocalpha"])
    assert_allclose(read_pixels(tmp_path / "a.tif", (8, 8))[0, 0], (255, 127, 127), atol=1)


@pytest.mark.parametrize(("axes", "planes"), [("CYX", (4,)), ("ZYX", (3,)), ("ZCYX", (5, 2))])
def test_stack_is_rejected(tmp_path, axes, planes):
    stack = np.zeros((*planes, 16, 16), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": axes})
    with pytest.raises(DataError, match=f"a.tif .* stack of {np.prod(planes)} "):
        read_pixels(tmp_path / "a.tif", None)


def write_pages(path, pages, **common_options):
    with tifffile.TiffWriter(path) as writer:
        for values, options in pages:
            writer.write(values, **options, **common_options)


THUMBNAIL = 255 - PHOTO[::4, ::4]
MASK = np.ones((120, 128), bool), {"subfiletype": 4, "photometric": "mask"}
AUXILIARY_PAGES = {
    "thumbnail first": [(THUMBNAIL, {"subfiletype": 1}), (PHOTO, {})],
    "unflagged thumbnail first": [(THUMBNAIL, {}), (PHOTO, {})],
    "full-size preview first": [(255 - PHOTO, {"subfiletype": 1}), (PHOTO_10_BIT, {})],
    "image in a SubIFD": [(THUMBNAIL, {"subfiletype": 1, "subifds": 1}), (PHOTO, {})],
    "thumbnail last": [(PHOTO, {}), (THUMBNAIL, {})],
    "pyramid": [(PHOTO, {}), (PHOTO[::2, ::2], {"subfiletype": 1}), (THUMBNAIL, {})],
    "mask": [(PHOTO, {}), MASK],
}


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize("name", AUXILIARY_PAGES)
def test_thumbnails_and_masks_are_ignored(tmp_path, name, metadata):
    write_pages(tmp_path / "a.tif", AUXILIARY_PAGES[name], metadata=metadata)
    assert_array_equal(read_pixels(tmp_path / "a.tif"), PHOTO)


@pytest.mark.parametrize("mode", ["P", "CMYK", "1"])
def test_thumbnail_is_ignored_in_modes_that_pillow_converts(tmp_path, mode):
    image = Image.fromarray(PHOTO).convert(mode)
    image.resize((16, 15)).save(tmp_path / "a.tif", save_all=True, append_images=[image])
    assert_array_equal(read_pixels(tmp_path / "a.tif"), image.convert("RGB"))


@pytest.mark.parametrize(
    ("shapes", "first_options"),
    [
        *itertools.product(
            [[(16, 16)] * 2, [(16, 16)] * 5, [(16, 16, 3), (15, 14, 3)]], [{}, {"metadata": None}]
        ),
        ([(16, 16)] * 3, {"imagej": True}),
    ],
)
def test_pages_written_one_by_one_are_rejected_as_a_stack(tmp_path, shapes, first_options):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shapes[0], "u1"), **first_options)
    for shape in shapes[1:]:
        tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, "u1"), append="force")
    with pytest.raises(DataError, match=f"a.tif .* stack of {len(shapes)} "):
        read_pixels(tmp_path / "a.tif")
