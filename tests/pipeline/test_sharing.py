"""Models that share an encoding, against the same models fitted separately."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fvrepro import ImageClassifier, PatchFisherEncoder, SoftmaxClassifier
from fvrepro.pipeline.sharing import fit_together, predict_together


def make_model(**parameters):
    return ImageClassifier(PatchFisherEncoder(n_components=2, **parameters), SoftmaxClassifier())


def mask_top_left(images):
    mask = np.zeros(images.shape[:3])
    mask[:, :16, :16] = 1  # 256 patches overlap it
    return mask


@pytest.mark.parametrize(
    "variants",
    [
        [{"levels": 1}, {"levels": 0}],
        [{"levels": 0, "saliency": mask_top_left, "n_patches": n} for n in (600, 200, 300)],
    ],
    ids=["levels", "patch counts on both sides of a mask's size"],
)
def test_shared_models_match_separate_fits(small, variants):
    images, labels = small.train_images[:40], np.array(list("abcd"))[small.train_labels[:40]]
    test_images = small.test_images[:70]  # more than one batch
    models = [make_model(**parameters) for parameters in variants]
    fit_together(models, images, labels)
    for model, predictions in zip(models, predict_together(models, test_images), strict=True):
        expected = clone(model).fit(images, labels)
        assert_array_equal(predictions.labels, expected.predict(test_images))
        probabilities = expected.predict_proba(test_images)
        assert_allclose(predictions.confidence, probabilities.max(axis=1), atol=1e-3)
        assert model.novelty_.threshold == pytest.approx(expected.novelty_.threshold)
        assert model.preparation_ == expected.preparation_


def test_every_model_is_validated_before_fitting(small):
    models = [make_model(levels=0), make_model(levels=4)]
    with pytest.raises(ValueError, match="levels must be an integer from 0 to 3, not 4"):
        fit_together(models, small.train_images, small.train_labels)
