"""Image files decode to the pixels that a viewer displays, or raise a specific error."""

import io
import itertools
import os
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageCms
from skimage import data

from fvrepro import DataError
from fvrepro.images import decoding
from fvrepro.images.preparation import Preparation
from fvrepro.images.reading import read_images
from fvrepro.runtime import memory
from tests.images.helpers import (
    PHOTO,
    PHOTO_10_BIT,
    RAMP,
    RED,
    make_exif,
    read_pixels,
    save_and_read,
)

pillow_heif.register_heif_opener()  # to write test files; fvrepro does not depend on it


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ((RAMP * 257).astype("<u2"), "a.png"),
        ((RAMP * 257).astype(">u2"), "a.tif"),
        ((RAMP * 257).astype("<u2"), "a.pgm"),
        ((RAMP * 257).astype("<i4"), "a.tif"),
        ((RAMP * 9 - 1200).astype("<i4"), "a.tif"),
        ((RAMP / 255).astype("<f4"), "a.tif"),
        ((RAMP / 9000).astype("<f4"), "a.tif"),
        ((RAMP + 30000).astype("<u2"), "a.png"),
        (RAMP.astype("<f4"), "a.tif"),
        (RAMP.astype("u1"), "a.png"),
    ],
)
def test_grey_ramp_is_preserved_at_any_depth(tmp_path, values, name):
    assert_allclose(
        save_and_read(tmp_path, Image.fromarray(values), name), np.dstack([RAMP] * 3), atol=1
    )


@pytest.mark.parametrize("name", ["a.png", "a.jp2"])
def test_deep_colour_keeps_its_low_byte(tmp_path, name):
    imagecodecs.imwrite(tmp_path / name, PHOTO_10_BIT)
    assert_array_equal(read_pixels(tmp_path / name, (120, 128)), PHOTO)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("CMYK", "a.jpg"), ("P", "a.gif"), ("P", "a.png"), ("RGBA", "a.png"), ("YCbCr", "a.jpg")]
    + [(mode, "a.tif") for mode in ("CMYK", "LAB", "P", "RGBA")]
    + [("RGB", f"a.{x}") for x in "JPG jfif bmp webp ppm tga avif heic jp2 pcx".split()],  # noqa: SIM905
)
def test_colour_modes_convert_to_rgb(tmp_path, mode, name):
    assert_allclose(save_and_read(tmp_path, RED.convert(mode), name), RED, atol=12)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_one_bit_is_black_and_white(tmp_path, name):
    options = {"compression": "group4"} if name == "a.tif" else {}
    image = save_and_read(tmp_path, Image.fromarray(RAMP > 99), name, **options)
    assert_array_equal(image[..., 1], 255 * (RAMP > 99))


@pytest.mark.parametrize(
    ("mode", "colour"), [("RGBA", (0, 0, 0, 0)), ("LA", (0, 0)), ("P", 0), ("RGB", 0), ("I;16", 0)]
)
def test_transparency_is_white(tmp_path, mode, colour):
    options = {} if "A" in mode else {"transparency": (0, 0, 0) if mode == "RGB" else 0}
    assert (
        save_and_read(tmp_path, Image.new(mode, (8, 8), colour), "a.png", **options) == 255
    ).all()


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0), (245, 0), (200, 255)])
def test_shape_on_transparent_background_keeps_contrast(tmp_path, foreground, background):
    grey_alpha = np.dstack([np.full_like(RAMP, foreground), 255 * (RAMP > 99)]).astype("u1")
    image = save_and_read(tmp_path, Image.fromarray(grey_alpha), "a.png")
    assert_array_equal(image[..., 0], np.where(RAMP > 99, foreground, background))


def test_icc_profile_is_applied_unless_corrupt(tmp_path):
    standard = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = standard.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    assert_allclose(
        save_and_read(tmp_path, RED, "a.png", icc_profile=swapped)[0, 0], (0, 0, 255), atol=2
    )
    assert_array_equal(save_and_read(tmp_path, RED, "a.png", icc_profile=swapped[:150]), RED)


