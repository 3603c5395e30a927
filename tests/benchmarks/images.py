"""The benchmarks' data sets, each with one fold."""

import gzip
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import skimage.data
from scipy.ndimage import affine_transform
from skimage.color import rgb2gray

import fvrepro

# Where Debian's dataset-fashion-mnist puts the four idx files.
FASHION_MNIST_DIRECTORY = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
PHOTOGRAPHS = "brick", "grass", "gravel", "moon", "immunohistochemistry", "chelsea", "coins"


def _make_dataset(train, test):
    names = [str(label) for label in np.unique(train[1])]
    return fvrepro.Dataset(*train, *test, [np.arange(len(train[1]))], names, "folder", "")


def load_fashion_mnist(n_train, n_test=10_000):
    def read_split(split, n):
        images, labels = (
            gzip.decompress((FASHION_MNIST_DIRECTORY / f"{split}-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        images = np.frombuffer(images, "u1", offset=16).reshape(-1, 28, 28, 1)[:n]
        return images.repeat(3, axis=3), np.frombuffer(labels, "u1", offset=8)[:n]

    return _make_dataset(read_split("train", n_train), read_split("t10k", n_test))


def make_textures(seed=0):
    """Return rotated, scaled and noisy 48 x 48 grey crops of seven of scikit-image's photographs.

    Training crops come from a photograph's left half, and test crops from its right.
    """
    random, halves = np.random.default_rng(seed), []
    for name in PHOTOGRAPHS:
        photograph = getattr(skimage.data, name)()
        halves.append(
            np.array_split(rgb2gray(photograph) if photograph.ndim == 3 else photograph, 2, 1)
        )

    def make_crop(half):
        angle, scale = random.uniform(0, 2 * np.pi), random.uniform(0.6, 1.4)
        matrix = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        corner = random.uniform(48, np.subtract(half.shape, 48)) - matrix @ [24, 24]
        values = affine_transform(half.astype(float), matrix, corner, (48, 48), order=1)
        values = 128 + 40 * (values - values.mean()) / values.std() + random.normal(0, 8, (48, 48))
        return values.clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)

    def make_split(half_index, images_per_class):
        labels = np.arange(len(halves)).repeat(images_per_class)
        return np.array([make_crop(halves[label][half_index]) for label in labels]), labels

    return _make_dataset(make_split(0, 40), make_split(1, 150))


def load_first_fold(path, images_per_class=None, n_test=None):
    """Load the first fold, with at most `images_per_class`, and the first `n_test` test images."""
    data = fvrepro.load_dataset(path)
    fold = data.folds[0]
    classes = [fold[data.train_labels[fold] == label] for label in range(len(data.class_names))]
    return replace(
        data,
        test_images=data.test_images[:n_test],
        test_labels=data.test_labels[:n_test],
        folds=[np.sort(np.concatenate([rows[:images_per_class] for rows in classes]))],
    )


def load_full_training_set(path):
    """Load all the training images as one fold."""
    data = fvrepro.load_dataset(path)
    return replace(data, folds=[np.arange(len(data.train_labels))])
