"""What the recipes decide from the training images, and what their evidence maps show."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score

from fvrepro import make_classifier
from fvrepro.extensions import ridge
from fvrepro.pipeline import augmentation, encoding
from fvrepro.pipeline.calibration import fit_calibration
from fvrepro.pipeline.recipes import FAST_CHANNELS
from fvrepro.pipeline.targets import Targets


def make_small_recipe(recipe):
    if recipe == "paper":
        return make_classifier("paper").set_params(encoder__n_components=8, encoder__n_patches=200)
    channels = [replace(channel, n_components=8, side=48) for channel in FAST_CHANNELS]
    return make_classifier("fast").set_params(encoder__channels=channels)


def plant_shapes(shapes, labels, seed=0, contrast=120):
    """Noise, with each label's shape at a random position. Returns the images and the positions."""
    random = np.random.default_rng(seed)
    images = random.integers(40, 100, (len(labels), 48, 48, 3), dtype=np.uint8)
    positions = random.integers(2, 34, (len(labels), 2))
    for image, label, (y, x) in zip(images, labels, positions, strict=True):
        image[y : y + 12, x : x + 12] += (contrast * shapes[label][..., None]).astype(np.uint8)
    return images, positions


Y, X = np.mgrid[:12, :12]
ARROW, BARS, CHECKS = abs(Y - 5.5) < X / 2, Y % 4 < 2, (Y // 2 + X // 2) % 2


@pytest.mark.parametrize("trial_size", [2500, 30])
def test_left_and_right_arrows_are_not_mirrored(trial_size, monkeypatch):
    monkeypatch.setattr(augmentation, "_MAX_TRIAL_IMAGES", trial_size)
    labels = np.arange(160) % 2
    images, _ = plant_shapes([ARROW, ARROW[:, ::-1]], labels)
    model = make_small_recipe("fast").fit(images[:60], labels[:60])
    assert not model.mirror_ and model.score(images[60:], labels[60:]) >= 0.98


def test_shapes_that_face_either_way_are_mirrored():
    shapes = np.random.default_rng(0).random((6, 6, 6)).repeat(2, 1).repeat(2, 2) < 0.5
    labels = np.arange(24) % 6
    images, _ = plant_shapes(shapes, labels)
    images[-6:] = images[-6:, :, ::-1]
    assert make_small_recipe("fast").fit(images, labels).mirror_


@pytest.mark.parametrize("max_factor_size", [10_000, 20])
def test_quantized_training_vectors_give_the_scores_of_floats(small, max_factor_size, monkeypatch):
    monkeypatch.setattr(ridge, "MAX_FACTOR_SIZE", max_factor_size)
    exact = make_small_recipe("fast").fit(small.train_images, small.train_labels)
    monkeypatch.setattr(encoding, "_MAX_FLOAT_BYTES", 0)
    quantized = make_small_recipe("fast").fit(small.train_images, small.train_labels)
    actual, expected = (model.predict_proba(small.test_images) for model in (quantized, exact))
    assert 0 < abs(actual - expected).max() < 0.03


def test_a_rare_class_counts_as_much_as_a_common_one():
    labels = np.r_[np.zeros(190, int), np.ones(10, int), np.arange(200) % 2]
    images, _ = plant_shapes([0 * BARS, BARS], labels, contrast=22)
    balanced, plain = (
        make_small_recipe("fast").set_params(class_weight=weight).fit(images[:200], labels[:200])
        for weight in ("balanced", None)
    )
    balanced, plain = (
        balanced_accuracy_score(labels[200:], m.predict(images[200:])) for m in (balanced, plain)
    )
    assert balanced > 0.75 and balanced > plain + 0.15


def test_a_class_of_one_image_does_not_capture_other_predictions():
    labels = np.r_[np.zeros(80, int), np.ones(12, int), 2, np.zeros(100, int)]
    images, _ = plant_shapes([BARS, CHECKS, ARROW], labels, contrast=60)
    assert (
        make_small_recipe("fast").fit(images[:93], labels[:93]).score(images[93:], labels[93:])
        > 0.9
    )


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_copies_with_random_labels_give_no_confidence(recipe):
    labels = np.arange(40) % 2
    images, _ = plant_shapes([ARROW, ARROW], np.arange(80) % 2)
    model = make_small_recipe(recipe).fit(images[:40].repeat(3, axis=0), labels.repeat(3))
    assert model.predict_proba(images[40:]).max(axis=1).mean() < 0.68


def test_calibration_recovers_a_known_temperature_and_undoes_known_priors():
    random = np.random.default_rng(0)
    labels = random.choice(3, 20_000, p=[0.8, 0.15, 0.05])
    evidence = 1.5 * (1.5 * np.eye(3)[labels] + random.normal(size=(20_000, 3)))  # log-likelihoods
    with_priors = evidence + np.log([0.8, 0.15, 0.05])
    targets = Targets(labels, np.arange(20_000))
    assert_allclose(fit_calibration(with_priors / 7, targets, False).gains, 7, rtol=0.03)
    gains, offsets, _ = fit_calibration(with_priors / 7, targets, True)
    found = softmax(with_priors / 7 * gains + offsets, axis=1)
    ideal = balanced_accuracy_score(labels, evidence.argmax(axis=1))
    assert balanced_accuracy_score(labels, found.argmax(axis=1)) > ideal - 0.02


def test_a_matrix_undoes_a_known_leak_between_classes():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=5000)
    evidence = 1.5 * (1.5 * np.eye(3)[labels] + random.normal(size=(5000, 3)))
    leaked = evidence @ [[1, 0.9, 0], [0, 1, 0], [0.5, 0, 0.4]]
    found = fit_calibration(leaked, Targets(labels, np.arange(5000)), True, True)
    actual = softmax(found.apply_gains(leaked) + found.offsets, axis=1)
    assert abs(actual - softmax(evidence, axis=1)).mean() < 0.02
    assert (
        np.mean(leaked.argmax(axis=1) == labels) < np.mean(actual.argmax(axis=1) == labels) - 0.05
    )


