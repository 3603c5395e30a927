"""95% confidence intervals for a difference in accuracy. The book's first chapter derives them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fvrepro._typing import Float64Array, IndexArray


class Effect(NamedTuple):
    """A difference in points of accuracy, its 95% interval, and the number of folds."""

    difference: float
    low: float
    high: float
    folds: int


def _make_effect(fold_means: Float64Array, half_width: float) -> Effect:
    mean = float(fold_means.mean())
    return Effect(mean, mean - float(half_width), mean + float(half_width), len(fold_means))


def compute_t_interval(fold_values: ArrayLike) -> Effect:
    """Return the mean of one value per fold, with Student's 95% interval."""
    values = np.asarray(fold_values, float)
    if len(values) < 2:
        return _make_effect(values, math.inf)
    return _make_effect(values, stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def _sum_by_group(values: Float64Array, groups: IndexArray | None) -> Float64Array:
    """Reduce (n_folds, n_images) to (n_folds, n_groups). Without groups, each image is one."""
    if groups is None:
        return values
    return np.array([np.bincount(groups, weights=row) for row in values])


def compute_crossed_effects_interval(
    differences: Float64Array, groups: IndexArray | None = None
) -> Effect:
    """Return the mean of `differences`, with folds and images as crossed random effects.

    `differences` is (n_folds, n_images), with NaN where a fold did not score an image. If `groups`,
    (n_images,), numbers the images' groups from 0, then groups are the independent samples.
    """
    is_scored = np.isfinite(differences)
    fold_means = np.nanmean(differences, axis=1)
    n_folds = len(fold_means)
    group_sizes = _sum_by_group(is_scored.astype(float), groups)
    if n_folds < 2 or np.count_nonzero(group_sizes, axis=1).min() < 2:
        return _make_effect(fold_means, math.inf)

    # The covariance of the folds' means between samples of images. This is the bias-reduced
    # cluster-robust estimator; for groups of one image, the sample covariance divided by n.
    fold_sizes = group_sizes.sum(axis=1, keepdims=True)
    residuals = _sum_by_group(np.nan_to_num(differences - fold_means[:, None]), groups)
    residuals /= np.sqrt(fold_sizes * (fold_sizes - group_sizes))
    covariance = residuals @ residuals.T
    image_variance = max(covariance[~np.eye(n_folds, dtype=bool)].mean(), 0)
    # The variance of the folds' means includes the fold-image interaction, so that is its floor.
    interaction_variance = covariance.diagonal().mean() - image_variance
    fold_variance = max(fold_means.var(ddof=1), interaction_variance) / n_folds

    # Kish's effective sample size: the number of groups if their sizes are equal, and else fewer.
    sizes = group_sizes.max(axis=0)
    n_effective = sizes.sum() ** 2 / (sizes**2).sum()
    variance, half_width = image_variance + fold_variance, 0.0
    if variance > 0:  # Satterthwaite's degrees of freedom
        fractions = np.array([fold_variance, image_variance]) / variance
        degrees_of_freedom = 1 / (fractions**2 / [n_folds - 1, n_effective - 1]).sum()
        half_width = stats.t.ppf(0.975, degrees_of_freedom) * math.sqrt(variance)
    # A small sample can have zero variance by chance. The Clopper-Pearson bound for zero events
    # gives the fraction of images that could have the opposite outcome without being observed.
    unobserved_fraction = 1 - 0.025 ** (1 / n_effective)
    min_half_width = unobserved_fraction * (100 + abs(fold_means.mean()))
    return _make_effect(fold_means, max(half_width, min_half_width))
