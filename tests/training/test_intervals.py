"""The intervals cover the true accuracy, on independent images and on groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score

from fvrepro.training.intervals import estimate_accuracy, estimate_balanced_accuracy, estimate_gain


def compute_coverage(estimates, truth):
    _, low, high = np.transpose(estimates)
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize(("n_correct", "n"), [(0, 1), (2, 2), (3, 7), (90, 100)])
def test_without_groups_the_interval_is_the_exact_binomial_one(n_correct, n):
    expected = n_correct / n, *binomtest(n_correct, n).proportion_ci()
    assert_allclose(estimate_accuracy(np.arange(n) < n_correct, range(n)), expected, atol=1e-9)


@pytest.mark.parametrize("n_correct", [7, 12])
def test_repeating_each_image_leaves_the_interval_unchanged(n_correct):
    groups = np.arange(12).repeat(9)
    expected = binomtest(n_correct, 12).proportion_ci()
    assert_allclose(estimate_accuracy(groups < n_correct, groups)[1:], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("counts", "recalls"),
    [([2, 2], [0.8, 0.8]), ([300, 3], [0.99, 0.6]), ([100] * 4 + [4], [0.99] * 4 + [0.5])],
)
def test_the_balanced_interval_covers_on_tiny_and_unbalanced_sets(counts, recalls):
    random, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    trials = random.random((200, len(labels))) < np.repeat(recalls, counts)
    estimates = [estimate_balanced_accuracy(each, labels, range(len(labels))) for each in trials]
    assert compute_coverage(estimates, np.mean(recalls)) >= 0.94
    predicted = np.where(trials[0], labels, (labels + 1) % len(counts))
    assert estimates[0].estimate == pytest.approx(balanced_accuracy_score(labels, predicted))


@pytest.mark.parametrize("n_groups", [8, 60])
@pytest.mark.parametrize(("accuracy", "concentration"), [(0.5, 0.1), (0.9, 0.5), (0.8, 5)])
@pytest.mark.parametrize("spans_classes", [False, True])
def test_the_interval_covers_on_groups_where_one_over_images_does_not(
    n_groups, accuracy, concentration, spans_classes
):
    """Each group has its own accuracy, from a beta distribution, and from 2 to 60 images."""
    random, by_group, by_image = np.random.default_rng(0), [], []
    for _ in range(150):
        groups = np.arange(n_groups).repeat(np.geomspace(2, 60, n_groups).astype(int))
        labels = (np.arange(len(groups)) if spans_classes else groups) % 2
        rates = random.beta(concentration * accuracy, concentration * (1 - accuracy), n_groups)
        correct = random.random(len(groups)) < rates[groups]
        by_group.append(estimate_balanced_accuracy(correct, labels, groups))
        by_image.append(binomtest(correct.sum(), len(correct)).proportion_ci(method="wilson"))
    assert compute_coverage(by_group, accuracy) >= 0.915  # two standard errors below 0.95
    assert compute_coverage([(0, *interval) for interval in by_image], accuracy) < 0.8


@pytest.mark.parametrize(("group_size", "tolerance"), [(1, 0.05), (4, 0.1)])
def test_independent_errors_give_the_normal_interval_on_a_large_set(group_size, tolerance):
    correct, rows = np.random.default_rng(0).random(4000) < 0.8, np.arange(4000)
    _, low, high = estimate_balanced_accuracy(correct, rows // 1000, rows // group_size)
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(0.8 * 0.2 / 4000), rel=tolerance)


@pytest.mark.parametrize(("n_groups", "group_size"), [(5, 1), (40, 5), (400, 1)])
def test_the_interval_of_a_gain_covers(n_groups, group_size):
    draws = np.random.default_rng(0).random((400, n_groups)).repeat(group_size, axis=1)
    groups = np.arange(n_groups).repeat(group_size)
    gains = [estimate_gain(each < 0.7, (each > 0.05) & (each < 0.85), groups) for each in draws]
    assert compute_coverage(gains, 0.1) >= 0.93  # two standard errors below 0.95
    assert n_groups < 400 or np.mean([gain.low > 0 for gain in gains]) > 0.9