@pytest.mark.parametrize("values", [RAMP.astype("u1"), (RAMP * 257).astype("u2")])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_linear_grey_profile_gives_the_srgb_curve(tmp_path, values, name):
    white = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(">I4xI", 168, 0x02100000) + b"mntrGRAYXYZ " + bytes(12) + b"acsp"
    header = (header.ljust(68, b"\0") + white).ljust(128, b"\0")
    profile = header + struct.pack(">I4sII", 1, b"kTRC", 144, 12) + b"curv".ljust(24, b"\0")
    linear = RAMP / 255
    curve = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    image = save_and_read(tmp_path, Image.fromarray(values), name, icc_profile=profile)
    assert_allclose(image[..., 0], 255 * curve, atol=2)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "deep.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, name, orientation):
    upright = np.zeros((32, 48), np.uint8)
    upright[:16, :16] = 255
    flipped, mirrored = upright[::-1], upright[:, ::-1]
    rotated = upright[::-1, ::-1]
    stored = [upright, mirrored, rotated, flipped, upright.T, mirrored.T, rotated.T, flipped.T]
    values = stored[orientation - 1] * (np.uint16(257) if name == "deep.png" else np.uint8(1))
    image = save_and_read(
        tmp_path, Image.fromarray(values), name, (32, 48), exif=make_exif(orientation)
    )
    assert np.abs(image[..., 0] - upright).mean() < 3


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_malformed_exif_tag_keeps_image_and_orientation(tmp_path):
    tags = struct.pack(">HHIHH", 0x0112, 3, 1, 3, 0) + struct.pack(">HHI4s", 0x011A, 2, 3, b"no")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + tags + bytes(4)
    stored = Image.fromarray(PHOTO[::-1, ::-1])
    assert (
        np.abs(save_and_read(tmp_path, stored, "a.jpg", exif=exif, quality=98) - PHOTO).mean() < 5
    )


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_large_jpeg_is_drafted_and_agrees_with_a_full_decode(tmp_path, orientation):
    large = Image.fromarray(data.astronaut()).resize((2601, 2409))
    image = save_and_read(tmp_path, large, "a.jpg", (96, 96), exif=make_exif(orientation))
    assert max(decoding.decode_file(tmp_path / "a.jpg", (96, 96)).pixels.size) == 326
    full = np.rot90(Image.open(tmp_path / "a.jpg"), {1: 0, 3: 2, 6: 3, 8: 1}[orientation])
    exact = Image.fromarray(full).resize((96, 96), Image.Resampling.LANCZOS)
    assert np.abs(image - exact).mean() < 0.8


def test_truncated_jpeg_is_read_unless_a_quarter_is_missing(tmp_path):
    expected = save_and_read(tmp_path, Image.fromarray(PHOTO), "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(content[:-40])
    assert_array_equal(read_pixels(tmp_path / "a.jpg", (120, 128))[:100], expected[:100])
    (tmp_path / "a.jpg").write_bytes(content[: len(content) // 2])
    with pytest.raises(DataError, match="truncated"):
        read_pixels(tmp_path / "a.jpg", None)


def test_pixel_limit_overrides_pillow_and_needs_only_the_header(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    for name in "a.jpg", "a.tif", "a.webp", "a.pcx", "a.tga", "a.png":
        assert_allclose(save_and_read(tmp_path, RED, name), RED, atol=2)
    assert Image.MAX_IMAGE_PIXELS == 100
    content = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20000, 20000) + content[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    (tmp_path / "a.png").write_bytes(content[:12] + header + checksum + content[33:])
    with pytest.raises(DataError, match="400 megapixels, and the limit is 300"):
        read_pixels(tmp_path / "a.png", None)


def test_large_files_are_decoded_serially_if_memory_is_low(tmp_path, monkeypatch):
    Image.new("1", (2200, 2200), 1).save(tmp_path / "a.png")
    paths, preparation = [tmp_path / "a.png"] * 2, Preparation((8, 8), None)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 2e8)
    assert (preparation.apply(paths, n_jobs=2) == 255).all()
    monkeypatch.setattr(memory, "get_available_memory", lambda: 1e8)
    with pytest.raises(DataError, match="a.png .* GB of memory"):
        preparation.apply(paths, n_jobs=2)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.png", b"", "empty"),
        ("a.jpg", b"<html>Not found</html>", "not an image"),
        ("a.jpg", b"\xff", "not an image"),
        ("a.fits", b"SIMPLE  =", "FITS"),
        ("a.dcm", bytes(128) + b"DICM", "DICOM"),
        ("a.ppm", b"P6 1 1 1023 " + bytes(6), "PPM"),
        ("a.sgi", b"\x01\xda\0\x02\0\x02\0\x01\0\x01\0\x01".ljust(514, b"\0"), "16-bit SGI"),
        ("a.heic", b"\0\0\0\x10ftypheic" + bytes(8), "not an image"),
        ("a.tif", b"II*\0\x08\0\0\0", "a.tif cannot be read"),
    ],
)
def test_invalid_file_raises_with_the_cause(tmp_path, name, content, reason):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=reason):
        read_pixels(tmp_path / name, None)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    with pytest.raises(DataError, match="not a regular file"):
        read_pixels(tmp_path / "a.png", None)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.heic", "deep.png"])
