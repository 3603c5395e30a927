"""The one splitter, for every test split, cross-validation and calibration."""

import numpy as np
from numpy.typing import ArrayLike

from fvrepro._typing import BoolArray, IndexArray


def assign_folds(
    labels: ArrayLike, groups: ArrayLike, n_folds: int, seed: int | None = None
) -> IndexArray:
    """Return each row's fold, from 0 to `n_folds` - 1. The rows of a group share a fold.

    The groups are sorted by class and assigned round-robin, so each class has about equally many
    groups in every fold. A group with several labels counts for its rarest class. Within a
    class, groups are shuffled by `seed`, or taken in sorted order if it is None.
    """
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    groups = np.unique(groups, return_inverse=True)[1]
    rarest_first = np.lexsort((classes, class_sizes[classes]))
    group_classes = classes[rarest_first[np.unique(groups[rarest_first], return_index=True)[1]]]
    n_groups = len(group_classes)
    order = (
        np.arange(n_groups) if seed is None else np.random.default_rng(seed).permutation(n_groups)
    )
    folds: IndexArray = np.argsort(np.lexsort((order, group_classes))) % n_folds
    return folds[groups]


def add_missing_classes(
    is_selected: BoolArray, labels: IndexArray, groups: IndexArray, folds: IndexArray
) -> BoolArray:
    """For each class without a selected row, also select its group with the lowest fold."""
    is_selected = is_selected.copy()
    for label in np.setdiff1d(labels, labels[is_selected]):
        rows = np.flatnonzero(labels == label)
        if not is_selected[rows].any():
            is_selected |= groups == groups[rows[folds[rows].argmin()]]
    return is_selected


def list_group_members(groups: ArrayLike) -> list[IndexArray]:
    """Return the row indices of each group, in the groups' sorted order."""
    _, indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.split(np.argsort(indices, kind="stable"), np.cumsum(sizes)[:-1])
