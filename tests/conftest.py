import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import fvrepro

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def demo():
    return fvrepro.load_dataset("demo")


@pytest.fixture(scope="session")
def small(demo):
    """Four classes of the demo set at 48 x 48."""
    is_train, is_test = demo.train_labels < 4, demo.test_labels < 4
    return fvrepro.Dataset(
        demo.train_images[is_train][:, ::2, ::2].copy(),
        demo.train_labels[is_train],
        demo.test_images[is_test][:, ::2, ::2].copy(),
        demo.test_labels[is_test],
        [np.arange(0, 40), np.arange(20, 60), np.arange(40, 80)],
        demo.class_names[:4],
        "folder",
        "",
    )


@pytest.fixture
def write_image_directory(small, tmp_path):
    """Write `counts[name]` images into a subdirectory for each name, and return their root."""

    def write_images(counts, root="images"):
        for label, (name, count) in enumerate(counts.items()):
            directory = tmp_path / root / name
            directory.mkdir(parents=True)
            images = small.train_images[small.train_labels == label % 4][:count]
            for index, image in enumerate(images):
                Image.fromarray(image).save(directory / f"{index}.png")
        return tmp_path / root

    return write_images
