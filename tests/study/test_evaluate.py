"""`evaluate`: its result table, shared encodings, and the cache."""

import os
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import SelectPercentile
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fvrepro
from fvrepro import ImageClassifier, MutualInfoSelector, PatchFisherEncoder, evaluate
from fvrepro.study import fingerprint, scoring
from fvrepro.study.record import RECORD_DIRECTORY, read_tables


def make_model(levels=0, selector=None, classifier=None, **options):
    encoder = PatchFisherEncoder(levels, n_components=3, **options)
    return ImageClassifier(encoder, classifier or fvrepro.SoftmaxClassifier(), selector=selector)


MODELS = {
    (levels, ratio): make_model(levels, MutualInfoSelector(ratio))
    for levels in (0, 2)
    for ratio in (1.0, 0.1, 0.7)
} | {
    "std": make_model(1, SelectPercentile(lambda x, y: x.std(axis=0), percentile=50)),
    "ridge": make_model(2, classifier=fvrepro.RidgeClassifier()),
}


def test_a_shared_encoding_matches_separate_fits(small, computed_jobs):
    results = evaluate(
        MODELS | {"other": make_model(sampling="random")}, small, 1, inspect=lambda m: m
    )
    assert [len(job.models) for job in computed_jobs] == [8, 1]
    fold = small.folds[0]
    for name, model in MODELS.items():
        rows = results[results["model"] == name]
        alone = clone(model).fit(small.train_images[fold], small.train_labels[fold])
        assert_array_equal(rows["predicted"], alone.predict(small.test_images))
        actual, expected = (
            m.decision_function(small.test_images) for m in (rows["inspected"].iloc[0], alone)
        )
        assert_allclose(actual, expected, atol=2e-3)
    assert not hasattr(MODELS["ridge"], "classes_")


@pytest.mark.parametrize(
    "linear", [{}, {"plain": make_model(1)}], ids=["none linear", "one linear"]
)
def test_other_selectors_and_classifiers_share_the_encoding_too(small, computed_jobs, linear):
    models = linear | {
        "changes its input": make_model(1, StandardScaler(copy=False)),
        "signs": make_model(0, FunctionTransformer(np.sign)),
        "neighbours": make_model(1, classifier=KNeighborsClassifier(1)),
    }
    together = evaluate(models, small, 1)
    assert len(computed_jobs) == 1
    alone = pd.concat(evaluate({name: model}, small, 1) for name, model in models.items())
    assert_array_equal(together["predicted"], alone["predicted"])
    assert_allclose(together["confidence"], alone["confidence"], atol=1e-4)


@pytest.mark.filterwarnings("ignore:n_patches=100000 exceeds")
@pytest.mark.parametrize("sampling", ["random", "saliency", "dense"])
def test_patch_counts_share_one_sample_and_match_separate_fits(small, computed_jobs, sampling):
    # n_patches=50 shrinks the GMM's training sample, and 1,500 lowers the saliency threshold.
    models = {n: make_model(sampling=sampling, n_patches=n) for n in (700, 50, 200, 1500, 10**5)}
    together = evaluate(models, small, 1, inspect=lambda model: model.encoder_)
    assert len(computed_jobs) == 1
    for name, model in models.items():
        rows = together[together["model"] == name]
        alone = evaluate({name: model}, small, 1, inspect=lambda model: model.encoder_)
        assert_allclose(rows["confidence"], alone["confidence"], atol=1e-4)
        encoders = rows["inspected"].iloc[0], alone["inspected"].iloc[0]
        assert_array_equal(*(encoder.transform(small.test_images[:2]) for encoder in encoders))


def test_any_classifier_is_scored_on_either_split(small):
    models = {"always 2": DummyClassifier(strategy="constant", constant=2)}
    test, validation = (evaluate(models, small, split=split) for split in ("test", "validation"))
    assert test["fold"].unique().tolist() == [1, 2, 3]
    assert_array_equal(test["correct"], np.tile(small.test_labels == 2, 3))
    for number, fold in enumerate(small.folds, 1):
        rows = validation[validation["fold"] == number]
        assert sorted([*rows["image"], *fold]) == list(range(len(small.train_labels)))
        assert_array_equal(rows["correct"], small.train_labels[rows["image"]] == 2)


def test_validation_omits_the_folds_groups_and_each_row_has_its_group(small):
    train_groups, test_groups = np.arange(len(small.train_labels)) // 3, np.arange(180) // 9 + 100
    data = replace(small, train_groups=train_groups, test_groups=test_groups)
    models = {label: DummyClassifier(strategy="constant", constant=label) for label in (0, 1)}
    validation = evaluate(models, data, 1, split="validation").query("model == 0")
    assert_array_equal(validation["image"], np.arange(42, 128))  # 40 and 41 are related to 39
    assert_array_equal(validation["group"], train_groups[42:])
    grouped, ungrouped = evaluate(models, data), evaluate(models, small)
    assert_array_equal(grouped["group"], np.tile(test_groups, 6))
    assert "group" not in ungrouped
    assert fvrepro.compare(grouped, 0, 1).high > fvrepro.compare(ungrouped, 0, 1).high


class GroupRecorder(DummyClassifier):
    def fit(self, X, y, groups="not passed"):
        self.groups_ = groups
        return super().fit(X, y)


def test_a_folds_groups_go_to_each_model_whose_fit_takes_them(small):
    def inspect_groups(data):
        models = {"takes groups": GroupRecorder(), "takes none": DummyClassifier()}
        results = evaluate(models, data, inspect=lambda model: getattr(model, "groups_", "none"))
        return results.groupby(["model", "fold"])["inspected"].first()["takes groups"]

    groups = np.arange(len(small.train_labels)) // 4
    received = inspect_groups(replace(small, train_groups=groups))
    for actual, fold in zip(received, small.folds, strict=True):
        assert_array_equal(actual, groups[fold])
    assert set(inspect_groups(small)) == {"not passed"}


