"""Patches and descriptors, against NumPy slicing and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler, normalize

from fvrepro.method.descriptors import extract_patches, fit_projector
from fvrepro.method.kernels.patches import Window
from fvrepro.method.sampling import draw_corners, make_grid
from tests.oracles.patches import slice_patches


@pytest.fixture(scope="module")
def sample(small):
    """Images, and 100 corners in each."""
    seeds = np.arange(len(small.train_images), dtype=np.uint64)
    return small.train_images, draw_corners(make_grid(range(41), range(41)), 100, seeds)


@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 9), st.sampled_from([0.0, 0.5]))
def test_patches_are_slices_of_the_map(size, dilation, depth, contrast):
    maps = np.random.default_rng(0).random((2, 17, 19, depth), np.float32)
    last_offset = (size - 1) * dilation
    corners = np.array([make_grid(range(17 - last_offset), range(19 - last_offset))] * 2)
    expected = slice_patches(maps, corners, size, dilation)
    if contrast:
        centered = expected - expected.mean(axis=1, keepdims=True)
        expected = centered / np.sqrt(centered.var(axis=1, keepdims=True) + contrast)
    actual = extract_patches(maps, corners, Window(size, dilation, contrast))
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("corner", [(-1, 0), (41, 0), (0, 41)])
def test_out_of_bounds_patch_is_rejected(small, corner):
    with pytest.raises(ValueError, match="edge"):
        extract_patches(small.train_images[:1], np.array([[corner]]), Window(8))


def test_maps_of_another_depth_are_rejected(sample):
    images, corners = sample
    projector = fit_projector(images, corners, Window(8))
    with pytest.raises(ValueError, match="depth 1, but 3 was fitted"):
        projector.compute_descriptors(images[..., :1], corners)


def test_descriptors_are_standardized_pca_with_power_and_l2_normalization(sample):
    standardized = StandardScaler().fit_transform(slice_patches(*sample))
    expected = PCA(0.99).fit_transform(standardized)
    actual = fit_projector(*sample, Window(8)).compute_descriptors(*sample)
    assert actual.shape == expected.shape
    assert_allclose(actual**2, normalize(np.sqrt(np.abs(expected))) ** 2, atol=2e-3)


def test_zca_is_whitening_before_pca(sample):
    standardized = StandardScaler().fit_transform(slice_patches(*sample))
    eigenvalues, axes = np.linalg.eigh(np.cov(standardized.T))
    expected = PCA(0.99).fit(standardized @ (axes / np.sqrt(eigenvalues + 0.1)) @ axes.T)
    projector = fit_projector(*sample, Window(8), zca=True, normalize=False)
    actual = projector.compute_descriptors(*sample)
    assert_allclose(actual.var(axis=0), expected.explained_variance_, rtol=1e-2)