def test_a_file_and_its_pillow_image_give_the_same_pixels(tmp_path, name):
    path = tmp_path / name
    if name == "deep.png":
        imagecodecs.imwrite(path, PHOTO_10_BIT)
    else:
        save_and_read(tmp_path, Image.fromarray(PHOTO).resize((301, 203)), name, exif=make_exif(6))
    preparation, expected = Preparation.learn([path], (24, 24))
    with Image.open(path) as closed, Image.open(path) as loaded:
        loaded.load()
    with Image.open(path) as lazy:
        images = preparation.apply([str(path), closed, loaded, lazy])
        assert lazy.size == loaded.size
    assert_array_equal(images, expected.repeat(4, axis=0))
    upload = Image.open(io.BytesIO(path.read_bytes()))
    assert_array_equal(preparation.apply(upload), expected)


def test_modified_pillow_image_is_not_read_from_its_file(tmp_path):
    RED.save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        image.paste("blue", (0, 0, 32, 32))
    assert Preparation.learn([image])[1][0, 0, 0].tolist() == [0, 0, 255]


Image.init()
# Pillow writes these formats, but cannot read them back or needs an external program to.
WRITE_ONLY_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "PALM", "PDF", "WMF"}
MODES = ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"]


@pytest.mark.filterwarnings("ignore:.*format is deprecated")
@pytest.mark.parametrize("file_format", sorted(Image.SAVE.keys() - WRITE_ONLY_FORMATS))
def test_every_writable_format_matches_pillow(tmp_path, file_format):
    path, n_compared = tmp_path / "image", 0
    source = Image.fromarray(PHOTO[40:72, 40:72])
    # Pillow converts every mode to one for these two formats.
    modes = {"ICNS": ["RGB"], "SPIDER": ["L"]}.get(file_format, MODES)
    variants = [{}, {"pixel_format": "DXT5"}] if file_format == "DDS" else [{}]
    for mode, options in itertools.product(modes, variants):
        try:
            source.convert(mode).save(path, file_format, **options)
            with Image.open(path) as image:
                expected, expected_format = np.asarray(image.convert("RGB")), image.format
        except (OSError, ValueError, KeyError):  # the format does not support this mode
            continue
        (result,) = read_images([path], None, 1)
        assert_array_equal(result.to_rgb(None), expected, err_msg=mode)
        assert result.file_format == expected_format
        n_compared += 1
    assert n_compared


LOSSLESS_HEIC = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}


def write_deep_image(path, values, bit_depth):
    """Write `values`, which have `bit_depth` bits, losslessly as AVIF or HEIC."""
    if path.suffix == ".avif":
        path.write_bytes(imagecodecs.avif_encode(values, 100, bitspersample=bit_depth, speed=10))
        return
    mode = "I;16" if values.ndim == 2 else {3: "RGB;16", 4: "RGBA;16"}[values.shape[2]]
    content = (values << (16 - bit_depth)).tobytes()
    pillow_heif.encode(mode, values.shape[1::-1], content, path, **LOSSLESS_HEIC)


