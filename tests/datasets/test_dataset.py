"""`Dataset` validates its fields, so that no evaluation silently scores the wrong images."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from fvrepro import DataError, Dataset, evaluate

IMAGES = np.zeros((6, 8, 8, 3), np.uint8)
MASK = np.array([True, False, True, True, False, True])


@pytest.fixture
def data():
    labels = np.arange(6) % 2
    return Dataset(IMAGES, labels, IMAGES[:2], labels[:2], [np.arange(4)], ["a", "b"], "folder", "")


@pytest.mark.parametrize("fold", [MASK, MASK.tolist(), [0, 2, 3, 5], (0, 2, 3, 5)])
def test_validation_scores_the_images_outside_the_fold(data, fold):
    results = evaluate({"a": DummyClassifier()}, replace(data, folds=[fold]), split="validation")
    assert results["image"].tolist() == [1, 4]


def test_lists_are_converted_to_arrays(data):
    from_lists = replace(data, train_images=list(IMAGES), train_labels=[0, 1] * 3)
    assert from_lists.checksum == data.checksum
    assert from_lists.train_labels[from_lists.folds[0]].tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"folds": [MASK[:5]]}, r"folds\[0\] is a Boolean mask of shape \(5,\).* 6 training"),
        ({"folds": [MASK.astype(int)]}, "repeats the index 1.*dtype bool"),
        ({"folds": [[0, 1], [0, 6]]}, r"folds\[1\] contains 6.* 0 to 5"),
        ({"folds": [[0, -1]]}, "contains -1"),
        ({"folds": [[0.0, 1.0]]}, "integer indices.* not float64"),
        ({"folds": [[]]}, "selects no training image"),
        ({"folds": []}, "at least one fold"),
        ({"folds": np.arange(4)}, r"folds\[0\] must be a 1-D array"),
        ({"folds": [([0, 1, 2], [3, 4])]}, "differ in shape"),
        ({"train_labels": [0, 1]}, "train_labels has 2 elements, but train_images has 6"),
        ({"train_labels": [1, 2] * 3}, "train_labels contains 2.*class_names are 0 to 1"),
        ({"test_labels": ["a", "b"]}, "test_labels must be .* integer indices into class_names"),
        ({"test_labels": np.eye(2, dtype=int)}, r"test_labels .* shape \(2, 2\)"),
        ({"test_images": ["a.png", "b.png"]}, "test_images must be numbers"),
        ({"test_paths": ["a.png"]}, "test_paths has 1 elements"),
        ({"train_groups": np.arange(5)}, "train_groups has 5 elements"),
        ({"class_names": ["a", "a"]}, "class_names must be distinct"),
    ],
)
def test_an_invalid_field_is_named(data, fields, message):
    with pytest.raises(DataError, match=message):
        replace(data, **fields)


def test_a_pickle_without_paths_and_groups_opens_and_its_masks_become_indices(data):
    for name in "train_paths", "test_paths", "train_groups", "test_groups":
        del vars(data)[name]
    vars(data)["folds"] = [MASK]
    restored = pickle.loads(pickle.dumps(data))
    assert restored.test_paths is None and restored.train_groups is None
    assert restored.folds[0].tolist() == [0, 2, 3, 5]
