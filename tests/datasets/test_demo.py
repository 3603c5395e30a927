"""The demo set is the same everywhere, and shows what the chapters teach."""

import numpy as np

import fvrepro


def test_the_demo_set_is_the_same_on_every_processor_and_version(demo):
    assert demo.train_images.shape == (288, 96, 96, 3)
    assert np.bincount(demo.test_labels).tolist() == [45] * 9
    assert all(np.bincount(demo.train_labels[fold]).tolist() == [16] * 9 for fold in demo.folds)
    assert demo.train_groups is None and demo.test_groups is None
    assert demo.checksum.startswith("2c5ffbab7bfb0dc5")


def test_no_demo_image_is_drawn_twice(demo):
    images = np.concatenate([demo.train_images, demo.test_images])
    assert len({image.tobytes() for image in images}) == len(images)


def test_patches_and_layout_both_help_on_the_demo_set(demo):
    def compute_accuracy(**settings):
        encoder = fvrepro.PatchFisherEncoder(n_components=16, **settings)
        model = fvrepro.ImageClassifier(encoder, fvrepro.SoftmaxClassifier())
        model.fit(demo.train_images[demo.folds[0]], demo.train_labels[demo.folds[0]])
        return model.score(demo.test_images, demo.test_labels)

    sparse, full = compute_accuracy(levels=0, n_patches=690), compute_accuracy(levels=0)
    assert 0.3 < sparse < full - 0.03
    assert full + 0.08 < compute_accuracy(levels=2) < 0.95