@pytest.mark.parametrize(("name", "bit_depth"), [("a.heic", 10), ("a.avif", 10), ("a.avif", 12)])
@pytest.mark.parametrize("expected", [PHOTO, PHOTO[..., 1]], ids=["colour", "grey"])
def test_deep_heic_and_avif_keep_their_low_bits(tmp_path, name, bit_depth, expected):
    # These 256 levels are 64 or fewer at 8 bits.
    write_deep_image(tmp_path / name, expected.astype("u2") + 300, bit_depth)
    preparation = Preparation((120, 128), np.multiply([300, 555], 2 ** (16 - bit_depth)).tolist())
    pixels = preparation.apply(tmp_path / name)[0]
    assert_array_equal(pixels, np.broadcast_to(np.atleast_3d(expected), pixels.shape))


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_dark_deep_photograph_keeps_its_brightness_among_8_bit_images(tmp_path, name):
    write_deep_image(tmp_path / name, PHOTO_10_BIT // 16, 10)
    assert_allclose(Preparation((120, 128), None).apply(tmp_path / name)[0], PHOTO / 16, atol=1)
    assert_allclose(Preparation.learn([tmp_path / name, PHOTO])[1][0], PHOTO / 16, atol=1)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_deep_alpha_is_relative_to_the_bit_depth(tmp_path, name):
    write_deep_image(tmp_path / name, np.full((32, 32, 4), (0, 0, 0, 512), "u2"), 10)
    assert_allclose(Preparation((32, 32), None).apply(tmp_path / name), 127, atol=1)


def test_deep_heic_is_rotated_once_and_unpremultiplied(tmp_path):
    stored = np.full((32, 48, 4), (0, 0, 0, 32768), "u2")
    stored[:16, :, 0] = 32768
    heif = pillow_heif.from_bytes("RGBa;16", (48, 32), stored.tobytes())
    heif.save(tmp_path / "a.heic", exif=make_exif(6).tobytes(), **LOSSLESS_HEIC)
    pixels = Preparation(None, None).apply(tmp_path / "a.heic")[0]
    assert_allclose(pixels[:, 16:], np.full((48, 16, 3), (255, 127, 127)), atol=1)
    assert_allclose(pixels[:, :16], 127, atol=1)


@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_generic_brand_mif1_finds_its_decoder(tmp_path, monkeypatch, name):
    RED.save(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[:8] + b"mif1" + content[12:])
    monkeypatch.delitem(Image.OPEN, "HEIF")
    assert_allclose(read_pixels(tmp_path / name), RED, atol=12)


def test_deep_avif_animation_gives_its_first_frame(tmp_path):
    write_deep_image(tmp_path / "a.avif", np.stack([PHOTO_10_BIT, PHOTO_10_BIT // 2]), 10)
    assert_allclose(read_pixels(tmp_path / "a.avif"), PHOTO, atol=1)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.heic", "a.avif", "a.webp"])
def test_source_size_is_upright_and_format_comes_from_the_content(tmp_path, name):
    Image.new("RGB", (401, 203)).save(tmp_path / name, exif=make_exif(6).tobytes())
    path = (tmp_path / name).rename(tmp_path / "misnamed.bmp")
    from_file, from_array = read_images([path, PHOTO_10_BIT], (8, 8), 1)
    expected_format = Image.registered_extensions()[name[1:]]
    assert (from_file.source_size, from_file.file_format) == ((401, 203), expected_format)
    assert (from_array.source_size, from_array.file_format) == ((120, 128), "")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("height", [8000, 12240])
def test_200_megapixel_jpeg_is_read_without_warning(tmp_path, height):
    # A flat grey image with an optimised Huffman table is two zero bits for each 8 x 8 block.
    Image.new("L", (8, 8), 128).save(tmp_path / "a.jpg", optimize=True)
    content = bytearray((tmp_path / "a.jpg").read_bytes())
    size_offset, scan_offset = content.index(b"\xff\xc0") + 5, content.index(b"\xff\xda") + 10
    content[size_offset : size_offset + 4] = struct.pack(">HH", height, 16320)
    content[scan_offset:-2] = bytes(height * 16320 // 256)
    (tmp_path / "a.jpg").write_bytes(content)
    (result,) = read_images([tmp_path / "a.jpg"], (96, 96), 1)
    assert result.source_size == (height, 16320) and (result.values == 128).all()


READ_IN_SUBPROCESS = """
import sys
from fvrepro.images.decoding import get_image_suffixes
from fvrepro.images.preparation import Preparation

codecs = {"imagecodecs", "pillow_heif", "tifffile"}
assert ".heic" in get_image_suffixes()
Preparation.learn(sys.argv[1:-2])
assert not codecs & sys.modules.keys()
sys.modules["imagecodecs"] = None
heic, lzw_tiff = Preparation((8, 8), None).apply_each(sys.argv[-2:])
print(heic[0, 0].round(-1), lzw_tiff)
"""


def test_codec_packages_are_imported_only_for_files_that_need_them(tmp_path):
    images = {"a.jpg": RED, "a.png": RED, "b.png": RED.convert("L").convert("I;16"), "a.avif": RED}
    images["a.heic"] = Image.new("RGB", (32, 32), (200, 100, 50))
    for name, image in images.items():
        image.save(tmp_path / name)
    tifffile.imwrite(tmp_path / "a.tif", PHOTO, compression="lzw")
    paths = [tmp_path / name for name in (*images, "a.tif")]
    output = subprocess.check_output([sys.executable, "-c", READ_IN_SUBPROCESS, *paths], text=True)
    assert output.startswith("[200 100  50]") and "imagecodecs" in output.split("a.tif")[1]


@pytest.mark.parametrize(
    ("name", "package"),
    [("a.tif", "tifffile"), ("a.heic", "pillow-heif")]
    + [(name, "imagecodecs") for name in ("a.png", "a.jp2", "a.avif")],
)
def test_missing_codec_package_is_named(tmp_path, monkeypatch, name, package):
    if name in ("a.heic", "a.avif"):
        write_deep_image(tmp_path / name, PHOTO_10_BIT[:32, :32], 10)
    else:
        (tifffile if name == "a.tif" else imagecodecs).imwrite(tmp_path / name, PHOTO_10_BIT)
    monkeypatch.setitem(sys.modules, package.replace("-", "_"), None)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    with pytest.raises(DataError, match=f"{name} cannot be read: .*`pip install {package}`"):
        read_pixels(tmp_path / name)