def test_groups_reach_an_image_classifiers_calibration(small):
    groups, fold = np.arange(len(small.train_labels)) // 8, small.folds[0]
    model = make_model(classifier=fvrepro.RidgeClassifier()).set_params(calibrate=True)
    data = replace(small, train_groups=groups)
    grouped, ungrouped = (evaluate({"a": model}, each, 1)["confidence"] for each in (data, small))
    model.fit(small.train_images[fold], small.train_labels[fold], groups=groups[fold])
    assert_allclose(grouped, model.predict_proba(small.test_images).max(axis=1), atol=1e-5)
    assert not np.allclose(grouped, ungrouped, atol=1e-3)


def test_nothing_fitted_depends_on_a_test_image_or_on_another_fold(small):
    test_images, train_images = small.test_images.copy(), small.train_images.copy()
    test_images[20:], train_images[40:] = 255 - test_images[20:], 0
    labels = small.test_labels[::-1]
    other = replace(small, test_images=test_images, train_images=train_images, test_labels=labels)
    first, second = (evaluate(MODELS, data, 1).query("image < 20") for data in (small, other))
    assert first[["predicted", "confidence"]].equals(second[["predicted", "confidence"]])


def test_a_fold_is_reused_only_for_the_same_data_model_and_code(
    small, tmp_path, computed_jobs, monkeypatch
):
    def is_computed(model=None, data=small, **options):
        computed_jobs.clear()
        evaluate({"any name": model or make_model()}, data, 1, cache=tmp_path, **options)
        return bool(computed_jobs)

    edited_images = small.test_images.copy()
    edited_images[-1, -1, -1, -1] ^= 1
    assert is_computed() and not is_computed(make_model(n_jobs=1))
    assert is_computed(data=replace(small, test_images=edited_images))
    assert is_computed(data=replace(small, folds=small.folds[::-1]))
    for group_size in 2, 4:
        assert is_computed(data=replace(small, train_groups=np.arange(128) // group_size))
    assert is_computed(split="validation") and is_computed(make_model(random_state=1))
    assert is_computed(inspect=repr) and not is_computed(inspect=repr) and not is_computed()
    assert is_computed(inspect=str)
    monkeypatch.setattr(fingerprint, "CODE_DIGEST", "edited")
    assert is_computed()


def test_labels_shuffled_in_place_invalidate_the_cache(small, tmp_path, computed_jobs):
    data = replace(small, train_labels=small.train_labels.copy())
    for _ in range(2):
        evaluate({"a": DummyClassifier()}, data, 1, cache=tmp_path)
        np.random.default_rng(0).shuffle(data.train_labels)
    assert len(computed_jobs) == 2


def test_a_function_that_cannot_be_pickled_runs_uncached(small, tmp_path):
    lock = threading.Lock()

    def get_red_plane(images):
        with lock:
            return images[..., 0]

    models = {"locked": make_model(saliency=get_red_plane), "plain": DummyClassifier()}
    expected = evaluate(models, small, 1)
    with pytest.warns(UserWarning, match="'locked' is not cached: .* lock object"):
        actual = evaluate(models, small, 1, cache=tmp_path)
    assert actual["predicted"].equals(expected["predicted"]) and expected["correct"].any()
    assert len(list(tmp_path.iterdir())) == 1


def test_a_function_that_refers_to_a_cyclic_object_is_cached(small, tmp_path, computed_jobs):
    config = {"plane": 0}
    config["self"] = config
    models = {"a": make_model(saliency=lambda images: images[..., config["self"]["plane"]])}
    first, second = (evaluate(models, small, 1, cache=tmp_path) for _ in range(2))
    assert len(computed_jobs) == 1 and first["confidence"].equals(second["confidence"])
    config["plane"] = 2
    assert not evaluate(models, small, 1, cache=tmp_path)["confidence"].equals(first["confidence"])


def test_a_corrupt_entry_is_recomputed(small, tmp_path):
    expected = evaluate({"a": make_model()}, small, 1, cache=tmp_path)["predicted"]
    (entry,) = tmp_path.iterdir()
    content = entry.read_bytes()
    flipped = [content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in (30, 600, -5)]
    for corrupt in b"", content[:-20], b"text", *flipped:
        entry.write_bytes(corrupt)
        assert evaluate({"a": make_model()}, small, 1, cache=tmp_path)["predicted"].equals(expected)


def test_cached_seconds_keep_the_name_of_their_machine(small, tmp_path, monkeypatch):
    models = {"a": DummyClassifier()}
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "describe_environment", lambda model: {"machine": "a slow laptop"})
        first = evaluate(models, small, 1, cache=tmp_path)
    later = evaluate(models, small, 2, cache=tmp_path).groupby("fold").first()
    assert later.loc[1, "seconds"] == first["seconds"][0]
    assert later.loc[1, "machine"] == "a slow laptop" != later.loc[2, "machine"]


@pytest.mark.stl10
def test_a_recorded_fold_is_reproduced():
    data = fvrepro.load_dataset(os.environ["FVREPRO_STL10"])
    model = ImageClassifier(PatchFisherEncoder(levels=0), fvrepro.SoftmaxClassifier())
    results = evaluate({"level 0": model}, data, 1, inspect=lambda m: m.encoder_.n_features_out_)
    recorded = read_tables(RECORD_DIRECTORY)["levels"].query(
        "levels == 0 and ratio == 1 and fold == 1"
    )
    assert 100 * results["correct"].mean() == pytest.approx(recorded["accuracy"].item(), abs=0.75)
    assert 45 <= results["inspected"][0] / 512 <= 59
