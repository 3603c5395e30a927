"""Confidence intervals, against analysis of variance and by simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier

from fvrepro import compare, evaluate
from fvrepro.study import claims
from fvrepro.study.intervals import compute_crossed_effects_interval

REQUIRED_COLUMNS = ["model", "fold", "image", "correct"]


def make_results(**correct_by_model):
    """Convert each model's (n_folds, n_images) array to the layout that `evaluate` returns."""
    return pd.DataFrame(
        (model, fold + 1, image, bool(value))
        for model, correct in correct_by_model.items()
        for (fold, image), value in np.ndenumerate(correct)
    ).set_axis(REQUIRED_COLUMNS, axis=1)


def simulate_differences(rng, n_folds, n_images, fold_std, image_std, interaction_std):
    """Return (n_folds, n_images) differences whose true mean is 1."""
    return (
        1.0
        + fold_std * rng.normal(size=(n_folds, 1))
        + image_std * rng.normal(size=n_images)
        + interaction_std * rng.normal(size=(n_folds, n_images))
    )


def evaluate_constant(label, data, **options):
    return evaluate({label: DummyClassifier(strategy="constant", constant=label)}, data, **options)


@pytest.mark.parametrize("n_folds", [3, 10])
@pytest.mark.parametrize("stds", [(0, 0, 40), (3, 0, 40), (0, 25, 30), (1.5, 15, 35), (6, 25, 5)])
def test_intervals_have_nominal_coverage_and_near_optimal_width(n_folds, stds):
    rng, n_images = np.random.default_rng(0), 500
    samples = (simulate_differences(rng, n_folds, n_images, *stds) for _ in range(600))
    _, low, high, _ = np.transpose(list(map(compute_crossed_effects_interval, samples)))
    variance = np.sum(np.square(stds) / [n_folds, n_images, n_folds * n_images])
    assert np.mean((low < 1) & (high > 1)) > (0.93 if n_folds == 10 else 0.88)
    if n_folds == 10:
        assert np.median((high - low) / 2) < 1.25 * 1.96 * np.sqrt(variance)


def test_coverage_holds_when_each_fold_scores_different_images():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(4000):
        differences = simulate_differences(rng, 10, 500, 1, 20, 30)
        differences[rng.random(differences.shape) < 0.2] = np.nan
        effect = compute_crossed_effects_interval(differences)
        is_covered.append(effect.low < 1 < effect.high)
    assert 0.93 < np.mean(is_covered) < 0.98


def test_the_variance_matches_a_two_way_analysis_of_variance():
    differences = simulate_differences(np.random.default_rng(1), 400, 300, 20, 20, 30)
    fold_means, image_means = differences.mean(axis=1), differences.mean(axis=0)
    residuals = differences - fold_means[:, None] - image_means + differences.mean()
    error = (residuals**2).sum() / (399 * 299)
    variance = (300 * fold_means.var(ddof=1) + 400 * image_means.var(ddof=1) - error) / (400 * 300)
    effect = compute_crossed_effects_interval(differences)
    assert effect.high - effect.difference == pytest.approx(1.964 * variance**0.5, rel=2e-3)


@pytest.mark.parametrize(
    "group_sizes", [[8] * 40, [1] * 30 + [5] * 20 + [40] * 4], ids=["equal", "unequal"]
)
def test_coverage_over_groups_holds_where_coverage_over_images_fails(group_sizes):
    rng, groups = np.random.default_rng(0), np.repeat(range(len(group_sizes)), group_sizes)
    is_covered = []
    for _ in range(500):
        differences = simulate_differences(rng, 10, len(group_sizes), 1, 60, 30)[:, groups]
        differences += 20 * rng.normal(size=differences.shape)
        effects = (compute_crossed_effects_interval(differences, each) for each in (groups, None))
        is_covered.append([effect.low < 1 < effect.high for effect in effects])
    over_groups, over_images = np.mean(is_covered, axis=0)
    assert 0.92 < over_groups < 0.99 and over_images < 0.7


@pytest.mark.parametrize("n_images", [3, 80])
def test_repeating_each_image_within_its_group_does_not_change_the_interval(n_images):
    a, b = np.random.default_rng(0).random((2, 4, n_images)) < [[[0.8]], [[0.5]]]
    results = make_results(a=a, b=b)
    expected = compare(results, "a", "b")
    repeated = make_results(a=np.tile(a, 5), b=np.tile(b, 5)).sample(frac=1, random_state=0)
    repeated["group"] = (repeated["image"] % n_images).map("tile {}".format)
    assert compare(repeated, "a", "b") == pytest.approx(expected)
    for groups in results["image"], None, results["image"].where(results["image"] > 1):
        assert compare(results.assign(group=groups), "a", "b") == pytest.approx(expected)
    assert compare(results.assign(group="one"), "a", "b").high == np.inf
    with pytest.raises(ValueError, match="several values of group"):
        compare(results.assign(group=results["model"]), "a", "b")


