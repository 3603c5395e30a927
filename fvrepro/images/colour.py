"""Convert an image in any colour space to opaque sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_MODE_BY_ICC_COLOUR_SPACE = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}
_NEAR_WHITE = 224  # an image with no lower value has too little contrast on a white background


@lru_cache(maxsize=16)
def _build_srgb_transform(
    icc_profile: bytes, mode: str
) -> Callable[[Image.Image], Image.Image] | None:
    """Return the transform to sRGB, or None if `icc_profile` is corrupt or not for `mode`."""
    if _MODE_BY_ICC_COLOUR_SPACE.get(icc_profile[16:20]) != mode:
        return None
    # LittleCMS's optimised greyscale transform darkens shadows, so use an exact lookup table.
    flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=flags)
    except (OSError, ImageCms.PyCMSError):
        return None
    if mode != "L":
        return transform.apply
    grey_ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
    lookup_table = list(transform.apply(grey_ramp).tobytes()[1::3])
    return lambda image: image.point(lookup_table)


def _composite_on_background(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """Composite `image` on white or, if it is near white and gains contrast, on black."""
    on_white = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    if np.min(on_white.getextrema()) < _NEAR_WHITE:
        return on_white
    on_black = Image.composite(image, Image.new("RGB", image.size, "black"), alpha)
    return max(on_white, on_black, key=lambda composite: np.ptp(composite.getextrema()))


def unpremultiply_alpha(values: NDArray[Any], max_value: int) -> NDArray[Any]:
    """Divide the colour channels of (height, width, 2 or 4) by the opacity in the last channel."""
    opacity = np.maximum(values[..., -1:] / np.float32(max_value), 1e-6)
    colours = np.minimum(values[..., :-1] / opacity, max_value).astype(values.dtype)
    return np.dstack([colours, values[..., -1:]])


def convert_to_srgb(image: Image.Image) -> Image.Image:
    """Return an 8-bit `image` as RGB, with its ICC profile applied and its alpha composited."""
    icc_profile, alpha = image.info.get("icc_profile") or b"", None
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    image = image if image.mode == mode else image.convert(mode)
    if transform := _build_srgb_transform(icc_profile, mode):
        image = transform(image)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return _composite_on_background(image, alpha) if alpha else image
