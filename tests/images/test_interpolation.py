"""Resampling, against Pillow and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.ndimage import zoom

from fvrepro.images.interpolation import resample_maps

MAP = np.random.default_rng(0).random((20, 30), np.float32)
for_each_size = pytest.mark.parametrize("size", [(20, 30), (7, 11), (45, 64), (8, 70)])


@for_each_size
def test_default_radius_matches_the_antialiased_bilinear_filter_of_pillow(size):
    expected = Image.fromarray(MAP).resize(size[::-1], Image.Resampling.BILINEAR)
    assert_allclose(resample_maps(MAP, size), expected, atol=1e-5)


@for_each_size
def test_zero_radius_is_bilinear_interpolation(size):
    expected = zoom(MAP, np.divide(size, MAP.shape), order=1, mode="nearest", grid_mode=True)
    assert_allclose(resample_maps(MAP, size, radius=0), expected, atol=1e-5)