@pytest.mark.parametrize(
    ("shape", "is_significant"), [((10, 2), 0), ((3, 5), 0), ((1, 900), 0), ((3, 9), 1)]
)
def test_few_images_or_one_fold_are_inconclusive(shape, is_significant):
    results = make_results(a=np.ones(shape), b=np.zeros(shape), same_as_a=np.ones(shape))
    assert (compare(results, "a", "b").low > 0) == is_significant
    effect = compare(results, "a", "same_as_a")
    assert claims.decide_verdict("no different", effect.low, effect.high) == "inconclusive"


def test_operands_are_names_lists_or_weights_on_shared_folds():
    rng = np.random.default_rng(0)
    a, b, c = rng.random((3, 4, 50)) < np.array([0.8, 0.5, 0.3])[:, None, None]
    results = make_results(a=a, b=b, c=c[:2]).sample(frac=1, random_state=0)
    effect = compare(results, "a", "b")
    assert effect == pytest.approx(compute_crossed_effects_interval(100 * (1.0 * a - b)))
    assert compare(results, "b", "a")[:3] == pytest.approx([-effect[0], -effect[2], -effect[1]])
    mixed = compare(results, "a", ["b", "c"])
    assert mixed.folds == 2 and mixed == compare(results, {"a": 1, "b": -0.5}, {"c": 0.5})
    assert mixed.difference == pytest.approx(100 * (a[:2].mean() - np.mean([b[:2], c[:2]])))
    expected = stats.ttest_1samp(100 * a.mean(axis=1) - 70, 0).confidence_interval()
    assert compare(results, "a", printed=70)[1:3] == pytest.approx(expected)
    with pytest.raises(ValueError, match="one of .*'c'.* not 'd'"):
        compare(results, "a", "d")
    with pytest.raises(ValueError, match="at least one model"):
        compare(results, "a", [])
    with pytest.raises(ValueError, match="twice"):
        compare(pd.concat([results, results]), "a", "b")


def test_results_from_different_splits_are_refused(small):
    data = replace(small, test_labels=small.test_labels[::-1])
    test, validation = evaluate_constant(0, data), evaluate_constant(1, data, split="validation")
    results = pd.concat([test, validation])
    for operands in {"a": 0, "b": 1}, {"a": [0, 1], "printed": 50}:
        with pytest.raises(ValueError, match="different images.*'test .*'validation "):
            compare(results, **operands)
    with pytest.raises(ValueError, match="several values of label"):
        compare(results.drop(columns="image_set"), 0, 1)
    assert compare(results, 0, printed=0).difference == 100 * np.mean(small.test_labels == 0)


def test_results_from_different_data_sets_are_refused_even_with_equal_labels(small):
    other = replace(small, test_images=small.test_images[::-1])
    with pytest.raises(ValueError, match="different images"):
        compare(pd.concat([evaluate_constant(0, small), evaluate_constant(1, other)]), 0, 1)


def test_separate_results_on_the_same_test_images_are_paired(small):
    other_training = replace(small, train_images=255 - small.train_images)
    first, second = evaluate_constant(0, small), evaluate_constant(1, other_training)
    expected = compare(
        make_results(a=[small.test_labels == 0] * 3, b=[small.test_labels == 1] * 3), "a", "b"
    )
    assert compare(pd.concat([first, second]), 0, 1) == expected
    assert compare(pd.concat([first, second[REQUIRED_COLUMNS]]), 0, 1) == expected


@pytest.mark.parametrize(
    ("rule", "low", "high", "expected"),
    [
        ("better", 0.1, 2, claims.REPRODUCED),
        ("better", -0.1, 2, claims.INCONCLUSIVE),
        ("better", -2, -0.1, claims.NOT_REPRODUCED),
        ("no worse", -0.9, 5, claims.REPRODUCED),
        ("no worse", -1.1, 0.5, claims.INCONCLUSIVE),
        ("no worse", -3, -1.1, claims.NOT_REPRODUCED),
        ("no different", -0.9, 0.9, claims.REPRODUCED),
        ("no different", 0.2, 1.1, claims.INCONCLUSIVE),
        ("no different", 1.1, 2, claims.NOT_REPRODUCED),
        ("no different", -2, -1.1, claims.NOT_REPRODUCED),
    ],
)
def test_verdicts(rule, low, high, expected):
    assert claims.decide_verdict(rule, low, high) == expected
