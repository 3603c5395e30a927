"""Channel and ChannelEncoder: the equations, image sizes and memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fvrepro import Channel, ChannelEncoder
from fvrepro.extensions.feature_maps import estimate_foreground
from fvrepro.pipeline.recipes import BEST_CHANNELS, FAST_CHANNELS
from tests.oracles.equations import compute_reference_vector
from tests.oracles.patches import slice_patches
from tests.oracles.peers import normalize_power_l2


def make_noise_images(n_images, size):
    return np.random.default_rng(0).integers(256, size=(n_images, *size, 3), dtype=np.uint8)


@pytest.mark.parametrize("size", [(48, 48), (28, 46), (46, 28)])
@pytest.mark.parametrize("figure", [False, True])
def test_vector_matches_the_intra_normalized_equations_in_each_region(small, figure, size):
    height, width = size
    channel = Channel("colour", 4, 9, n_components=5, side=size, stride=2, figure=figure)
    encoder = ChannelEncoder([channel]).fit(small.train_images[:, :height, :width])
    (vocabulary,), image = encoder.vocabularies_, small.test_images[:1, :height, :width]
    corners = np.mgrid[: height - 3 : 2, : width - 3 : 2].reshape(2, -1).T
    positions = (corners + 2) / size
    patches = slice_patches(image, [corners], 4)
    appearance = (patches - vocabulary.space.mean) @ vocabulary.space.filters.T
    descriptors = np.hstack([appearance, positions - 0.5])
    stripes = (corners[:, 0] + 2) * 3 // height
    tiers = estimate_foreground(image)[0][*((corners + 2) * 48 // size).T]
    regions = [stripes >= 0, stripes == 0, stripes == 1, stripes == 2]
    regions += [tiers >= 1, tiers == 2] * figure
    expected = []
    for mask in regions:
        gradients = compute_reference_vector(descriptors[mask], vocabulary.gmm, cutoff=1e-3)
        blocks = normalize_power_l2(gradients).reshape(2, 5, 11)
        blocks /= np.sqrt((blocks**2).sum(axis=(0, 2), keepdims=True) + 0.1 / 5)
        expected.append(blocks.ravel() / np.linalg.norm(blocks) / len(regions) ** 0.5)
    assert_allclose(encoder.transform(image)[0], np.concatenate(expected), atol=2e-3)


def test_codebook_has_the_moments_of_the_training_descriptors(small):
    # The 8 x 18 positions are fewer than a sample's, so every patch is a training patch.
    images = small.train_images[:, :12, :22]
    channel = Channel("colour", 3, 5, n_components=1, side=(12, 22), dilation=2, contrast=50)
    (vocabulary,) = ChannelEncoder([channel]).fit(images).vocabularies_
    corners = np.mgrid[:8, :18].reshape(2, -1).T
    patches = slice_patches(images, [corners] * len(images), 3, dilation=2)
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + 50)
    assert_allclose(vocabulary.space.mean, patches.mean(axis=0), atol=1e-5)
    appearance = (patches - patches.mean(axis=0)) @ vocabulary.space.filters.T
    assert appearance.std() == pytest.approx(0.15, rel=1e-3)
    variances = [*appearance.var(axis=0), *(corners / (12, 22)).var(axis=0)]
    assert_allclose(vocabulary.gmm.covariances_[0], variances, rtol=1e-3)
    assert_allclose(vocabulary.gmm.means_, 0, atol=1e-4)


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([96, 24], None),
        ([(48, 48)], None),
        ([97, 24], (97, 97)),
        ([(32, 64)], (32, 64)),
        ([(64, 768), 96], (96, 768)),
        ([(32, 64), (64, 32)], (64, 64)),
    ],
)
def test_input_size_covers_all_channels(sides, expected):
    channels = [Channel("grey", 3, 4, side=side) for side in sides]
    assert ChannelEncoder(channels).input_size == expected


@pytest.mark.parametrize("side", [384, (40, 200)])
def test_paths_and_arrays_give_the_same_vectors(tmp_path, side):
    channel = Channel("gradients", 3, 4, n_components=2, side=side, stride=4)
    images = make_noise_images(3, channel.image_size)
    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    expected = ChannelEncoder([channel]).fit_transform(images)
    assert_array_equal(ChannelEncoder([channel]).fit_transform(paths), expected)
    assert_array_equal(ChannelEncoder([channel]).fit(paths).transform(paths), expected)


@pytest.mark.parametrize("side", [(64, 768), (192, 192), (24, 24)])
def test_every_channel_of_the_recipes_works_at_other_sizes(side):
    channels = [replace(each, side=side, n_components=2) for each in FAST_CHANNELS + BEST_CHANNELS]
    vectors = ChannelEncoder(channels).fit_transform(make_noise_images(2, side))
    assert vectors.shape == (2, sum(channel.n_features for channel in channels))
    # At 24 pixels a stripe may contain no patch centre, and an empty region's vector is zero.
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.1 if side == (24, 24) else 1e-4)


def test_fit_does_not_hold_the_maps_of_all_images():
    images = make_noise_images(60, (200, 200))
    encoder = ChannelEncoder([Channel("edges", 1, 2, 2, side=200, subsample=1)], n_jobs=1)
    encoder.fit(images[:2])  # compile the kernels before tracing
    tracemalloc.start()
    try:
        encoder.fit(images)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    bytes_per_map = 4 * 200 * 200 * encoder.channels[0].depth
    assert peak_bytes < 10 * bytes_per_map


def test_side_from_json_equals_a_tuple():
    assert {Channel("grey", 3, 4, side=[24, 40])} == {Channel("grey", 3, 4, side=(24, 40))}


@pytest.mark.parametrize("side", [7, 4097, (24, 4097), (24,), (24, 24, 3), (24.0, 24), "24", None])
def test_invalid_side_is_rejected(side):
    with pytest.raises(ValueError, match="side must be an integer"):
        Channel("grey", 3, 4, side=side)


def test_patch_must_fit_the_shorter_side_of_the_map():
    with pytest.raises(ValueError, match="spans 5 samples, but the ridges map .* 48 x 4"):
        Channel("ridges", 5, 4, side=(96, 9))


def test_too_few_training_patches_are_reported_with_the_channel():
    encoder = ChannelEncoder([Channel("grey", 7, 4, n_components=9, side=8)])
    with pytest.raises(ValueError, match="grey channel has only 8 training patches for 9"):
        encoder.fit(make_noise_images(2, (8, 8)))


@pytest.mark.parametrize("channels", [[], ["grey"], Channel("grey", 3, 4)])
def test_invalid_channels_are_rejected(channels):
    with pytest.raises(ValueError, match="non-empty sequence of Channel"):
        ChannelEncoder(channels).fit(make_noise_images(2, (24, 24)))
