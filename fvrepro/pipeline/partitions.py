"""Operations on partitions of the images, each given as group indices of shape (n_images,)."""

import numpy as np

from fvrepro._typing import BoolArray, IndexArray
from fvrepro.images.duplicates import find_components

_DOMINANT_SHARE = 0.9


def merge_partitions(*partitions: IndexArray) -> IndexArray:
    """Join rows that share a group in any partition. Groups are numbered by first occurrence."""
    n_rows, first_rows = len(partitions[0]), []
    for groups in partitions:
        _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
        first_rows.append(first[inverse])
    rows = np.tile(np.arange(n_rows), len(partitions))
    return find_components(n_rows, rows, np.concatenate(first_rows))


def replace_groups(groups: IndexArray, mask: BoolArray, replacement: IndexArray) -> IndexArray:
    """Give the rows where `mask` is true their groups from `replacement`."""
    return merge_partitions(np.where(mask, groups.max() + 1 + replacement, groups))


def find_dominant_groups(groups: IndexArray, labels: IndexArray) -> tuple[BoolArray, int]:
    """Mask the rows of each group that holds nearly all of a class; count the other classes."""
    (pair_groups, pair_labels), sizes = np.unique([groups, labels], axis=1, return_counts=True)
    class_sizes = np.bincount(labels)
    is_dominant = sizes > _DOMINANT_SHARE * class_sizes[pair_labels]
    return np.isin(groups, pair_groups[is_dominant]), len(class_sizes) - int(is_dominant.sum())
