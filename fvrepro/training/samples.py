"""The table of a user's images, with the group, the fold and the status of each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fvrepro._typing import BoolArray, ImageArray, IndexArray
from fvrepro.datasets.loading import LabeledImages
from fvrepro.images.duplicates import hash_images
from fvrepro.images.errors import DataError
from fvrepro.pipeline.grouping import Grouping, find_groups, select_scored_rows
from fvrepro.pipeline.similarity import (
    fit_similarity_encoder,
    sketch_images,
    sketch_vectors,
    supports_similarity,
)
from fvrepro.pipeline.targets import Targets
from fvrepro.training.trainer import Trainer
from fvrepro.training.validation import NEVER_HELD_OUT, assign_validation_folds


@dataclass(frozen=True)
class Samples:
    """The training images and then any test images, each part sorted by its pixels.

    Attributes
    ----------
    images : uint8 ndarray of shape (n_images, height, width, 3)
    rows : DataFrame
        The columns of `LabeledImages.rows`, and `position`, the row's index there.
        `assign_samples` adds `group_index`, `related`, `duplicate`, `is_overruled`, `fold` and
        `counted`.
    """

    images: ImageArray
    rows: pd.DataFrame

    @property
    def labels(self) -> Any:
        return self.rows["label"].to_numpy(str)

    @property
    def is_test(self) -> BoolArray:
        return np.asarray(self.rows["split"] == "test")

    @property
    def training_images(self) -> ImageArray:
        return self.images[: (~self.is_test).sum()]


def sort_samples(loaded: LabeledImages) -> Samples:
    """Sort by content, so that no result depends on the files' names or order."""
    rows = loaded.rows.assign(digest=hash_images(loaded.images))
    rows = rows.sort_values(["split", "digest", "label"], ascending=[False, True, True])
    return Samples(loaded.images[rows.index], rows.reset_index(names="position"))


def _group_samples(samples: Samples, trainer: Trainer, n_jobs: int | None) -> list[Grouping]:
    """Group the training images alone, which is all that the model may use, and then all images."""
    images, n_training = samples.images, len(samples.training_images)
    if supports_similarity(trainer.encoder):
        sketches = sketch_vectors(trainer.vectors)
        if n_training < len(images):
            sketches = np.vstack([sketches, sketch_images(trainer.encoder, images[n_training:])])
    else:
        sketches = sketch_images(fit_similarity_encoder(samples.training_images, n_jobs), images)
    names = samples.rows["group"].to_numpy(str)
    return [
        find_groups(images[:n], samples.labels[:n], names[:n], sketches=sketches[:n])
        for n in sorted({n_training, len(images)})
    ]


def _pad_test_rows(values: IndexArray, length: int) -> IndexArray:
    return np.pad(values, (0, length - len(values)), constant_values=NEVER_HELD_OUT)


def assign_samples(
    samples: Samples, trainer: Trainer, seed: int, n_jobs: int | None
) -> tuple[Samples, Targets]:
    """Add each image's group and fold. Also returns the targets of the training images.

    A test split is fold 0. If it holds nothing but duplicates, the training images get folds.
    """
    groupings, labels, is_test = (
        _group_samples(samples, trainer, n_jobs),
        samples.labels,
        samples.is_test,
    )
    targets, grouping = Targets(labels[~is_test], groupings[0].groups), groupings[-1]
    is_scorable = select_scored_rows(labels, grouping.duplicates, is_test)
    groups = grouping.groups
    if (is_test & is_scorable).any():
        folds = np.where(is_test & is_scorable, 0, NEVER_HELD_OUT)
    else:
        folds = assign_validation_folds(targets.labels, targets.groups, seed, trainer.has_embedding)
        folds = _pad_test_rows(folds, len(labels))
        groups = _pad_test_rows(targets.groups, len(labels))
        if len(set(labels[is_scorable & (folds >= 0)])) < 2:
            advice = "Add more images."
            if len(conflicts := samples.rows["path"][~is_scorable & ~is_test]):
                advice = (
                    f"Duplicates with conflicting labels do not count: see {conflicts.iloc[0]}."
                )
            raise DataError(
                "To be both learned and scored, two classes need at least two different images "
                f"each. {advice}"
            )
    rows = samples.rows.assign(
        group_index=groups,
        related=grouping.related,
        duplicate=grouping.duplicates,
        is_overruled=grouping.is_overruled,
        fold=folds,
    )
    is_repeated = rows.duplicated(["duplicate", "fold"])
    rows["counted"] = is_scorable & (folds >= 0) & ~is_repeated
    return Samples(samples.images, rows), targets
