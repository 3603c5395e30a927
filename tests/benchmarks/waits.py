"""Time file reading, the classifiers, Figure 5 and compilation, each against a baseline."""

import os
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import fvrepro
from fvrepro.images.preparation import Preparation
from tests.benchmarks.harness import (
    data_option,
    measure_min_seconds,
    record_option,
    report_tables,
    time_call,
)


def time_jpeg_reading(images, directory):
    random, paths = np.random.default_rng(0), [Path(directory, f"{i}.jpg") for i in range(4)]
    for image, path in zip(images, paths, strict=False):
        large = np.array(Image.fromarray(image // 2).resize((4000, 3000)))
        noise = random.integers(0, 14, (3000, 4000, 1), np.uint8)
        Image.fromarray(large + noise).save(path, quality=90)
    paths *= 8

    def read_draft(path):
        with Image.open(path) as image:
            image.draft("RGB", (96, 96))
            return np.asarray(image.resize((96, 96), Image.Resampling.LANCZOS))

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        peer_seconds = measure_min_seconds(lambda: list(pool.map(read_draft, paths)), 2)
    our_seconds = measure_min_seconds(lambda: Preparation.learn(paths), 2)
    return "Read 32 JPEGs of 12 megapixels", "Pillow's draft mode", our_seconds, peer_seconds


def time_classifiers():
    random = np.random.default_rng(0)
    for n, d, n_classes in (60, 2000, 3), (2000, 10_000, 1000):
        y = np.arange(n) % n_classes
        x = random.normal(size=(n, d)) + random.normal(0, 0.3, (n_classes, d))[y]
        x = (x / np.sqrt(d)).astype(np.float32)
        pairs = {
            "Softmax": (fvrepro.SoftmaxClassifier(), LogisticRegression(C=1000, tol=1e-6)),
            "Ridge": (fvrepro.RidgeClassifier(), RidgeClassifier(0.05)),
        }
        for name, models in pairs.items():
            times = [measure_min_seconds(partial(model.fit, x, y), 0.5) for model in models]
            yield f"{name}: {n:,} vectors, {n_classes:,} classes", "scikit-learn", *times


def time_figure_5(data):
    def make_model(**options):
        encoder = fvrepro.PatchFisherEncoder(0, **options)
        return fvrepro.ImageClassifier(encoder, fvrepro.SoftmaxClassifier())

    grids = {690: (3, 4), 900: (3, 3), 1035: (2, 4), 1350: (3, 2), 2025: (2, 2)}
    dense = {n: make_model(sampling="dense", step=step) for n, step in grids.items()}
    sampled = {
        (s, n): make_model(sampling=s, n_patches=n) for s in ("random", "saliency") for n in grids
    }
    run = partial(fvrepro.evaluate, data=data, folds=1)
    dense_seconds = time_call(lambda: run(dense))[0]  # Dense grids cannot share a vocabulary.
    our_seconds = time_call(lambda: run(sampled))[0]
    peer_seconds = time_call(lambda: [run({name: model}) for name, model in sampled.items()])[0]
    return (
        "A fold of Figure 5",
        "each point alone",
        dense_seconds + our_seconds,
        dense_seconds + peer_seconds,
    )


def time_first_run(directory):
    script = (
        "import fvrepro; data = fvrepro.load_dataset('demo'); "
        "fvrepro.make_classifier('fast').fit(data.train_images[:18], data.train_labels[:18])"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": directory}
    run = partial(subprocess.run, [sys.executable, "-c", script], check=True, env=environment)
    return "The first run, which compiles", "the second run", time_call(run)[0], time_call(run)[0]


@click.command()
@data_option
@record_option
def main(data, record):
    warnings.filterwarnings("ignore", "The number of unique classes")
    data = fvrepro.load_dataset(data)
    with tempfile.TemporaryDirectory() as directory:
        rows = [
            time_jpeg_reading(data.train_images, directory),
            *time_classifiers(),
            time_first_run(directory),
        ]
    rows.append(time_figure_5(data))
    names = "work", "peer", "our_seconds", "peer_seconds"
    rows = [dict(zip(names, row, strict=True)) for row in rows]
    report_tables("bench_waits", {"bench_waits": rows}, record, data=data.kind)


if __name__ == "__main__":
    main()
