"""Labelled images in memory, split for the ten-fold protocol."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import ImageArray, IndexArray
from fvrepro.images.errors import DataError


def _convert_array(name: str, value: Any) -> NDArray[Any]:
    try:
        return np.asanyarray(value)
    except ValueError as error:
        raise DataError(f"{name} must be an array, but its elements differ in shape.") from error


def _check_indices(name: str, value: Any, target_name: str, target_length: int) -> IndexArray:
    """Return `value` as a 1-D array of integer indices into the sequence `target_name`."""
    indices = _convert_array(name, value)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise DataError(
            f"{name} must be a 1-D array of integer indices into {target_name}, not "
            f"{indices.dtype} of shape {indices.shape}."
        )
    if (invalid := indices[(indices < 0) | (indices >= target_length)]).size:
        raise DataError(
            f"{name} contains {invalid[0]}, but the indices of {target_name} are 0 to "
            f"{target_length - 1}."
        )
    return indices if indices.size else indices.astype(np.intp)


def _check_fold(name: str, value: Any, image_count: int) -> IndexArray:
    """Return a fold, given as indices or as a Boolean mask, as distinct indices."""
    fold = _convert_array(name, value)
    if fold.dtype == bool:
        if fold.shape != (image_count,):
            raise DataError(
                f"{name} is a Boolean mask of shape {fold.shape}, but there are {image_count} "
                "training images."
            )
        fold = np.flatnonzero(fold)
    fold = _check_indices(name, fold, "train_images", image_count)
    if not fold.size:
        raise DataError(f"{name} selects no training image.")
    indices, counts = np.unique(fold, return_counts=True)
    if counts.max() > 1:
        raise DataError(
            f"{name} repeats the index {indices[counts.argmax()]}. A fold is distinct indices, "
            "or a mask of dtype bool."
        )
    return fold


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Labelled images, split for the ten-fold protocol.

    Attributes
    ----------
    train_images, test_images : uint8 ndarray of shape (n, height, width, 3)
    train_labels, test_labels : ndarray of shape (n,)
        Indices into `class_names`.
    folds : list of ndarray
        For each fold, the distinct indices of the training images that it may use. A Boolean
        mask is converted to indices.
    class_names : list of str
    kind : {"stl10", "folder", "demo"}
        ``"folder"`` stands for any data set of the user's.
    preparation : str
        How the images were read, resized, scaled and split. For image files, a line follows for
        each one that is left out, in conflict or blank.
    train_paths, test_paths : list of Path, or None
        For image files: each image's path.
    train_groups, test_groups : integer ndarray of shape (n,), or None
        For image files: each image's group. Related images have the same number, in both arrays.

    Raises
    ------
    DataError
        If the fields' lengths differ, or a label or a fold is not valid indices.

    Examples
    --------
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> data.train_images[data.folds[0]].shape[1:]
    (96, 96, 3)
    """

    train_images: ImageArray
    train_labels: IndexArray
    test_images: ImageArray
    test_labels: IndexArray
    folds: list[IndexArray]
    class_names: list[str]
    kind: str
    preparation: str
    train_paths: list[Path] | None = None
    test_paths: list[Path] | None = None
    train_groups: IndexArray | None = None
    test_groups: IndexArray | None = None

    def __post_init__(self) -> None:
        fields = vars(self)  # assignment through the dictionary, since the class is frozen
        if len(set(self.class_names)) != len(self.class_names):
            raise DataError(f"class_names must be distinct, not {self.class_names!r}.")
        for split in "train", "test":
            images_name, labels_name = f"{split}_images", f"{split}_labels"
            images = fields[images_name] = _convert_array(images_name, fields[images_name])
            if images.ndim not in (3, 4) or images.dtype.kind not in "fiub":
                raise DataError(
                    f"{images_name} must be numbers of shape (n, height, width, 3), not "
                    f"{images.dtype} of shape {images.shape}."
                )
            fields[labels_name] = _check_indices(
                labels_name, fields[labels_name], "class_names", len(self.class_names)
            )
            for name in labels_name, f"{split}_paths", f"{split}_groups":
                if fields[name] is not None and len(fields[name]) != len(images):
                    raise DataError(
                        f"{name} has {len(fields[name])} elements, but {images_name} has "
                        f"{len(images)}."
                    )
        fields["folds"] = [
            _check_fold(f"folds[{index}]", fold, len(self.train_images))
            for index, fold in enumerate(self.folds)
        ]
        if not self.folds:
            raise DataError("folds must contain at least one fold.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Convert the Boolean masks that earlier versions stored as given."""
        folds = [
            np.flatnonzero(fold) if np.asarray(fold).dtype == bool else fold
            for fold in state["folds"]
        ]
        vars(self).update(state, folds=folds)

    @property
    def checksum(self) -> str:
        """SHA-256 of every pixel, label and fold."""
        digest = hashlib.sha256()
        arrays = self.train_images, self.train_labels, self.test_images, self.test_labels
        for array in map(np.ascontiguousarray, (*arrays, *self.folds)):
            digest.update(repr(array.shape).encode())
            digest.update(array.data)
        return digest.hexdigest()

    def __repr__(self) -> str:
        height, width = self.train_images.shape[1:3]
        return (
            f"<{self.kind} data set: {len(self.class_names)} classes, "
            f"{len(self.train_images)} training and {len(self.test_images)} test images of "
            f"{height} x {width}, {len(self.folds)} folds>"
        )
