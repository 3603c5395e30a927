"""Decode one image file to upright pixels at their full bit depth.

Pillow decodes most formats. tifffile (TIFF), pillow-heif (HEIC) and imagecodecs (what Pillow
would truncate to 8 bits) are imported only when a file needs them.
"""

import importlib
import io
import math
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from fvrepro._typing import ImageSize
from fvrepro.images import tiff
from fvrepro.images.colour import unpremultiply_alpha
from fvrepro.images.intensity import Scale
from fvrepro.runtime.memory import require_memory

MAX_PIXELS = 300_000_000

# Pillow registers these formats, but they are documents or data, or need an external program.
_NON_IMAGE_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF", "PALM", "IPTC"}
_FORMATS_WITHOUT_SIGNATURE = ["TGA", "IM", "PCD", "SPIDER"]
_UNSUPPORTED_FORMATS = {
    "FITS": ".fit .fits .fts",
    "DICOM": ".dcm .dicom",
    "NIfTI": ".nii",
    "OpenEXR": ".exr",
    "JPEG XL": ".jxl",
    "Camera raw": ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2",
}
REFUSED_SUFFIXES = {
    suffix: name for name, suffixes in _UNSUPPORTED_FORMATS.items() for suffix in suffixes.split()
}
_HEIF_SUFFIXES = ".heic", ".heics", ".heif", ".heifs", ".hif"
_HEIF_SIGNATURE = re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.DOTALL)
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_AV1_CONFIGURATION_BOX = re.compile(rb"\0\0..av1C\x81.(?P<flags>.)", re.DOTALL)
_AV1_HIGH_BIT_DEPTH, _AV1_TWELVE_BIT = 0x40, 0x20
_JPEG_START_OF_SCAN, _JPEG_END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"

# An EXIF orientation is corrected by a transpose and then by flips, or by one Pillow operation.
_TRANSPOSED, _FLIPPED_VERTICALLY, _FLIPPED_HORIZONTALLY = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)
_PILLOW_OPERATION_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

_pixel_limit_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_pixel_limit_lock.acquire,
        after_in_parent=_pixel_limit_lock.release,
        after_in_child=_pixel_limit_lock.release,
    )


@dataclass(frozen=True)
class DecodedImage:
    """An upright image: 8-bit in Pillow, or an array (height, width, 1 to 4) of any dtype."""

    pixels: Image.Image | NDArray[Any]
    icc_profile: bytes | None = None  # for an array; a Pillow image has its own
    file_format: str = ""
    declared_scale: Scale | None = None  # black and white, if the format defines them
    draft_box: tuple[float, float, float, float] | None = None  # a JPEG draft without its padding
    size_before_draft: ImageSize | None = None


@cache
def get_image_suffixes() -> frozenset[str]:
    """Return the lower-case suffixes of image files, including `REFUSED_SUFFIXES`."""
    registered = Image.registered_extensions()
    readable = (suffix for suffix, name in registered.items() if name not in _NON_IMAGE_FORMATS)
    return frozenset([*readable, *_HEIF_SUFFIXES, *REFUSED_SUFFIXES])


def _import_codec(package: str, file_kind: str) -> Any:
    try:
        return importlib.import_module(package.replace("-", "_"))
    except ImportError as error:
        raise ValueError(
            f"{file_kind} files need the package {package}; run `pip install {package}`"
        ) from error


def _check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"it has {height * width / 1e6:,.0f} megapixels, and the limit is {MAX_PIXELS // 10**6}"
        )


def _require_decoding_memory(n_bytes: int, n_threads: int) -> None:
    """Require memory for four copies of `n_bytes` of pixels in each thread."""
    require_memory(4 * n_bytes * n_threads, "decoding it", "Save it at a lower resolution.")


@contextmanager
def _override_pillow_pixel_limit() -> Iterator[None]:
    """Raise Pillow's process-wide limit to `MAX_PIXELS` while one header is parsed.

    Pillow's plugins check the limit themselves, and there is no per-call setting.
    """
    with _pixel_limit_lock:
        previous_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = previous_limit and max(previous_limit, MAX_PIXELS)
        try:
            yield
        except Image.DecompressionBombError:
            raise ValueError(f"it exceeds the limit of {MAX_PIXELS // 10**6} megapixels") from None
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


