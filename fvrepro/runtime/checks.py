"""Validate parameters and labels. Unlike scikit-learn's `check_scalar`, reject NaN and bool."""

import math
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from fvrepro._typing import ImageSize

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 8, 4096


def check_integer(name: str, value: Any, low: int, high: float = math.inf) -> None:
    """Raise ValueError unless the parameter `name` is an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        limits = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be an integer {limits}, not {value!r}")


def check_number(name: str, value: Any, low: float, high: float, *, ends: str = "[]") -> None:
    """Raise ValueError unless `value` is in the interval whose brackets are `ends`, as in "(]"."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        is_above_low = number >= low if ends[0] == "[" else number > low
        is_below_high = number <= high if ends[1] == "]" else number < high
        if is_above_low and is_below_high:
            return
    raise ValueError(f"{name} must be a number in {ends[0]}{low}, {high}{ends[1]}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise ValueError unless the parameter `name` is one of `choices`."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_image_size(value: Any) -> ImageSize:
    """Return `image_size`, an integer or a (height, width) pair, as (height, width)."""
    sides = value.tolist() if isinstance(value, np.ndarray) else value
    sides = sides if isinstance(sides, tuple | list) else (sides, sides)
    if len(sides) != 2 or not all(
        isinstance(side, Integral) and MIN_IMAGE_SIDE <= int(side) <= MAX_IMAGE_SIDE
        for side in sides
    ):
        raise ValueError(
            f"image_size must be an integer from {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE}, or a "
            f"(height, width) pair of such integers, not {value!r}"
        )
    return int(sides[0]), int(sides[1])


def check_classes(labels: Any) -> None:
    """Raise ValueError unless `labels` are discrete, with at least two classes."""
    with warnings.catch_warnings():  # many classes of one or two images are legitimate
        warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
        check_classification_targets(labels)
    if len(np.unique(labels)) < 2:
        raise ValueError("training needs at least two classes, but y has only one class")
