"""Novelty detection: flag an image that is far from the mean vector of every class."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import BoolArray, Float32Array, Float64Array
from fvrepro.datasets.folds import list_group_members
from fvrepro.method.design import DesignMatrix
from fvrepro.pipeline.targets import Targets

_FALSE_POSITIVE_RATE = 0.02


def _compute_familiarity(vectors: NDArray[Any], class_means: NDArray[Any]) -> Float64Array:
    """Return the largest product of each L2-normalised vector with a class's mean."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray((vectors @ class_means.T).max(axis=1) / np.maximum(norms, 1e-30), float)


class NoveltyDetector(NamedTuple):
    class_means: (
        Float32Array  # (n_classes, n_features), each divided by its class's typical product
    )
    threshold: float

    def flag_unfamiliar(self, vectors: Any) -> BoolArray:
        return _compute_familiarity(np.asarray(vectors), self.class_means) < self.threshold


def _estimate_threshold(familiarity: Float64Array, n_groups: int) -> float:
    """Return the value below which `_FALSE_POSITIVE_RATE` of new images are expected."""
    threshold = float(np.quantile(familiarity, _FALSE_POSITIVE_RATE, method="weibull"))
    if threshold <= 0:
        return 0.0
    # A new group is the lowest with probability 1 / (n_groups + 1). If that exceeds the rate,
    # the threshold is extrapolated along a power-law tail, which keeps it positive.
    excess = max(0.0, -math.log(_FALSE_POSITIVE_RATE * (n_groups + 1)))
    tail = np.log(np.sort(familiarity)[: max(2, len(familiarity) // 2)].clip(threshold))
    return threshold * math.exp(-excess * np.mean(tail[-1] - tail[:-1]))


def _fit_detector(vectors: Any, targets: Targets) -> NoveltyDetector:
    """Set the threshold by holding out each group in turn."""
    labels, group_counts = targets.class_indices, targets.count_groups()
    one_hot = (labels == np.arange(len(group_counts))[:, None]).astype(np.float32)
    sizes, design = one_hot.sum(axis=1), DesignMatrix.from_vectors(vectors)
    class_sums = design.combine_rows(one_hot)
    products = design.project_rows(class_sums)  # (n_classes, n_rows)
    for rows in list_group_members(targets.groups):
        group, own_classes = DesignMatrix.from_vectors(vectors[rows]), np.unique(labels[rows])
        own_sums = group.combine_rows(one_hot[np.ix_(own_classes, rows)])
        products[np.ix_(own_classes, rows)] -= group.project_rows(own_sums)
        products[:, rows] /= np.maximum(sizes - one_hot[:, rows].sum(axis=1), 1)[:, None]
    products /= np.sqrt(np.maximum(design.compute_squared_norms(), 1e-60))
    class_means = class_sums / sizes[:, None]
    # While a class's only group is held out, its images are themselves unfamiliar.
    is_usable = group_counts[labels] > 1
    if not is_usable.any():
        return NoveltyDetector(class_means.astype(np.float32), 0.0)
    # Compact classes have larger products than diffuse ones, so each is scaled by its median.
    medians = np.array(
        [np.median(row[mask > 0]) for row, mask in zip(products, one_hot, strict=True)]
    )
    is_known = group_counts > 1
    medians[~is_known] = (class_means[~is_known] ** 2).sum(axis=1) ** 0.5
    scales = np.maximum(medians, max(np.median(medians[is_known]) / 2, 1e-3))[:, None]
    familiarity = (products / scales).max(axis=0)[is_usable]
    threshold = _estimate_threshold(familiarity, len(np.unique(targets.groups[is_usable])))
    return NoveltyDetector((class_means / scales).astype(np.float32), threshold)


def fit_novelty_detector(vectors: Any, targets: Targets) -> NoveltyDetector:
    """Fit to training `vectors` (n_rows, n_features).

    With very few groups, a held-out one may resemble no class, and then nothing would be flagged.
    Single images are held out instead, so that whatever is unlike the training images is flagged.
    """
    detector = _fit_detector(vectors, targets)
    if detector.threshold > 0:
        return detector
    return _fit_detector(vectors, Targets(targets.labels, np.arange(len(targets))))
