"""Small versions of the recorded models, and their scores.

`check.py` runs this script on several commits, so it uses only names that all of them export.
"""

import pickle
import sys
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fvrepro
from fvrepro import (
    Channel,
    ImageClassifier,
    MutualInfoSelector,
    PatchFisherEncoder,
    RidgeClassifier,
    SoftmaxClassifier,
    make_classifier,
)

N_COMPONENTS = 8


def make_paper_model(levels=0, selector=None, C=1000.0, **encoder_parameters):
    encoder = PatchFisherEncoder(levels, **{"n_components": N_COMPONENTS} | encoder_parameters)
    return ImageClassifier(encoder, SoftmaxClassifier(C), selector=selector)


def make_small_recipe(recipe, channels=None, **parameters):
    model = make_classifier(recipe).set_params(**parameters)
    if recipe == "paper":
        return model.set_params(encoder__n_components=N_COMPONENTS)
    channels = channels or model.encoder.channels
    return model.set_params(
        encoder__channels=[replace(c, n_components=c.n_components // 16) for c in channels]
    )


def evaluate_models(models, dataset, folds=1, split="test"):
    """Return each model's scores from `evaluate`, whose models share their encodings."""
    results = fvrepro.evaluate(
        models,
        dataset,
        folds,
        split,
        inspect=lambda model: model.decision_function(dataset.test_images[:6]),
    )
    scores = {}
    for name, rows in results.groupby("model", sort=False):
        scores[f"{name}: decision_function"] = rows["inspected"].iloc[0]
        for column in "image", "predicted", "confidence":
            scores[f"{name}: {column}"] = rows[column].to_numpy(float)
    if folds > 1:
        first, *_, last = models
        scores["compare"] = np.array(fvrepro.compare(results, first, last))
        scores["compare: printed"] = np.array(fvrepro.compare(results, first, printed=50))
    return scores


def score_one_page(dataset):
    return evaluate_models({"level 0": make_paper_model(0, MutualInfoSelector(0.7))}, dataset)


def compute_gradient_saliency(images):
    return np.hypot(*np.gradient(images.mean(axis=3), axis=(1, 2)))


def score_sampling(dataset):
    models = {
        f"{sampling} {n_patches}": make_paper_model(sampling=sampling, n_patches=n_patches)
        for sampling in ("random", "saliency")
        for n_patches in (690, 2025, 4005)
    }
    models["dense"] = make_paper_model(sampling="dense", step=(3, 4))
    models["function"] = make_paper_model(saliency=compute_gradient_saliency, n_patches=690)
    return evaluate_models(models, dataset)


def score_sweep(dataset):
    models = {
        f"{method} {quantile}": make_paper_model(saliency=method, saliency_quantile=quantile)
        for method, quantile in (("sdsp", 0.7), ("spectral", 0.1))
    }
    return evaluate_models(models, dataset, split="validation")


def score_evidence(dataset):
    model = make_paper_model().fit(dataset.train_images, dataset.train_labels)
    return {"explain": model.explain(dataset.test_images[:2])}


def compute_column_ranges(vectors, labels):
    return np.ptp(vectors, axis=0)


def score_selection(dataset):
    selectors = {f"mi {ratio}": MutualInfoSelector(ratio) for ratio in (0.9, 0.7, 0.1)}
    selectors["ignore"] = MutualInfoSelector(0.7, zeros="ignore")
    selectors["k best"] = SelectKBest(compute_column_ranges, k=500)
    selectors["sign"] = FunctionTransformer(np.sign)
    return evaluate_models({k: make_paper_model(2, v) for k, v in selectors.items()}, dataset)


def score_regions(dataset):
    encoder = PatchFisherEncoder(levels=0, n_components=256)
    vectors = encoder.fit_transform(dataset.train_images)
    selector = MutualInfoSelector().fit(vectors, dataset.train_labels)
    vocabulary = encoder.vocabularies_[0]
    return {"vectors": vectors[:6], "scores_": selector.scores_, "means_": vocabulary.gmm.means_}


def score_pyramid(dataset):
    models = {
        f"levels {levels}, {selector}": make_paper_model(levels, selector)
        for levels in range(4)
        for selector in (None, MutualInfoSelector(0.7))
    }
    return evaluate_models(models, dataset)


def flatten_pixels(images):
    return images[:, ::2, ::2].reshape(len(images), -1) / np.float32(255)


def score_comparison(dataset):
    models = {
        "ridge": make_pipeline(FunctionTransformer(flatten_pixels), RidgeClassifier(100)),
        "paper": make_paper_model(2, MutualInfoSelector(0.7)),
    }
    return evaluate_models(models, dataset, folds=2)


def score_rivals(dataset):
    descriptor_sets = dataset.train_images.reshape(-1, 96 * 12, 24) / np.float32(255)
    gmm = fvrepro.DiagonalGMM(N_COMPONENTS, max_iter=25, variance_floor=0.01, random_state=0)
    gmm.fit(descriptor_sets[:, ::8].reshape(-1, 24))
    vectors = np.array([fvrepro.fisher_vector(x, gmm, improved=False) for x in descriptor_sets])
    softmax = SoftmaxClassifier(10).fit(vectors, dataset.train_labels)
    return {"fisher_vector": vectors, "softmax": softmax.decision_function(vectors)}


def score_ablations(dataset):
    changes = [
        {"standardize": "patch"},
        {"normalize": False},
        {"cutoff": 1e-4},
        {"variance_floor": 1e-4},
        {"max_iter": 100},
        {"vocabulary_patches": 500},
        {"C": 10},
        {"random_state": 2**31 + 1},
        {"levels": 1, "membership": "centre"},
    ]
    models = {str(change): make_paper_model(**change) for change in changes}
    return evaluate_models(models, dataset, split="validation")


def score_zca(dataset):
    return evaluate_models({f"zca {z}": make_paper_model(zca=z) for z in (False, True)}, dataset)


def score_seeds(dataset):
    models = {f"levels {levels}": make_paper_model(levels, random_state=1) for levels in (0, 1)}
    return evaluate_models(models, dataset)


def score_steps(dataset):
    plain = Channel("colour", patch_size=8, n_dims=46, stride=2, balance=False)
    channels = [replace(c, figure=False) for c in make_classifier("best").encoder.channels[:3]]
    head = {"mirror": False, "calibrate": True, "classifier__deflation": 0.0}
    models = {
        "ridge": make_paper_model().set_params(classifier=RidgeClassifier()),
        "one vocabulary": make_small_recipe("best", [plain], **head),
        "three channels": make_small_recipe("best", channels, **head),
        "mirrored": make_small_recipe("best", channels[:1], **head | {"mirror": True}),
    }
    return evaluate_models(models, dataset, split="validation")


def score_recipes(dataset):
    models = {recipe: make_small_recipe(recipe) for recipe in ("paper", "fast", "best")}
    # `best` quantizes training vectors of over 1 GiB, as on STL-10. Small maps keep this quick.
    wide = Channel("colour", patch_size=8, n_dims=190, n_components=128, side=12, figure=True)
    n_channels = 2**30 // (4 * 2 * len(dataset.folds[0]) * wide.n_features) + 1
    models["quantized"] = make_classifier("best").set_params(encoder__channels=[wide] * n_channels)
    return evaluate_models(models, dataset)


def score_unmirrored(dataset):
    return evaluate_models({"best": make_small_recipe("best", mirror=False)}, dataset)


def score_domains(dataset):
    return evaluate_models({name: make_classifier(name) for name in ("texture", "auto")}, dataset)


def score_large_training_set(dataset):
    """Cover the choice of mirroring on a sample (over 2,500 images), and the other solvers."""
    n_images = len(dataset.train_images)
    tiles = dataset.train_images.reshape(n_images, 6, 16, 6, 16, 3).swapaxes(2, 3)
    tiles, labels = tiles.reshape(-1, 16, 16, 3), dataset.train_labels.repeat(36)
    channel = Channel("colour", patch_size=4, n_dims=6, n_components=4, side=16, stride=2)
    model = make_classifier("fast").set_params(encoder__channels=[channel])
    scores = {"mirroring": model.fit(tiles[:2600], labels[:2600]).decision_function(tiles)}
    # Over 10,000 rows and columns, the ridge uses its iterative solver.
    pixels = np.resize(tiles.reshape(len(tiles), -1), (10_001, 768)) / np.float32(255)
    vectors = pixels[:, np.arange(10_001) % 768] / np.float32(100)
    ridge = RidgeClassifier().fit(vectors, np.resize(labels % 3, 10_001))
    return scores | {"iterative": ridge.decision_function(vectors[:100])}


# For each experiment in provenance.json: what records it, and the function that scores it.
EXPERIMENTS = {
    "one_page": ("05b_one_page", score_one_page),
    "sampling": ("06_sampling", score_sampling),
    "sweep": ("06_sampling", score_sweep),
    "evidence": ("06_sampling", score_evidence),
    "selection": ("07_selection", score_selection),
    "signs": ("07_selection", score_selection),
    "regions": ("07_selection", score_regions),
    "pyramid": ("08_spatial_levels", score_pyramid),
    "comparison": ("09_comparison", score_comparison),
    "rivals": ("09b_rivals", score_rivals),
    "ablations": ("10_readings", score_ablations),
    "zca": ("10_readings", score_zca),
    "seeds": ("10_readings", score_seeds),
    "steps": ("11_beyond", score_steps),
    "calibration": ("11_beyond", score_recipes),
    "recipes": ("11_beyond", score_recipes),
    "unmirrored": ("11_beyond", score_unmirrored),
    "travel": ("benchmark travel", score_recipes),
    "pretrained": ("benchmark pretrained", score_recipes),
    "domains": ("benchmark domains", score_domains),
    "bench_scale": ("benchmark scale", score_large_training_set),
}
TIMING_EXPERIMENTS = {
    "bench_profiles",
    "bench_sets",
    "bench_stages",
    "bench_waits",
    "selection_cost",
}


def main(source_directory, dataset_path, output_path, *experiments):
    if not Path(fvrepro.__file__).is_relative_to(Path(source_directory, "fvrepro")):
        sys.exit(f"fvrepro was imported from {fvrepro.__file__}, not from {source_directory}")
    warnings.simplefilter("ignore")
    dataset = fvrepro.Dataset(**pickle.loads(Path(dataset_path).read_bytes()))
    run_once = cache(lambda function: function(dataset))
    scores = {experiment: run_once(EXPERIMENTS[experiment][1]) for experiment in experiments}
    Path(output_path).write_bytes(pickle.dumps(scores))


if __name__ == "__main__":
    main(*sys.argv[1:])
