import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from sklearn.utils import get_tags
from threadpoolctl import threadpool_info

from fvrepro import (
    Channel,
    ChannelEncoder,
    ImageClassifier,
    MutualInfoSelector,
    PatchFisherEncoder,
    SoftmaxClassifier,
    make_classifier,
)
from fvrepro.pipeline import RECIPES


def make_small_paper_recipe():
    return make_classifier("paper").set_params(encoder__n_components=8)


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipes_learn_grey_oblong_images_with_text_labels_and_survive_pickling(small, recipe):
    names = np.array(small.class_names)
    train, test = (x[:64, :, :36, 1] for x in (small.train_images, small.test_images))
    classifier = clone(make_small_paper_recipe() if recipe == "paper" else make_classifier(recipe))
    classifier.fit(train, names[small.train_labels[:64]])
    assert classifier.score(test, names[small.test_labels[:64]]) > 0.45  # chance is 0.25
    restored = pickle.loads(pickle.dumps(classifier))
    assert_allclose(
        restored.decision_function(test[:5]), classifier.decision_function(test[:20])[:5], atol=1e-4
    )


def test_the_paper_recipe_is_the_plain_pipeline(small):
    parts = PatchFisherEncoder(n_components=8), MutualInfoSelector(0.7), SoftmaxClassifier()
    actual, expected = (
        m.fit(small.train_images, small.train_labels)
        for m in (make_small_paper_recipe().set_params(calibrate=False), make_pipeline(*parts))
    )
    assert_allclose(
        actual.predict_proba(small.test_images),
        expected.predict_proba(small.test_images),
        atol=1e-4,
    )


def test_mirroring_teaches_the_mirrored_images(small):
    classifier = make_small_paper_recipe().set_params(mirror=True, encoder__levels=1)
    labels = np.random.default_rng(0).integers(
        4, size=len(small.train_labels)
    )  # nothing to learn but the images
    assert (
        classifier.fit(small.train_images, labels).score(small.train_images[:, :, ::-1], labels)
        == 1
    )
    classifier.set_params(mirror=False).fit(small.train_images, labels)
    assert classifier.score(small.train_images[:, :, ::-1], labels) < 0.9


def test_grid_search_reaches_the_parts(small):
    grid = {"encoder__n_patches": [1, None], "selector__ratio": [0.5]}
    search = GridSearchCV(make_small_paper_recipe(), grid, cv=2).fit(
        small.train_images, small.train_labels
    )
    assert search.best_params_["encoder__n_patches"] is None  # one patch a region says little
    assert search.best_estimator_.selector_.ratio == 0.5


def test_callers_threads_get_the_same_answers_and_blas_is_left_as_found(small):
    classifier = make_small_paper_recipe().fit(small.train_images, small.train_labels)
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(classifier.predict, [small.test_images] * 4))
    assert_array_equal(answers, [classifier.predict(small.test_images)] * 4)
    assert threadpool_info() == before


def compute_mean_colors(images):
    return images.reshape(len(images), 4, -1, 3).mean(axis=2).reshape(len(images), -1) / 255


@pytest.mark.parametrize("options", [{}, {"mirror": "auto", "class_weight": "balanced"}])
@pytest.mark.parametrize("classifier", [KNeighborsClassifier(3), LinearSVC(), SoftmaxClassifier()])
def test_any_transformer_and_classifier_can_be_searched_by_roc_auc(small, classifier, options):
    model = ImageClassifier(FunctionTransformer(compute_mean_colors), classifier, **options)
    for method in "decision_function", "predict_proba":
        assert hasattr(model, method) == bool(options or hasattr(classifier, method))
    darker = np.arange(len(small.train_labels)) % 2
    images = small.train_images // (1 + darker[:, None, None, None]).astype(np.uint8)
    assert cross_val_score(model, images, darker, scoring="roc_auc", cv=2).min() > 0.99


def test_sample_weights_reach_the_classifier_and_zero_leaves_an_image_out(small):
    images, labels, weights = small.train_images, small.train_labels, np.arange(128) % 3
    model = ImageClassifier(
        FunctionTransformer(compute_mean_colors), SoftmaxClassifier(), mirror=True
    )
    repeated = clone(model).fit(images.repeat(weights, axis=0), labels.repeat(weights))
    model.fit(images, labels, weights)
    assert_allclose(model.predict_proba(images), repeated.predict_proba(images), atol=1e-3)
    weighted = make_small_paper_recipe().fit(images, labels, weights > 0)
    without = make_small_paper_recipe().fit(images[weights > 0], labels[weights > 0])
    assert_array_equal(weighted.predict_proba(images), without.predict_proba(images))


@pytest.mark.parametrize(
    "encoder",
    [PatchFisherEncoder(0, n_components=2), ChannelEncoder([Channel("grey", 3, 4, 2, side=24)])],
)
def test_encoders_name_their_features_and_give_data_frames(small, encoder):
    images, labels = small.train_images[:20], small.train_labels[:20]
    frame = clone(encoder).set_output(transform="pandas").fit_transform(images)
    fitted = clone(encoder).fit(images)
    assert list(frame) == list(fitted.get_feature_names_out()) and frame.columns.is_unique
    assert_array_equal(frame, fitted.transform(images))
    assert not get_tags(encoder).input_tags.two_d_array
    model = ImageClassifier(encoder, SoftmaxClassifier(), selector=MutualInfoSelector())
    expected = model.fit(images, labels).predict_proba(images)
    with config_context(transform_output="pandas"):
        assert_allclose(model.fit(images, labels).predict_proba(images), expected, atol=1e-4)


def test_bad_calls_are_refused(small):
    with pytest.raises(ValueError, match="'paper', 'fast', 'best'"):
        make_classifier("fastest")
    with pytest.raises(ValueError, match="inconsistent"):
        make_classifier().fit(small.train_images, small.train_labels[1:])
    with pytest.raises(ValueError, match="two classes"):
        make_classifier().fit(small.train_images, 0 * small.train_labels)
