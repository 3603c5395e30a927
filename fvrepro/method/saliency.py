"""Visual saliency maps, and the mean saliency of each patch (Section 2.1, Figure 1).

Images have shape (n, height, width, 3), and their maps (n, height, width).
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, stats

from fvrepro._typing import Float32Array, ImageArray
from fvrepro.images.interpolation import resample_maps
from fvrepro.images.preparation import convert_images

_SRGB = np.arange(256) / 255
_SRGB_TO_LINEAR = np.where(_SRGB > 0.04045, ((_SRGB + 0.055) / 1.055) ** 2.4, _SRGB / 12.92)
_SRGB_TO_LINEAR = _SRGB_TO_LINEAR.astype(np.float32)
_RGB_TO_XYZ = np.array(
    [
        [0.4124564, 0.3575761, 0.1804375],
        [0.2126729, 0.7151522, 0.0721750],
        [0.0193339, 0.1191920, 0.9503041],
    ]
)
_D50_WHITE = np.array([[0.9642120], [1.0], [0.8251883]])
_RGB_TO_RELATIVE_XYZ = (_RGB_TO_XYZ / _D50_WHITE).astype(np.float32)
_COMPRESSED_XYZ_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]], np.float32)
_RGB_TO_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# SDSP's constants for a 256 x 256 image.
_OMEGA_0, _SIGMA_F, _SIGMA_D, _SIGMA_C = 0.002, 6.2, 114, 0.25
_MIN_RANGE = 1e-2  # min-max normalisation does not amplify the noise of a constant map
_MAX_SCORE = 65535  # patch scores are uint16


def _normalize_min_max(maps: Float32Array) -> Float32Array:
    minimum = maps.min(axis=(-2, -1), keepdims=True)
    value_range = np.maximum(maps.max(axis=(-2, -1), keepdims=True) - minimum, _MIN_RANGE)
    return (maps - minimum) * (1 / value_range)


def _convert_to_lab(images: ImageArray) -> Float32Array:
    """Return CIELAB planes (n, 3, height, width), without the constant term of L."""
    n_images, height, width, _ = images.shape
    linear_rgb = _SRGB_TO_LINEAR.take(images.reshape(n_images, -1, 3)).transpose(0, 2, 1)
    xyz = _RGB_TO_RELATIVE_XYZ @ linear_rgb
    compressed = np.where(xyz > 0.008856, np.cbrt(xyz), xyz * (903.3 / 116) + 16 / 116)
    lab: Float32Array = (_COMPRESSED_XYZ_TO_LAB @ compressed).reshape(n_images, 3, height, width)
    return lab


@lru_cache(maxsize=8)
def _make_sdsp_priors(height: int, width: int) -> tuple[Float32Array, Float32Array]:
    """Return the log-Gabor filter (height, width // 2 + 1) and the centre prior (height, width)."""
    radius = np.hypot(fft.fftfreq(height)[:, None] * height, fft.rfftfreq(width) * width) / 256
    log_gabor = np.exp(-(np.log(np.maximum(radius, 1e-9) / _OMEGA_0) ** 2) / (2 * _SIGMA_F**2))
    log_gabor[(radius == 0) | (radius > 0.5)] = 0
    y, x = ((np.arange(side) + 0.5) * 256 / side - 127.5 for side in (height, width))
    center_prior = np.exp(-(y[:, None] ** 2 + x**2) / _SIGMA_D**2)
    return log_gabor.astype(np.float32), center_prior.astype(np.float32)


def compute_sdsp(images: ImageArray) -> Float32Array:
    """Return SDSP saliency (Zhang, Gu and Li, 2013), of shape (n, height, width), from 0 to 1.

    It is the product of three priors: band-pass energy, closeness to the centre, and warm
    colour. The colour prior is left out for a grey image. The map is computed at the image's
    own size, with the constants scaled from 256 x 256.
    """
    images = convert_images(images)
    size = images.shape[1:3]
    log_gabor, center_prior = _make_sdsp_priors(*size)
    lab = _convert_to_lab(images)
    filtered = fft.irfft2(fft.rfft2(lab) * log_gabor, size, overwrite_x=True)
    frequency_prior = np.sqrt(np.einsum("nchw,nchw->nhw", filtered, filtered))
    chroma = _normalize_min_max(lab[:, 1:])
    color_prior = 1 - np.exp(np.einsum("nchw,nchw->nhw", chroma, chroma) * (-1 / _SIGMA_C**2))
    red, green, blue = np.moveaxis(images, 3, 0)
    color_prior[(red == green).all((1, 2)) & (green == blue).all((1, 2))] = 1
    return _normalize_min_max(frequency_prior * center_prior * color_prior)


def compute_spectral_residual(images: ImageArray) -> Float32Array:
    """Return spectral-residual saliency (Hou and Zhang, 2007), with OpenCV's constants.

    The result has shape (n, height, width) and runs from 0 to 1.
    """
    images = convert_images(images)
    spectrum = fft.fft2(resample_maps(np.rint(images @ _RGB_TO_LUMA), (64, 64), radius=0).round())
    amplitude = np.log1p(np.abs(spectrum))
    residual = amplitude - ndimage.uniform_filter(amplitude, 3, mode="mirror", axes=(1, 2))
    maps = np.abs(fft.ifft2(np.exp(residual + 1j * np.angle(spectrum))))
    maps = ndimage.gaussian_filter(maps, 8, radius=2, mode="mirror", axes=(1, 2)) ** 2
    maps /= maps.max(axis=(1, 2), keepdims=True)
    return resample_maps(maps, images.shape[1:3], radius=0)


Saliency = str | Callable[[ImageArray], Any]
METHODS = {"sdsp": compute_sdsp, "spectral": compute_spectral_residual}


def _sum_over_patches(maps: NDArray[Any], patch_size: int) -> NDArray[Any]:
    n_rows, n_columns = (side - patch_size + 1 for side in maps.shape[1:])
    column_sums = maps[:, :n_rows].copy()
    for offset in range(1, patch_size):
        column_sums += maps[:, offset : offset + n_rows]
    sums = column_sums[:, :, :n_columns].copy()
    for offset in range(1, patch_size):
        sums += column_sums[:, :, offset : offset + n_columns]
    return sums


def score_patches(images: ImageArray, saliency: Saliency, patch_size: int) -> NDArray[np.uint16]:
    """Return a score that increases with the mean saliency of the patch at each top-left corner.

    The result has shape (n, height - patch_size + 1, width - patch_size + 1).
    """
    if isinstance(saliency, str):
        sums = _sum_over_patches(METHODS[saliency](images), patch_size)
        return (sums * (_MAX_SCORE / patch_size**2)).astype(np.uint16)
    maps = np.asarray(saliency(images), float)
    if maps.shape != images.shape[:3] or not np.isfinite(maps).all():
        found = "NaN or infinity" if maps.shape == images.shape[:3] else f"shape {maps.shape}"
        raise ValueError(f"saliency must give finite maps of shape {images.shape[:3]}; got {found}")
    # A function's scale is unknown, and one outlier would quantise all other sums to 0: use ranks.
    sums = _sum_over_patches(maps, patch_size)
    ranks = stats.rankdata(sums.reshape(len(sums), -1), "min", axis=1).reshape(sums.shape)
    scores: NDArray[np.uint16] = (ranks * (_MAX_SCORE / sums[0].size)).astype(np.uint16)
    return scores