def _open_with_pillow(file: IO[bytes]) -> Image.Image:
    """Parse the header. Unlike `Image.open`, skip non-image formats and allow `MAX_PIXELS`."""
    Image.init()
    file.seek(0)
    if not (prefix := file.read(16)):
        raise ValueError("it is empty")
    for name, (open_image, accepts) in list(Image.OPEN.items()):
        if name in _NON_IMAGE_FORMATS or name in _UNSUPPORTED_FORMATS or accepts is None:
            continue
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # not this format
            if accepts(prefix) is True:
                file.seek(0)
                with _override_pillow_pixel_limit():
                    return open_image(file, "")
    file.seek(0)
    with suppress(SyntaxError, Image.UnidentifiedImageError):
        if _HEIF_SIGNATURE.match(prefix):
            return _import_codec("pillow-heif", "HEIC").HeifImageFile(file)
        formats = [name for name in _FORMATS_WITHOUT_SIGNATURE if name in Image.OPEN]
        with _override_pillow_pixel_limit():
            return Image.open(file, formats=formats)
    raise ValueError("it is corrupt, or not an image")


def _read_content(file: IO[bytes]) -> bytes:
    """Return the whole file, and keep its position: Pillow's DDS decoder continues from there."""
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content


def _get_orientation(image: Image.Image) -> int:
    with suppress(Exception):  # malformed EXIF data must not make the image unreadable
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _apply_orientation(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return an upright view of `values`, with shape (height, width, n_channels)."""
    values = values[..., None] if values.ndim == 2 else values
    values = values.swapaxes(0, 1) if orientation in _TRANSPOSED else values
    values = values[::-1] if orientation in _FLIPPED_VERTICALLY else values
    return values[:, ::-1] if orientation in _FLIPPED_HORIZONTALLY else values


def decode_pillow_image(image: Image.Image) -> DecodedImage:
    """Load `image`, and return its upright pixels without modifying it."""
    image.load()  # before reading the orientation, which Pillow applies to a TIFF while loading
    orientation, file_format = _get_orientation(image), image.format or ""
    if image.mode == "F" or image.mode.startswith("I"):
        values = _apply_orientation(np.asarray(image), orientation)
        return DecodedImage(values, image.info.get("icc_profile"), file_format)
    if orientation in _PILLOW_OPERATION_BY_ORIENTATION:
        image = image.transpose(_PILLOW_OPERATION_BY_ORIENTATION[orientation])
    return DecodedImage(image, file_format=file_format)


def _decode_jpeg(content: bytes, target_size: ImageSize | None, n_threads: int) -> DecodedImage:
    """Decode a draft at down to 1/8 scale, with sides of at least three times `target_size`."""
    # Given an end marker, libjpeg fills the missing part of a truncated file with grey.
    image = _open_with_pillow(io.BytesIO(content + _JPEG_END_OF_IMAGE))
    width, height = image.size
    draft = target_size and image.draft(None, (3 * max(target_size), 3 * max(target_size)))
    draft_scale = draft[1][2] / width if draft else 1
    n_buffered = width * height if image.info.get("progressive") else image.width * image.height
    _require_decoding_memory(4 * n_buffered, n_threads)
    image.load()
    if content.rfind(_JPEG_START_OF_SCAN) > content.rfind(_JPEG_END_OF_IMAGE):
        last_quarter = np.asarray(image)[-max(1, image.height // 4) :]
        if np.ptp(last_quarter) == 0 and last_quarter.flat[0] in (127, 128):
            raise ValueError("it is truncated, and over a quarter of the image is missing")

    # A draft is padded to whole pixels at the right and the bottom of the stored image.
    orientation = _get_orientation(image)
    if orientation in _TRANSPOSED:
        width, height = height, width
    box_width, box_height = width * draft_scale, height * draft_scale
    left = math.ceil(box_width) - box_width if orientation in _FLIPPED_HORIZONTALLY else 0
    top = math.ceil(box_height) - box_height if orientation in _FLIPPED_VERTICALLY else 0
    return DecodedImage(
        decode_pillow_image(image).pixels,
        file_format="JPEG",
        draft_box=(left, top, left + box_width, top + box_height),
        size_before_draft=(height, width),
    )


def _decode_tiff(file: IO[bytes], n_threads: int) -> DecodedImage:
    file.seek(0)
    with _import_codec("tifffile", "TIFF").TiffFile(file) as tiff_file:
        series = tiff.select_series(tiff_file)
        page = series.keyframe
        _check_pixel_count(page.imagelength, page.imagewidth)
        _require_decoding_memory(3 * page.nbytes, n_threads)
        if tiff.is_grey_or_rgb(page) or len(series) > 1:
            orientation = page.tags.valueof("Orientation", 1)
            values = _apply_orientation(tiff.read_channels(series), orientation)
            return DecodedImage(values, page.iccprofile, "TIFF")
        if page.is_subifd:
            raise ValueError("a TIFF SubIFD must be greyscale or RGB; save it as a single page")
        image = _open_with_pillow(file)
        image.seek(page.index)
        return decode_pillow_image(image)


def _decode_deep_avif(image: Any, content: bytes, n_threads: int) -> NDArray[np.uint16] | None:
    """Return 10-bit or 12-bit samples shifted to 16 bits, or None for an 8-bit file."""
    box_flags = [ord(box["flags"]) for box in _AV1_CONFIGURATION_BOX.finditer(content)]
    if not any(flags & _AV1_HIGH_BIT_DEPTH for flags in box_flags):
        return None
    # Decode all frames: selecting one by `index` corrupts the heap in imagecodecs 2026.3.6.
    _require_decoding_memory(2 * image.n_frames * image.height * image.width, n_threads)
    values = _import_codec("imagecodecs", "10-bit and 12-bit AVIF").avif_decode(content)
    if values.dtype == np.uint8:  # the deep item is auxiliary, such as a gain map
        return None
    bit_depth = 12 if any(flags & _AV1_TWELVE_BIT for flags in box_flags) else 10
    return (values[0] if image.n_frames > 1 else values) << (16 - bit_depth)


def _decode_deep_samples(
    image: Any, file: IO[bytes], header: bytes, n_threads: int
) -> NDArray[Any] | None:
    """Return the samples of an `image` that Pillow may truncate to 8 bits, or else None."""
    is_16_bit_png = image.format == "PNG" and header[24] == 16
    if is_16_bit_png and (image.mode != "I;16" or image.has_transparency_data):
        return _import_codec("imagecodecs", "16-bit PNG").png_decode(_read_content(file))
    if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
        return _import_codec("imagecodecs", "colour JPEG 2000").jpeg2k_decode(_read_content(file))
    if image.format == "AVIF":
        return _decode_deep_avif(image, _read_content(file), n_threads)
    if image.format == "HEIF" and image.info["bit_depth"] > 8:
        codec = _import_codec("pillow-heif", "HEIC")
        heif = codec.open_heif(_read_content(file), convert_hdr_to_8bit=False)
        values = np.array(heif)  # shifted to 16 bits; a view may not keep the buffer alive
        return unpremultiply_alpha(values, 65535) if heif.premultiplied_alpha else values
    if image.format == "SGI" and header[3] == 2:  # bytes per sample
        raise ValueError("16-bit SGI is not supported; save it as TIFF or PNG")
    if image.format == "PPM" and image.mode == "RGB":
        decoder_arguments = image.tile[0].args  # (raw mode, maximum value), unless that is 255
        if isinstance(decoder_arguments, tuple) and decoder_arguments[-1] > 255:
            raise ValueError("colour PPM of over 8 bits is not supported; save it as TIFF or PNG")
    return None


def decode_file(
    source: Path | bytes, target_size: ImageSize | None = None, n_threads: int = 1
) -> DecodedImage:
    """Decode the first frame of a file. A JPEG may be downscaled, but not below `target_size`.

    Raises MemoryError unless `n_threads` such files could be decoded concurrently.
    """
    if isinstance(source, Path):
        if name := REFUSED_SUFFIXES.get(source.suffix.lower()):
            raise ValueError(f"{name} files are not supported; save it as TIFF or PNG")
        if source.exists() and not (source.is_file() or source.is_dir()):  # a pipe would block
            raise ValueError("it is not a regular file")
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file:
        header = file.read(26)
        if header.startswith(_TIFF_SIGNATURES):
            return _decode_tiff(file, n_threads)
        image = _open_with_pillow(file)
        _check_pixel_count(image.height, image.width)
        if image.format in ("JPEG", "MPO"):
            return _decode_jpeg(_read_content(file), target_size, n_threads)
        _require_decoding_memory(8 * image.height * image.width, n_threads)
        values = _decode_deep_samples(image, file, header, n_threads)
        if values is None:
            return decode_pillow_image(image)
        # Without this test, Pillow would decode a PNG again to search for EXIF data.
        orientation = _get_orientation(image) if "exif" in image.info else 1
        return DecodedImage(
            _apply_orientation(values, orientation),
            image.info.get("icc_profile"),
            image.format or "",
            declared_scale=(0.0, 65535.0) if image.format in ("AVIF", "HEIF") else None,
        )
