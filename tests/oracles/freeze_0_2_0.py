"""Write the pickles and model files of version 0.2.0, with their outputs, to one archive.

It ran once, with that version installed. The archive is never regenerated.
"""

import pickle
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

import fvrepro

ARCHIVE_PATH = Path(__file__).parents[1] / "data" / "released" / "0.2.0.zip"
METHODS = [
    "transform",
    "predict",
    "predict_proba",
    "decision_function",
    "explain",
    "corners",
    "descriptors",
]


def make_small_classifier(recipe):
    model = fvrepro.make_classifier(recipe)
    if recipe == "paper":
        return model.set_params(encoder__levels=1, encoder__n_components=2, encoder__patch_size=3)
    channels = [replace(c, n_dims=4, n_components=2, side=48) for c in model.encoder.channels]
    return model.set_params(encoder__channels=channels)


def make_patch_encoder(**parameters):
    return fvrepro.PatchFisherEncoder(levels=0, n_components=3, patch_size=3, **parameters)


def convert_to_16_bits(images):
    return images[..., 1].astype(np.uint16) * 9 + 1000


def load_16_bit_dataset(directory):
    for index, (image, label) in enumerate(zip(convert_to_16_bits(images), labels, strict=True)):
        Path(directory, label).mkdir(exist_ok=True)
        tifffile.imwrite(Path(directory, label, f"{index}.tif"), image)
    return fvrepro.load_dataset(directory)


demo = fvrepro.load_dataset("demo")
rows = np.concatenate([np.flatnonzero(demo.train_labels == k)[: 14 - 3 * k] for k in range(3)])
images, labels = demo.train_images[rows, ::3, ::3], np.array(list("abc"))[demo.train_labels[rows]]
test_images = demo.test_images[:2, ::3, ::3]
vectors = np.random.default_rng(0).normal(size=(len(labels), 5))

on_images = images, labels, test_images
on_deep_images = convert_to_16_bits(images), labels, convert_to_16_bits(test_images)
on_vectors = vectors, labels, vectors[:6]
softmax, ridge = fvrepro.SoftmaxClassifier(), fvrepro.RidgeClassifier()
variant_encoder = make_patch_encoder(
    saliency="spectral", membership="centre", standardize="patch", zca=True, n_patches=50
)
cases = {
    "paper": (make_small_classifier("paper"), *on_images),
    "fast": (make_small_classifier("fast"), *on_images),
    "best": (make_small_classifier("best"), *on_images),
    "paper-16-bit": (make_small_classifier("paper"), *on_deep_images),
    "fast-16-bit": (make_small_classifier("fast"), *on_deep_images),
    "fast-binary": (make_small_classifier("fast"), images, labels == "a", test_images),
    "fast-resized": (make_small_classifier("fast"), images[:, 4:], labels, demo.test_images[:1]),
    "dense-uncalibrated": (
        fvrepro.ImageClassifier(make_patch_encoder(sampling="dense"), ridge, mirror=True),
        *on_images,
    ),
    "spectral-balanced": (
        fvrepro.ImageClassifier(variant_encoder, softmax, class_weight="balanced"),
        *on_images,
    ),
    "logistic": (fvrepro.ImageClassifier(make_patch_encoder(), LogisticRegression()), *on_images),
    "patch-encoder": (make_patch_encoder(), *on_images),
    "channel-encoder": (make_small_classifier("fast").encoder, *on_images),
    "gmm": (fvrepro.DiagonalGMM(2), *on_vectors),
    "selector": (fvrepro.MutualInfoSelector(zeros="ignore"), *on_vectors),
    "softmax": (softmax, *on_vectors),
    "ridge": (fvrepro.RidgeClassifier("auto", deflation=0.5), *on_vectors),
}

with (
    zipfile.ZipFile(ARCHIVE_PATH, "w", zipfile.ZIP_DEFLATED) as archive,
    tempfile.TemporaryDirectory() as directory,
):

    def write_pickle(name, value):
        archive.writestr(f"{name}.pickle", pickle.dumps(value))

    dataset = load_16_bit_dataset(directory)
    write_pickle("dataset", (dataset, dataset.checksum, dataset.train_images.scale))
    write_pickle("training-set", (images, labels, vectors))
    for name, (estimator, X, y, test_input) in cases.items():
        write_pickle(f"unfitted/{name}", estimator)
        write_pickle(f"fitted/{name}", estimator.fit(X, y))
        outputs = {m: getattr(estimator, m)(test_input) for m in METHODS if hasattr(estimator, m)}
        write_pickle(f"outputs/{name}", (test_input, outputs))
        if isinstance(estimator, fvrepro.ImageClassifier) and name != "logistic":
            fvrepro.save_model(estimator, Path(directory, "model.fvr"))
            archive.write(Path(directory, "model.fvr"), f"models/{name}.fvr")

    write_pickle("survey", cases["patch-encoder"][0].survey(test_images))
    models = {c: DummyClassifier(strategy="constant", constant=c) for c in (0, 1)}
    effect = fvrepro.compare(fvrepro.evaluate(models, dataset, folds=2), 0, 1)
    write_pickle("effect", (effect, effect._asdict()))
    write_pickle("public-names", {name: getattr(fvrepro, name) for name in fvrepro.__all__})
