"""Patch extraction by NumPy slicing."""

import numpy as np


def slice_patches(maps, corners, size=8, dilation=1):
    """Return the patches at `corners` (n_maps, n_patches, 2) as float64 rows."""
    span = (size - 1) * dilation + 1
    patches = [
        image[y : y + span : dilation, x : x + span : dilation].ravel()
        for image, image_corners in zip(maps, corners, strict=True)
        for y, x in image_corners
    ]
    return np.array(patches, float)
