"""The texture recipe's invariance and resolution, and the auto recipe's choice."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from fvrepro import Channel, ChannelEncoder, load_model, make_classifier, save_model
from fvrepro.extensions.feature_maps import DEPTHS
from fvrepro.extensions.invariance import assign_outlier_cells
from fvrepro.pipeline.recipes import find_recipe_name
from tests.pipeline.test_defaults import ARROW, BARS, plant_shapes

PHOTO = data.astronaut()
CROPS = np.array([PHOTO[y : y + 48, x : x + 48] for y in (60, 150, 280) for x in (120, 200)])
OBLIQUE_BARS = np.add.outer(range(12), range(0, 24, 2)) % 8 < 4


def list_views(images):
    return [np.rot90(x, turns, (1, 2)) for x in (images, images[:, ::-1]) for turns in range(4)]


def make_small_auto_recipe():
    model = make_classifier("auto")
    for encoder in model.encoder:
        encoder.channels = [replace(c, n_components=8, side=c.side // 2) for c in encoder.channels]
    return model


@pytest.mark.parametrize("source", DEPTHS)
def test_an_invariant_channel_ignores_flips_and_quarter_turns(source):
    channel = Channel(source, 3, 8, 4, side=48, dilation=2, contrast=1, invariant=True)
    encoder = ChannelEncoder([channel]).fit(CROPS)
    vectors = encoder.transform(CROPS)
    for view in list_views(CROPS):
        cosines = encoder.transform(view) @ vectors.T
        assert cosines.diagonal().min() > 0.995 and np.triu(cosines, 1).max() < 0.9
    assert vectors.shape[1] == channel.n_features


def test_normalized_brightness_ignores_exposure():
    channel = Channel("gradients", 3, 8, 4, side=48, normalize_brightness=True)
    images = CROPS // 2 * 2
    encoder = ChannelEncoder([channel]).fit(images)
    assert_allclose(encoder.transform(images // 2), encoder.transform(images), atol=1e-3)


def test_the_outlier_cells_are_the_farthest_tenth_and_fiftieth():
    points = np.random.default_rng(0).normal(3, size=(1000, 32)).astype(np.float32)
    ranks = np.linalg.norm(points - points.mean(axis=0), axis=1).argsort().argsort()
    assert_array_equal(assign_outlier_cells(points), np.digitize(ranks, [901, 981]))


@pytest.mark.parametrize(("side", "expected"), [(28, 96), (130, 130), (500, 192)])
def test_texture_uses_the_images_resolution_within_its_bounds(side, expected):
    model = make_classifier("texture").fit([PHOTO[:side, :side], PHOTO[-side:, -side:]], [0, 1])
    assert model.preparation_.size == (expected, expected)
    assert max(channel.side for channel in model.encoder_.channels) == expected
    assert find_recipe_name(model.encoder_) == "texture"


@pytest.mark.parametrize("trial_size", [1000, 20])
def test_auto_keeps_orientation_when_it_is_the_label(trial_size, monkeypatch):
    monkeypatch.setattr("fvrepro.pipeline.candidates._MAX_ENCODER_TRIAL_SIZE", trial_size)
    labels = np.arange(50) % 2
    images, _ = plant_shapes([ARROW, ARROW[:, ::-1]], labels)
    auto = make_small_auto_recipe()
    fast = make_classifier("fast").set_params(encoder=auto.encoder[0])
    actual, expected = (m.fit(images[:30], labels[:30]).predict_proba(images) for m in (auto, fast))
    assert_array_equal(actual, expected)


def test_auto_ignores_orientation_when_it_is_noise_and_its_model_is_saved(tmp_path):
    labels, random = np.arange(60) % 3, np.random.default_rng(0)
    images, _ = plant_shapes([BARS, OBLIQUE_BARS, ARROW], labels)
    images = np.array(list_views(images))[random.integers(8, size=60), range(60)]
    model = make_small_auto_recipe().fit(images[:9], labels[:9])
    assert model.encoder_.channels[0].invariant and not model.mirror_
    assert model.score(images[9:], labels[9:]) > 0.95
    save_model(model, tmp_path / "model.fvr")
    loaded = load_model(tmp_path / "model.fvr")
    assert_array_equal(loaded.predict_proba(images[:4]), model.predict_proba(images[:4]))
    assert len(loaded.encoder) == 2
    scores = loaded.explain(images[:2]).sum(axis=(2, 3)) + loaded.head.affine_map[1]
    assert_allclose(scores, model.decision_function(images[:2]), atol=1e-3)
