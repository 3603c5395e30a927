"""Select the image in a `tifffile.TiffFile`, and read its channels at their full bit depth."""

import logging
import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro.images.colour import unpremultiply_alpha

# Values of the tags PhotometricInterpretation and ExtraSamples, from TIFF 6.0.
_MIN_IS_WHITE, _RGB = 0, 2
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2

# tifffile logs a warning for valid no-data values, such as the float32 minimum. We parse the tag.
logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())


def _make_stack_error(n_planes: int) -> ValueError:
    return ValueError(
        f"it is a stack of {n_planes} channels, slices or pages, but an image is one slice "
        "with up to three channels"
    )


def _count_pixels(page: Any) -> int:
    return int(page.keyframe.imagelength * page.keyframe.imagewidth)


def select_series(tiff: Any) -> Any:
    """Return the full-resolution series. Raises ValueError if there is more than one.

    Masks and thumbnails are ignored. A thumbnail is flagged as such, or has under half the pixels.
    """
    candidates = [series for series in tiff.series if not series.keyframe.is_mask]
    if not candidates:
        raise ValueError("it is corrupt or truncated")
    selected = max(
        candidates, key=lambda series: (not series.keyframe.is_reduced, _count_pixels(series))
    )

    def is_full_resolution(page: Any) -> bool:
        is_auxiliary = page.keyframe.is_reduced or page.keyframe.is_mask
        return not is_auxiliary and 2 * _count_pixels(page) >= _count_pixels(selected)

    # A series may include pages that are not top-level (SubIFDs), or omit appended ones.
    n_pages = max(
        sum(len(series) for series in candidates if is_full_resolution(series)),
        sum(map(is_full_resolution, tiff.pages)),
    )
    if n_pages > len(selected):
        raise _make_stack_error(n_pages)
    return selected


def is_grey_or_rgb(page: Any) -> bool:
    """Return False for bilevel, palette, CMYK, YCbCr and Lab pages, which need conversion."""
    return bool(page.photometric <= _RGB and page.bitspersample >= 8)


def _parse_nodata_tag(page: Any) -> float | None:
    with suppress(ValueError):
        return float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    return None


def read_channels(series: Any) -> NDArray[Any]:
    """Return shape (height, width, 1 to 4): grey or RGB, followed by alpha if there is any.

    Values that equal the GDAL_NODATA tag are masked.
    """
    page, axes = series.keyframe, series.axes
    plane_counts = {axis: n for axis, n in zip(axes, series.shape, strict=True) if axis not in "YX"}
    n_planes = math.prod(plane_counts.values())
    extra_samples = tuple(page.extrasamples)
    alpha_kinds = (), (_PREMULTIPLIED_ALPHA,), (_STRAIGHT_ALPHA,)
    has_alpha = page.samplesperpixel in (2, 4) and extra_samples in alpha_kinds
    # tifffile's axis codes: S for samples, C for channels, Q for unspecified.
    has_slices = any(n > 1 and axis not in "SCQ" for axis, n in plane_counts.items())
    if n_planes - has_alpha > 3 or has_slices:
        raise _make_stack_error(n_planes)

    values = np.moveaxis(series.asarray(maxworkers=1), [axes.index("Y"), axes.index("X")], [0, 1])
    values = values.reshape(*values.shape[:2], -1)
    if n_planes == 2 and not has_alpha:
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)])
    nodata = _parse_nodata_tag(page)
    with np.errstate(over="ignore"):  # the tag's value may exceed the range of the dtype
        mask = None if nodata is None else values == nodata

    max_value = 1 if values.dtype.kind == "f" else 2**page.bitspersample - 1
    if page.photometric == _MIN_IS_WHITE:
        values[..., 0] = ~values[..., 0] if values.dtype.kind == "i" else max_value - values[..., 0]
    if has_alpha and extra_samples == (_PREMULTIPLIED_ALPHA,):
        values = unpremultiply_alpha(values, max_value)
    return values if mask is None else np.ma.MaskedArray(values, mask)
