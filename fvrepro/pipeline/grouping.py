"""Combine declared groups, duplicates and similarity into the groups that no split separates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fvrepro._typing import BoolArray, Float32Array, ImageArray, IndexArray
from fvrepro.images.duplicates import find_duplicates
from fvrepro.pipeline.partitions import find_dominant_groups, merge_partitions, replace_groups
from fvrepro.pipeline.similarity import fit_similarity_encoder, link_similar_images, sketch_images


@dataclass(frozen=True)
class Grouping:
    """Three partitions of the images as group indices, and a mask, all of shape (n_images,).

    Attributes
    ----------
    related
        Images that may show one object.
    groups
        What the splits keep together. It equals `related`, unless fewer than two classes could
        then be held out: each class that is one related group is then split by image.
    duplicates
        Copies of one photograph, which count once.
    is_overruled
        A mask of the images that look alike across their declared groups, which were kept.
    """

    related: IndexArray
    groups: IndexArray
    duplicates: IndexArray
    is_overruled: BoolArray


def find_groups(
    images: ImageArray,
    labels: Any,
    declared_groups: Any,
    *,
    sketches: Float32Array | None = None,
    n_jobs: int | None = -1,
) -> Grouping:
    """Group `images` (n_images, height, width, 3).

    `declared_groups` holds a name for each image, or "" for none. `sketches` are those of
    `sketch_images`, if the caller has them.
    """
    labels, names = np.unique(labels, return_inverse=True)[1], np.asarray(declared_groups, str)
    is_declared = names != ""
    named = np.unique(names, return_inverse=True)[1]
    copies = find_duplicates(images, labels)
    declared = np.where(is_declared, len(names) + named, np.arange(len(names)))
    declared = merge_partitions(declared, copies.identical)
    if sketches is None:
        sketches = sketch_images(fit_similarity_encoder(images, n_jobs), images)
    related = merge_partitions(declared, copies.near, link_similar_images(sketches))
    # A class whose images all look alike still holds the separate objects that the user declared.
    is_dominant = find_dominant_groups(related, labels)[0]
    is_overruled = np.isin(related, related[is_dominant & is_declared])
    is_overruled &= pd.Series(declared).groupby(related).transform("nunique").to_numpy() > 1
    related = groups = replace_groups(related, is_overruled, declared)
    is_dominant, n_other_classes = find_dominant_groups(related, labels)
    if n_other_classes < 2:
        groups = replace_groups(related, is_dominant, copies.identical)
    # Re-encoded copies that ended in different groups are taken for different photographs.
    duplicates = np.unique([groups, copies.reencoded], axis=1, return_inverse=True)[1].ravel()
    return Grouping(related, groups, duplicates, is_overruled)


def select_scored_rows(labels: Any, duplicates: IndexArray, is_test: BoolArray) -> BoolArray:
    """Exclude duplicates whose labels conflict, and test duplicates of a training image."""
    has_conflict = pd.Series(labels).groupby(duplicates).transform("nunique").to_numpy() > 1
    return ~has_conflict & ~(is_test & np.isin(duplicates, duplicates[~is_test]))
