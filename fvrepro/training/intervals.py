"""Accuracies with 95% intervals that treat groups, not images, as the independent samples.

Each is Clopper and Pearson's interval at an effective sample size. That size lies between the
number of images, if the images of a group fail independently, and about the number of groups, if
they fail together. Without groups, the interval is the exact binomial one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import beta

from fvrepro._typing import Float64Array

# A few groups say little about their correlation. So its estimate is shrunk towards 1, with the
# weight of this many groups.
_PRIOR_GROUP_COUNT = 16


class Estimate(NamedTuple):
    """A proportion from 0 to 1, and the ends of its 95% interval."""

    estimate: float
    low: float
    high: float


def _compute_design_effects(
    correct: Float64Array, classes: ArrayLike, groups: ArrayLike
) -> tuple[Float64Array, Float64Array]:
    """Return each class's variance relative to independent images, and their correlations."""
    cells = np.unique(groups, return_inverse=True)[1], classes
    sizes, hits = (sparse.csr_array((values, cells)) for values in (np.ones_like(correct), correct))
    class_sizes, group_counts = sizes.sum(axis=0), (sizes > 0).sum(axis=0)
    recalls = hits.sum(axis=0) / class_sizes
    variances = recalls * (1 - recalls)
    # Both matrices are (n_groups, n_classes), in units of an independent class's standard error.
    worst_case = sizes / np.sqrt(class_sizes)
    residuals = (hits - sizes * recalls) / np.sqrt(np.maximum(variances, 1e-300) * class_sizes)
    prior_weights = np.where(variances, _PRIOR_GROUP_COUNT / (_PRIOR_GROUP_COUNT + group_counts), 1)
    terms = sparse.vstack(
        [worst_case * np.sqrt(prior_weights), residuals * np.sqrt(1 - prior_weights)]
    )
    covariance = (terms.T @ terms).toarray()
    effects = covariance.diagonal().clip(1, (worst_case * worst_case).sum(axis=0).clip(1))
    deviations = np.sqrt(covariance.diagonal())
    return effects, (covariance / np.outer(deviations, deviations)).clip(0)


def estimate_balanced_accuracy(
    correct: ArrayLike, labels: ArrayLike, groups: ArrayLike
) -> Estimate:
    """Return the mean of the classes' recalls. All three arguments have shape (n_images,).

    The classes' own margins are added in quadrature, allowing for groups that span classes.
    Unlike a bootstrap, this stays wide for a class of three images that were all correct.
    """
    correct, classes = np.asarray(correct, float), np.unique(labels, return_inverse=True)[1]
    effects, correlations = _compute_design_effects(correct, classes, groups)
    recalls = np.bincount(classes, correct) / np.bincount(classes)
    successes, failures = np.array([recalls, 1 - recalls]) * np.bincount(classes) / effects
    lows = np.where(successes > 0, beta.ppf(0.025, successes, failures + 1), 0)
    highs = np.where(failures > 0, beta.ppf(0.975, successes + 1, failures), 1)
    below, above = (
        np.sqrt(margins @ correlations @ margins) / len(recalls)
        for margins in (recalls - lows, highs - recalls)
    )
    mean = float(recalls.mean())
    return Estimate(mean, max(0.0, mean - float(below)), min(1.0, mean + float(above)))


def estimate_accuracy(correct: ArrayLike, groups: ArrayLike) -> Estimate:
    """Return the mean of `correct` (n_images,)."""
    return estimate_balanced_accuracy(correct, np.zeros(np.shape(correct)), groups)


def estimate_gain(before: ArrayLike, after: ArrayLike, groups: ArrayLike) -> Estimate:
    """Return the rise in accuracy between two scorings of the same images, from -1 to 1."""
    won = estimate_accuracy(np.greater(after, before), groups)
    lost = estimate_accuracy(np.less(after, before), groups)
    # An image cannot be both won and lost, so the two proportions are negatively correlated.
    odds = won.estimate * lost.estimate
    correlation = np.sqrt(odds / ((1 - won.estimate) * (1 - lost.estimate))) if odds else 0
    below, above = (
        float(np.sqrt(first**2 + second**2 + 2 * correlation * first * second))
        for first, second in (
            (won.estimate - won.low, lost.high - lost.estimate),
            (won.high - won.estimate, lost.estimate - lost.low),
        )
    )
    gain = won.estimate - lost.estimate
    return Estimate(gain, gain - below, gain + above)
