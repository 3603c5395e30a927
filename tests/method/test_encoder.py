"""PatchFisherEncoder against the paper's equations, and the invariants of both encoders."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fvrepro import Channel, ChannelEncoder, PatchFisherEncoder, fisher_vector
from tests.oracles.equations import compute_reference_vector
from tests.oracles.patches import slice_patches
from tests.oracles.peers import compute_cosine, make_sklearn_gmm, normalize_power_l2

CHANNELS = [
    Channel("gradients", 2, 6, 5, side=40),
    Channel("grey", 3, 4, 5, side=32, contrast=9, figure=True),
    Channel("silhouette", 2, 6, 5, side=24, figure=True),
]
ENCODER_FACTORIES = {
    "paper": partial(PatchFisherEncoder, n_components=5),
    "channels": partial(ChannelEncoder, CHANNELS),
    "non-square": partial(ChannelEncoder, [Channel("edges", 2, 6, 5, side=(24, 60), figure=True)]),
}
for_each_encoder = pytest.mark.parametrize(
    "make_encoder", ENCODER_FACTORIES.values(), ids=ENCODER_FACTORIES
)


def test_vector_matches_the_equations_in_each_region(small):
    encoder = PatchFisherEncoder(n_components=6).fit(small.train_images)
    image = small.test_images[:1]
    (vector,), expected = encoder.transform(image), []
    for vocabulary in encoder.vocabularies_:
        patches = slice_patches(image, vocabulary.sampler(encoder.survey(image)))
        projected = (patches - vocabulary.space.mean) @ vocabulary.space.filters.T
        descriptors = np.array([normalize_power_l2(row) for row in projected])
        expected.append(normalize_power_l2(compute_reference_vector(descriptors, vocabulary.gmm)))
    assert len(expected) == 9
    assert np.linalg.norm(vector) == pytest.approx(3, abs=1e-4)
    assert compute_cosine(vector, np.concatenate(expected)) > 0.9999


@for_each_encoder
def test_vector_is_independent_of_batch_and_threads(small, make_encoder):
    expected = make_encoder(n_jobs=1).fit(small.train_images).transform(small.test_images)
    encoder = make_encoder(n_jobs=3).fit(small.train_images)
    assert_array_equal(encoder.transform(small.test_images[::-1])[::-1], expected)
    assert_array_equal(encoder.transform(small.test_images[17:18])[0], expected[17])


@for_each_encoder
def test_constant_images_give_finite_vectors(small, make_encoder):
    constant = np.full((4, 48, 48, 3), [[[[0]]], [[[255]]], [[[7]]], [[[7]]]], np.uint8)
    for training_images in small.train_images, constant, constant[2:]:
        vectors = make_encoder().fit(training_images).transform(constant)
        assert np.isfinite(vectors).all() and vectors.any(axis=1).all()
        assert_array_equal(vectors[2], vectors[3])


def test_lower_levels_are_a_prefix_of_higher_levels(small):
    lower, higher = (
        PatchFisherEncoder(levels, n_components=4).fit_transform(small.train_images)
        for levels in (1, 3)
    )
    assert_array_equal(higher[:, : lower.shape[1]], lower)


def test_descriptors_and_gmm_reproduce_the_vector(small):
    encoder = PatchFisherEncoder(1, n_components=4).fit(small.train_images)
    vocabulary, images = encoder.vocabularies_[3], small.test_images[:2]
    gmm, descriptors = vocabulary.gmm, encoder.descriptors(images, 3)[1]
    expected = encoder.transform(images)[1, vocabulary.columns]
    assert compute_cosine(fisher_vector(descriptors, gmm), expected) > 0.9999
    reference = make_sklearn_gmm(gmm.weights_, gmm.means_, gmm.covariances_)
    assert_allclose(gmm.predict_proba(descriptors), reference.predict_proba(descriptors), atol=1e-3)
    assert_array_equal(gmm.predict(descriptors), reference.predict(descriptors))


def test_survey_with_other_saliency_is_recomputed(small):
    images = small.train_images[:8]
    encoder = PatchFisherEncoder(0, n_components=2).fit(images)
    other_survey = PatchFisherEncoder(saliency="spectral").survey(images)
    assert_array_equal(encoder.transform(other_survey), encoder.transform(images))


def test_ambiguous_and_tiny_images_are_rejected_with_the_cause(small):
    encoder = PatchFisherEncoder(0, n_components=2).fit(small.train_images)
    with pytest.raises(ValueError, match="one channels-first image"):
        encoder.transform(small.test_images[0].transpose(2, 0, 1))
    with pytest.raises(ValueError, match="top stripe .* cannot hold a patch"):
        PatchFisherEncoder().fit(small.train_images[:, :20])


@pytest.mark.parametrize(
    "parameters",
    [
        {"levels": 4},
        {"sampling": "sparse"},
        {"step": 2},
        {"step": (0, 1)},
        {"cutoff": 0},
        {"n_patches": 0},
    ],
)
def test_invalid_parameter_is_named(small, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        PatchFisherEncoder(**parameters).fit(small.train_images)


@pytest.mark.parametrize("sampling", ["random", "dense"])
def test_saliency_function_requires_saliency_sampling(small, sampling):
    encoder = PatchFisherEncoder(0, sampling, 2, saliency=lambda images: images[..., 0])
    with pytest.raises(ValueError, match=f"function, which sampling='{sampling}' does not use"):
        encoder.fit(small.train_images)


def test_excess_n_patches_warns_and_uses_every_position(small):
    images = small.train_images[:4]
    encoder = PatchFisherEncoder(1, n_components=1, n_patches=17 * 17 + 1)
    with pytest.warns(UserWarning, match=r"n_patches=290 .*: top left \(289\), .*centre \(289\)$"):
        encoder.fit(images)
    assert encoder.corners(images, 0).shape == (4, 290, 2)
    assert len(np.unique(encoder.corners(images, 1)[0], axis=0)) == 289
    with warnings.catch_warnings(action="error"):
        encoder.set_params(n_patches=289).fit(images)


def test_insufficient_memory_is_reported_before_fitting(small):
    with pytest.raises(MemoryError, match="Lower n_components"):
        PatchFisherEncoder(n_components=10**8).fit_transform(small.train_images)
