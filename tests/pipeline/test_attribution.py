"""Attribution maps: their sums, their locations and their memory check."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer

from fvrepro import Channel, ChannelEncoder, DiagonalGMM, PatchFisherEncoder
from fvrepro.pipeline.attribution import (
    compute_attribution_maps,
    compute_patch_attributions,
    rasterize_attributions,
    supports_attribution,
)

ENCODERS = {
    "paper": PatchFisherEncoder(1, n_components=3),
    "square": ChannelEncoder([Channel("edges", 2, 5, 3, side=32, figure=True)]),
    "non-square": ChannelEncoder(
        [
            Channel("colour", 3, 5, 3, side=(20, 70), stride=2),
            Channel("silhouette", 2, 5, 3, side=(40, 24), dilation=2, figure=True),
        ]
    ),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_maps_sum_to_the_scores_for_any_thread_count(small, name):
    images = small.train_images[:12, :36].copy()
    encoder = clone(ENCODERS[name]).fit(images)
    weights = np.random.default_rng(0).normal(size=(2, encoder.n_features_out_))
    maps = compute_attribution_maps(encoder, images[:3], weights)
    assert maps.shape == (3, 2, 36, 48) and maps.dtype == np.float32
    assert_allclose(maps.sum(axis=(2, 3)), encoder.transform(images[:3]) @ weights.T, atol=1e-4)
    encoder.set_params(n_jobs=1)
    assert_array_equal(compute_attribution_maps(encoder, images[:3], weights), maps)


def test_weights_on_the_top_stripe_are_attributed_to_its_patches():
    images = np.random.default_rng(0).integers(256, size=(4, 24, 60, 3), dtype=np.uint8)
    encoder = ChannelEncoder([Channel("grey", 2, 2, 2, side=(24, 60))]).fit(images)
    weights = np.zeros((4, encoder.n_features_out_ // 4))
    weights[1] = 1  # the regions are the whole image and the three stripes
    ((attribution,),) = compute_attribution_maps(encoder, images[:1], weights.reshape(1, -1))
    assert attribution[:8].all() and not attribution[8:].any()


def test_term_is_divided_in_proportion_to_the_summands_of_equation_1():
    gmm = DiagonalGMM.from_parameters([1.0], [[0.0]], [[1.0]])
    descriptors = np.array([[10.0], [30.0], [-20.0]], np.float32)
    attributions = compute_patch_attributions(gmm, descriptors, np.array([[2.0, 0.0]]), 1e-6)
    assert_allclose(attributions[:, 0], [1, 3, -2], atol=1e-3)


def test_attributions_are_spread_evenly_over_their_patches():
    corners, attributions = np.array([[0, 1], [2, 6], [0, 1]]), np.array([[9.0], [-18.0], [27.0]])
    expected = np.zeros((1, 5, 9))
    expected[0, :3, 1:4], expected[0, 2:, 6:] = 4, -2
    assert_allclose(rasterize_attributions(attributions, corners, 3, (5, 9)), expected)


def test_only_the_fisher_encoders_of_images_support_attribution():
    assert all(map(supports_attribution, ENCODERS.values()))
    assert not supports_attribution(FunctionTransformer())


def test_insufficient_memory_is_reported_before_computing(small):
    encoder = clone(ENCODERS["square"]).fit(small.train_images[:4])
    images = np.broadcast_to(small.train_images[0], (10**9, 48, 48, 3))
    with pytest.raises(MemoryError, match="Explaining 1,000,000,000 images"):
        compute_attribution_maps(encoder, images, np.ones((2, encoder.n_features_out_)))
