"""Compare fast, texture and auto with DINOv2-small, on each labelled set in a directory.

A set is a subdirectory with `labels.csv`, or with `images/` or itself sorted by class. Each is
cross-validated on four folds of its declared groups, twice.
"""

from functools import cache
from importlib import metadata
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import recall_score
from sklearn.preprocessing import FunctionTransformer, normalize
from transformers import AutoModel

import fvrepro
from fvrepro.datasets.folds import assign_folds
from fvrepro.datasets.table import read_table
from fvrepro.images.duplicates import hash_images
from fvrepro.images.preparation import Preparation
from fvrepro.pipeline.candidates import fit_best_encoder
from tests.benchmarks.harness import record_option, report_tables, time_call
from tests.benchmarks.pretrained import embed_images

NETWORK_SIZE = 224
RECIPES = "fast", "texture"


def read_rows(directory):
    sources = directory / "labels.csv", directory / "images", directory
    rows = read_table(next(source for source in sources if source.exists())).rows
    rows["group"] = rows["group"].where(rows["group"] != "", rows["path"].astype(str))
    return rows[rows.groupby("label")["group"].transform("nunique") >= 4].reset_index(drop=True)


def iter_splits(rows, per_class):
    for seed in range(2):
        folds = assign_folds(rows["label"], rows["group"], 4, seed)
        for fold in range(4):
            training = rows[folds != fold].sample(frac=1, random_state=4 * seed + fold)
            yield training.groupby("label").head(per_class or len(rows)), rows[folds == fold]


def make_network_encoder(paths, network):
    """Return an encoder that looks up the embeddings of `paths`, and their seconds per image."""
    images = Preparation.learn(paths, (NETWORK_SIZE, NETWORK_SIZE))[1]
    seconds, vectors = time_call(lambda: embed_images(images, network, NETWORK_SIZE))
    by_hash = dict(zip(hash_images(images), normalize(vectors), strict=True))
    encoder = FunctionTransformer(lambda batch: np.array([by_hash[h] for h in hash_images(batch)]))
    return encoder, seconds / len(paths)


def fit_network_model(encoder, training):
    """Fit our ridge and calibration, with the weight decay that has the lowest held-out loss."""
    images = Preparation.learn(training["path"], (NETWORK_SIZE, NETWORK_SIZE))[1]
    models = [
        fvrepro.ImageClassifier(
            encoder, fvrepro.RidgeClassifier(alpha), class_weight="balanced", calibrate="matrix"
        ).fit(images, training["label"], groups=training["group"])
        for alpha in (0.001, 0.01, 0.1, 1)
    ]
    return min(models, key=lambda model: model.calibration_.loss)


def fit_recipes(training):
    """Return the two recipes, fitted, and the name of the one that auto keeps."""

    @cache
    def fit_recipe(index, rows):
        subset = training.iloc[list(rows)]
        model = fvrepro.make_classifier(RECIPES[index])
        return model.fit(subset["path"], subset["label"], groups=subset["group"])

    def fit_candidates(rows, indices):
        return [fit_recipe(index, tuple(rows)) for index in indices]

    rows = np.arange(len(training))
    choice, _ = fit_best_encoder(fit_candidates, len(RECIPES), rows, training["label"])
    return dict(zip(RECIPES, fit_candidates(rows, range(2)), strict=True)), RECIPES[choice]


def score_set(rows, per_class, network):
    """Yield each model's balanced accuracy and seconds per prepared image, for each split."""
    encoder, network_seconds = make_network_encoder(rows["path"], network)
    for split, (training, test) in enumerate(iter_splits(rows, per_class), 1):
        models, choice = fit_recipes(training)
        models["DINOv2-small"] = fit_network_model(encoder, training)
        results = {}
        for name, model in models.items():
            images = model.prepare_images(test["path"])
            seconds, predicted = time_call(lambda model=model, images=images: model.predict(images))
            results[name] = {
                "balanced_accuracy": 100 * recall_score(test["label"], predicted, average="macro"),
                "image_seconds": seconds / len(test) if name in RECIPES else network_seconds,
            }
        results["auto"] = results[choice] | {"choice": choice}
        for name, result in results.items():
            yield {"split": split, "n_train": len(training), "model": name} | result


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True)
@click.option(
    "--per-class", type=(str, int), multiple=True, help="A set, and its training images per class."
)
@record_option
def main(data, per_class, record):
    network, results = AutoModel.from_pretrained("facebook/dinov2-small").eval(), []
    for directory in sorted(path for path in data.iterdir() if path.is_dir()):
        for row in score_set(read_rows(directory), dict(per_class).get(directory.name), network):
            results.append({"images": directory.name} | row)
            click.echo(results[-1], err=True)
    versions = {name: metadata.version(name) for name in ("torch", "transformers")}
    report_tables("domains", {"domains": results}, record, **versions)


if __name__ == "__main__":
    main()
