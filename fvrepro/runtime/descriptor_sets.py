"""Validation of descriptor sets: a sequence of (n_i, d) arrays, or one (n, m, d) array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def check_descriptors(descriptors: Any, name: str, n_features: int | None = None) -> NDArray[Any]:
    """Return one non-empty set as an (n, d) array of real numbers. Errors call it `name`."""
    requirement = f"{name} must be a non-empty (n, d) array of real numbers"
    if np.ma.is_masked(descriptors):
        raise ValueError(f"{requirement}, but it has masked values")
    try:
        array = np.asarray(descriptors)
    except ValueError as error:
        raise ValueError(f"{requirement}, but its rows differ in shape") from error
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "fiub":
        raise ValueError(f"{requirement}, not {array.dtype} of shape {array.shape}")
    if n_features not in (None, array.shape[1]):
        raise ValueError(f"Expected {n_features} features in {name}, but found {array.shape[1]}")
    return array


def _is_empty(descriptors: Any) -> bool:
    """Return whether a set has no rows. OpenCV returns None for an image without key points."""
    if isinstance(descriptors, list | tuple):
        return not descriptors
    return descriptors is None or getattr(descriptors, "shape", ())[:1] == (0,)


def is_descriptor_sets(X: Any) -> bool:
    """Return whether `X` is a sequence of sets, as opposed to one set of shape (n, d)."""
    if not isinstance(X, list | tuple) and getattr(X, "ndim", None) not in (1, 3):
        return False
    return np.ndim(next((item for item in X if not _is_empty(item)), ())) == 2


def check_descriptor_sets(X: Any, n_features: int | None = None) -> list[NDArray[Any]]:
    """Return the sets in `X` as arrays of shape (n_i, d), where n_i may be zero.

    Arrays are not copied. d is `n_features`, or else that of the first non-empty set.
    """
    if not hasattr(X, "__len__") or getattr(X, "ndim", 1) not in (1, 3):
        found = f"shape {X.shape}" if hasattr(X, "shape") else type(X).__name__
        raise ValueError(
            f"X must be a list of (n_i, d) arrays or one (n, m, d) array, not {found}. Pass a "
            "single set as [X], and reshape feature maps to (n, height * width, channels)."
        )
    arrays = {}
    for index, descriptors in enumerate(X):
        if not _is_empty(descriptors):
            arrays[index] = check_descriptors(descriptors, f"X[{index}]", n_features)
            n_features = arrays[index].shape[1]
    if n_features is None:
        raise ValueError(f"X has no descriptors in any of its {len(X)} sets")
    empty = np.empty((0, n_features), np.bool_)  # Concatenation promotes bool to any other dtype.
    return [arrays.get(index, empty) for index in range(len(X))]
