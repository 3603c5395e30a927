"""The demo set: synthetic balloons, classified by their pattern and by their height.

The pattern is a small detail, which sparse patch sampling can miss. The height is spatial layout,
which the pyramid encodes. Heights are continuous and clouds occlude balloons, so some images are
ambiguous. All arithmetic is on integers from NumPy's frozen `RandomState` stream, so the pixels
are the same on every processor and version.
"""

from itertools import product

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from fvrepro._typing import BoolArray, ImageArray, IndexArray
from fvrepro.datasets.dataset import Dataset

_SIDE = 96
_CENTER_ROW_RANGES = {"high": (12, 36), "mid": (36, 58), "low": (58, 82)}
_CLASSES = list(product(_CENTER_ROW_RANGES, ("spots", "stripes", "bands")))
_BALLOON_COLORS = np.array([(215, 45, 50), (230, 95, 30), (200, 40, 100)])
_ROW_INDICES = np.arange(_SIDE)[:, None]
_SKY_COLORS = (105, 165, 230) + _ROW_INDICES * (7, 5, 1) // 8  # one per row
_HILL_COLORS = (110, 165, 125), (70, 140, 75)
_PALETTE = np.vstack([_SKY_COLORS, _HILL_COLORS]).astype(np.int16)
_SUPERSAMPLING = 2  # shapes are rasterized at this scale and averaged, for antialiasing
Canvas = NDArray[np.int16]  # (_SIDE, _SIDE, 3)


def _draw_landscape(rng: RandomState) -> Canvas:
    palette_indices, horizon = _ROW_INDICES, rng.randint(50, 72)
    for hill in range(len(_HILL_COLORS)):
        ridge_rows = horizon + 12 * hill + rng.randint(-3, 4, _SIDE).cumsum().cumsum() // 60
        palette_indices = np.where(ridge_rows < _ROW_INDICES, _SIDE + hill, palette_indices)
    return _PALETTE.take(palette_indices, axis=0)


def _blend_shape(canvas: Canvas, row: int, column: int, mask: BoolArray, color: ArrayLike) -> None:
    """Blend `color` through a square, supersampled `mask` centred on (row, column), clipped."""
    step = _SUPERSAMPLING
    coverage = np.sum([mask[i::step, j::step] for i, j in np.ndindex(step, step)], axis=0)
    top, left = row - len(coverage) // 2, column - len(coverage) // 2
    region = canvas[max(top, 0) : top + len(coverage), max(left, 0) : left + len(coverage)]
    coverage = coverage[max(-top, 0) :, max(-left, 0) :][: region.shape[0], : region.shape[1], None]
    region += (np.asarray(color, np.int16) - region) * coverage // step**2


def _draw_cloud(canvas: Canvas, row: int, column: int, rng: RandomState) -> None:
    y, x = np.ogrid[-28:28, -28:28]
    radius = rng.randint(9, 14)
    center_disk = y**2 + x**2 < radius**2
    side_disks = (y - 5) ** 2 + (abs(x) - radius) ** 2 < radius**2 // 2
    _blend_shape(canvas, row, column, (center_disk | side_disks) & (y < 10), (240, 244, 250))


def _draw_balloon(canvas: Canvas, row: int, column: int, pattern: str, rng: RandomState) -> None:
    radius = _SUPERSAMPLING * rng.randint(8, 12)
    y, x = np.ogrid[-2 * radius : 2 * radius, -2 * radius : 2 * radius]
    x = abs(2 * x + 1) // 2
    cone = (y > 2 * radius // 3) & (y < 5 * radius // 4) & (x + y < 7 * radius // 5)
    envelope = (y**2 + x**2 < radius**2) | cone
    basket = (y > 11 * radius // 8) & (y < 7 * radius // 4) & (x < radius // 4)
    period = rng.randint(10, 15)
    stripes, bands = ((axis + period // 6) % period < period // 3 for axis in (x, y))
    pattern_mask = {"spots": stripes & bands, "stripes": stripes, "bands": bands}[pattern]
    _blend_shape(canvas, row, column, envelope, _BALLOON_COLORS[rng.randint(len(_BALLOON_COLORS))])
    _blend_shape(canvas, row, column, envelope & pattern_mask, (255, 230, 140))
    _blend_shape(canvas, row, column, basket, (95, 60, 30))


def _draw_image(label: int, rng: RandomState) -> ImageArray:
    height, pattern = _CLASSES[label]
    canvas = _draw_landscape(rng)
    for _ in range(3):
        _draw_cloud(canvas, rng.randint(5, 55), rng.randint(_SIDE), rng)
    row, column = rng.randint(*_CENTER_ROW_RANGES[height]), rng.randint(12, _SIDE - 12)
    _draw_balloon(canvas, row, column, pattern, rng)
    if rng.randint(8) == 0:
        _draw_cloud(canvas, row, column, rng)
    noise = rng.randint(-6, 7, (_SIDE, _SIDE, 1), np.int16)
    return (canvas + noise).clip(0, 255).astype(np.uint8)


def _draw_split(count_per_class: int, rng: RandomState) -> tuple[ImageArray, IndexArray]:
    labels = np.arange(count_per_class * len(_CLASSES)) % len(_CLASSES)
    return np.array([_draw_image(label, rng) for label in labels.tolist()]), labels


def make_demo_dataset() -> Dataset:
    """Draw 288 training and 405 test images. Each of three folds has half the training images."""
    rng = RandomState(0)
    train_images, train_labels = _draw_split(32, rng)
    test_images, test_labels = _draw_split(45, rng)
    blocks = np.arange(len(train_labels)).reshape(-1, len(_CLASSES))  # one image of each class
    return Dataset(
        train_images,
        train_labels,
        test_images,
        test_labels,
        folds=[np.sort(rng.permutation(blocks)[:16], axis=None) for _ in range(3)],
        class_names=[f"{height} {pattern}" for height, pattern in _CLASSES],
        kind="demo",
        preparation="The images are drawn by the package, at 96 x 96.",
    )
