"""A fit on the shared encoding is the fit that the estimator makes, and sees no other labels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fvrepro.pipeline.targets import Targets
from fvrepro.training.trainer import Trainer
from tests.pipeline.test_defaults import make_small_recipe


@pytest.fixture(autouse=True)
def share_the_encoding(monkeypatch):
    monkeypatch.setattr("fvrepro.training.trainer.MAX_TINY_SET_SIZE", 0)


def make_trainer(recipe, small):
    images = np.concatenate([small.train_images[:38], small.train_images[:2]])  # a singular Gram
    preparation, images, _ = recipe.prepare_training_set(images, np.arange(40) % 2)
    groups = np.arange(40) % 38
    return (
        Trainer(recipe, preparation, images, 40),
        images,
        Targets(small.train_labels[groups], groups),
    )


@pytest.mark.parametrize(
    ("name", "options", "max_factor_size"),
    [
        ("fast", {}, 10_000),
        ("fast", {"classifier__deflation": 0.5, "mirror": True}, 10_000),
        ("fast", {}, 50),
        ("paper", {}, 10_000),
    ],
)
def test_the_final_model_is_the_one_that_fit_gives(
    small, name, options, max_factor_size, monkeypatch
):
    monkeypatch.setattr("fvrepro.training.trainer.MAX_FACTOR_SIZE", max_factor_size)
    recipe = make_small_recipe(name).set_params(**options)
    trainer, images, targets = make_trainer(recipe, small)
    assert trainer.has_embedding == (name == "fast" and max_factor_size > 50)
    actual = trainer.fit(np.arange(40), targets).predict_all(small.test_images[:40])
    model = clone(recipe).fit(images, targets.labels, groups=targets.groups)
    expected = model.predict_all(small.test_images[:40])
    assert_allclose(actual.probabilities, expected.probabilities, atol=1e-3)
    assert_array_equal(actual.unfamiliar, expected.unfamiliar)


@pytest.mark.parametrize("name", ["fast", "paper"])
def test_a_fold_ignores_the_held_out_labels(small, name):
    trainer, _, targets = make_trainer(make_small_recipe(name), small)
    shuffled = Targets(np.r_[targets.labels[:28], targets.labels[:27:-1]], targets.groups)
    first, second = (
        trainer.predict(trainer.fit(np.arange(28), each), np.arange(28, 40))[1]
        for each in (targets, shuffled)
    )
    assert (shuffled.labels != targets.labels).any()
    assert_array_equal(first, second)