@pytest.mark.parametrize("recipe", ["paper", "fast"])
@pytest.mark.parametrize("counts", [(1, 1), (2, 1, 1), (3, 2), (20, 20, 4)])
def test_probabilities_agree_with_predictions_however_few_the_images(recipe, counts):
    labels = np.repeat(range(len(counts)), counts)
    images, _ = plant_shapes([BARS, CHECKS, ARROW], labels)
    model = make_small_recipe(recipe).fit(images, labels)
    probabilities = model.predict_proba(images)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(images))
    assert_array_equal(model.predict(images), labels)


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_a_map_sums_to_the_score_and_finds_a_planted_object(recipe):
    labels = np.arange(102) % 3
    images, positions = plant_shapes([BARS, CHECKS, BARS.T], labels)
    model = make_small_recipe(recipe).fit(images[:90], labels[:90])
    maps = model.explain(images[90:])
    constants = (
        model.calibration_.apply_gains(model.classifier_.intercept_) + model.calibration_.offsets
    )
    assert maps.shape == (12, 3, 48, 48)
    assert_allclose(maps.sum((2, 3)) + constants, model.decision_function(images[90:]), atol=1e-3)
    for evidence, label, (y, x) in zip(maps, labels[90:], positions[90:], strict=True):
        row, column = np.unravel_index(evidence[label].argmax(), (48, 48))
        assert y - 4 <= row < y + 16 and x - 4 <= column < x + 16  # within half a patch


@pytest.mark.parametrize("recipe", ["paper", "fast"])
def test_files_pillow_images_and_arrays_of_any_size_get_the_same_scores(recipe, small, tmp_path):
    model = make_small_recipe(recipe).fit(small.train_images[:20], small.train_labels[:20])
    resized_images = [
        Image.fromarray(small.test_images[i]).resize((40 + 30 * i, 70)) for i in range(3)
    ]
    for i, image in enumerate(resized_images):
        image.save(tmp_path / f"{i}.png")
    expected = model.predict_proba(sorted(tmp_path.iterdir()))
    mixed = [str(tmp_path / "0.png"), resized_images[1], np.asarray(resized_images[2])]
    assert_array_equal(model.predict_proba(mixed), expected)
    assert_allclose(model.predict_proba(resized_images[2]), expected[2:], atol=1e-4)
