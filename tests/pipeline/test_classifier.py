"""ImageClassifier's groups, image size and novelty detection, and calibration without leaks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fvrepro import Channel, ChannelEncoder, ImageClassifier, RidgeClassifier, make_classifier
from fvrepro.pipeline.calibration import fit_calibration
from fvrepro.pipeline.novelty import fit_novelty_detector
from fvrepro.pipeline.targets import Targets
from tests.scenes import save_images


def flatten_images(images):
    return (images.reshape(len(images), -1) - 127.5) / 2000


def draw_noise(n_images, seed=0):
    return np.random.default_rng(seed).integers(256, size=(n_images, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize("mirror", [False, "auto"])
def test_an_encoder_that_uses_the_labels_is_not_overconfident_on_noise(mirror):
    encoder = make_pipeline(FunctionTransformer(flatten_images), SelectKBest(k=70))
    model = ImageClassifier(encoder, RidgeClassifier(), calibrate=True, mirror=mirror)
    confidences = [
        model.fit(draw_noise(60, seed), np.arange(60) % 2).predict_proba(draw_noise(50, 9)).max(1)
        for seed in range(6)
    ]
    assert np.mean(confidences) < 0.62  # 0.82 if the encoder has seen the held-out labels
    with pytest.raises(ValueError, match="flag_unfamiliar needs"):
        model.flag_unfamiliar(draw_noise(1))


def test_groups_keep_related_images_out_of_the_calibration():
    groups = np.arange(40).repeat(3)
    images = draw_noise(40)[groups] // 2 + draw_noise(120, 1) // 2
    model = ImageClassifier(FunctionTransformer(flatten_images), RidgeClassifier(), calibrate=True)
    new_images = draw_noise(100, 2) // 2 + draw_noise(100, 3) // 2
    grouped, ungrouped = (
        model.fit(images, groups % 2, groups=names).predict_proba(new_images).max(axis=1).mean()
        for names in ([f"object {group}" for group in groups], None)
    )
    assert grouped < 0.65 < 0.75 < ungrouped
    for invalid_groups in groups[1:], [None] * 120:
        with pytest.raises(ValueError, match="inconsistent|None or NaN"):
            model.fit(images, groups % 2, groups=invalid_groups)


def test_repeating_images_in_groups_does_not_strengthen_matrix_scaling():
    random, labels, groups = np.random.default_rng(0), np.arange(40) % 4, np.arange(40).repeat(6)
    scores = 0.5 * np.eye(4)[labels] + random.normal(size=(40, 4))
    single = fit_calibration(scores, Targets(labels, np.arange(40)), True, True).gains
    repeated = fit_calibration(scores[groups], Targets(labels[groups], groups), True, True).gains
    is_off_diagonal = ~np.eye(4, dtype=bool)
    assert abs(repeated[is_off_diagonal]).max() <= abs(single[is_off_diagonal]).max()


@pytest.mark.parametrize(
    ("n_groups", "group_size", "limit"), [(12, 1, 0.07), (30, 5, 0.04), (300, 1, 0.03)]
)
def test_about_two_percent_of_familiar_vectors_are_flagged(n_groups, group_size, limit):
    random, false_positive_rates, recalls = np.random.default_rng(0), [], []
    for _ in range(60):
        centers = random.normal(size=(3, 200)) * [[0.7], [1], [1.5]]
        groups = np.arange(n_groups).repeat(group_size)
        vectors = (centers[np.arange(n_groups) % 3] + random.normal(size=(n_groups, 200)))[groups]
        detector = fit_novelty_detector(vectors, Targets(groups % 3, groups))
        familiar = centers[np.arange(300) % 3] + random.normal(size=(300, 200))
        false_positive_rates.append(detector.flag_unfamiliar(familiar).mean())
        recalls.append(detector.flag_unfamiliar(random.normal(size=(50, 200))).mean())
    assert 0.005 < np.mean(false_positive_rates) < limit and np.mean(recalls) > 0.99


@pytest.mark.parametrize("image_size", [None, 192, (16, 192)])
def test_files_and_arrays_reach_the_channels_at_one_size(image_size, tmp_path):
    labels, noise = np.arange(12) % 2, np.random.default_rng(0).integers(60, size=(12, 192, 192))
    images = (noise + 120 * (np.arange(192) % 2) * labels[:, None, None]).astype(np.uint8)
    save_images(tmp_path, images)
    paths = [tmp_path / f"{index}.png" for index in range(12)]
    channel = Channel("grey", 3, 4, 2, side=96 if image_size else 192, stride=3)
    model = ImageClassifier(ChannelEncoder([channel]), RidgeClassifier(), image_size=image_size)
    expected = model.fit(images[:8], labels[:8]).decision_function(images[8:])
    assert_allclose(model.fit(paths[:8], labels[:8]).decision_function(paths[8:]), expected)
    assert_array_equal(expected > 0, labels[8:])  # the stripes vanish at 96 pixels
    assert model.preparation_.size == tuple(np.broadcast_to(image_size or 192, 2))
    assert model.encoder_.channels[0].side == (image_size or 192)


@pytest.mark.parametrize("image_size", [0, 96.5, (96,), "96", 5000])
def test_an_invalid_image_size_is_refused(image_size):
    with pytest.raises(ValueError, match="image_size"):
        make_classifier("fast", image_size=image_size).fit(draw_noise(2), [0, 1])


def test_two_images_per_class_are_not_inverted_by_matrix_scaling():
    labels = np.arange(6) % 3
    # Leave-one-out scores in which each image's own class is the lowest.
    scores = 1 / 3 - 0.1 * np.eye(3)[labels] + np.random.default_rng(0).normal(0, 0.01, (6, 3))
    calibration = fit_calibration(scores, Targets(labels, np.arange(6)), True, True)
    assert_array_equal(
        (calibration.apply_gains(np.eye(3)) + calibration.offsets).argmax(1), range(3)
    )


def test_a_model_of_two_groups_per_class_still_flags_unfamiliar_vectors():
    random, groups = np.random.default_rng(0), np.arange(4).repeat(10)
    centers = random.normal(size=(4, 200))
    vectors = (centers - centers.mean(axis=0))[groups] + 0.3 * random.normal(size=(40, 200))
    detector = fit_novelty_detector(vectors, Targets(groups % 2, groups))
    assert detector.flag_unfamiliar(random.normal(size=(50, 200))).all()
    assert not detector.flag_unfamiliar(vectors).any()
