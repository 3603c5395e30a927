"""Saliency maps, against the frozen outputs of piq and OpenCV."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from fvrepro.method.saliency import METHODS, compute_sdsp, compute_spectral_residual

FROZEN = np.load(Path(__file__).parents[1] / "data" / "saliency.npz")


def test_sdsp_matches_piq_at_its_native_size():
    assert_allclose(compute_sdsp(FROZEN["astronaut"][None])[0], FROZEN["astronaut_sdsp"], atol=1e-3)


@pytest.mark.parametrize("name", ["coffee", "cat"])
def test_sdsp_patch_means_correlate_with_piq_at_other_sizes(name):
    maps = compute_sdsp(FROZEN[name][None])[0], FROZEN[f"{name}_sdsp"].astype(np.float32)
    means = [sliding_window_view(each, (8, 8)).mean(axis=(2, 3)).ravel() for each in maps]
    assert np.corrcoef(means)[0, 1] > 0.999


@pytest.mark.parametrize("name", ["astronaut", "coffee", "cat"])
def test_spectral_residual_matches_opencv(name):
    (actual,) = compute_spectral_residual(FROZEN[name][None])
    assert_allclose(actual, FROZEN[f"{name}_spectral"], atol=0.02)


@pytest.mark.parametrize("compute_saliency", METHODS.values())
def test_gray_and_constant_images_give_maps_in_the_unit_interval(compute_saliency):
    images = np.full((3, 64, 64), 60, np.uint8)
    images[0, 28:34, 36:42], images[2] = 250, 0
    maps = compute_saliency(images)
    assert maps.min() >= 0 and maps.max() <= 1 + 1e-6
    assert maps[0, 26:36, 34:44].mean() > 3 * maps[0].mean()
