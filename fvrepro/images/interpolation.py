"""Linear resampling of floating-point maps, as a matrix product for each axis."""

from functools import lru_cache

import numpy as np

from fvrepro._typing import Float32Array, ImageSize


@lru_cache(maxsize=32)
def make_resampling_matrix(new_length: int, old_length: int, radius: float = 1.0) -> Float32Array:
    """Return the (new_length, old_length) weights of a triangle filter; each row sums to 1.

    Pixel centres are aligned. `radius` is in output pixels, and is raised to one input pixel:
    0 is bilinear interpolation, 1 adds antialiasing, and a larger value blurs.
    """
    centers = (np.arange(new_length) + 0.5) * old_length / new_length - 0.5
    distances = np.abs(centers[:, None] - np.arange(old_length))
    weights = np.maximum(0, 1 - distances / max(1, radius * old_length / new_length))
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def resample_maps(maps: Float32Array, size: ImageSize, radius: float = 1.0) -> Float32Array:
    """Resample `maps` (..., height, width) to (..., *size) with a triangle filter of `radius`."""
    vertical = make_resampling_matrix(size[0], maps.shape[-2], radius)
    horizontal = make_resampling_matrix(size[1], maps.shape[-1], radius)
    return vertical @ maps @ horizontal.T
