"""Scale high-bit-depth ("deep") images to 8 bits. 8-bit images are never rescaled.

All deep images of a set share one scale, since absolute brightness may carry the class.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import ImageArray

Scale = tuple[float, float]  # the input values that map to 0 and 255
_OUTLIER_DISTANCE = 4  # from a range to an outlier, in multiples of the range's width


class IntensityStatistics(NamedTuple):
    """The value range of one deep image, before resizing and without its no-data values."""

    robust_min: float  # excludes dead pixels
    robust_max: float  # excludes hot pixels
    minimum: float
    maximum: float
    # The scale that the file format declares; else (0, 1) for floats in that range, (0, 255) for
    # integer values in that range, and None for any other values.
    default_scale: Scale | None
    is_integral: bool
    is_empty: bool = False  # every value is no-data


def _reduce_2x2_blocks(values: NDArray[Any], reduction: np.ufunc) -> NDArray[Any]:
    """Reduce each overlapping 2 x 2 block: (height, width, c) to (height - 1, width - 1, c)."""
    row_pairs = reduction(values[1:], values[:-1])
    return np.asarray(reduction(row_pairs[:, 1:], row_pairs[:, :-1]))


def _compute_robust_range(values: NDArray[Any], full_range: Scale) -> Scale:
    """Return the extremes that 0.5% of the values reach, or all the values of a 2 x 2 block."""
    step = 1 + max(values.shape[:2]) // 128
    sample = np.sort(values[::step, ::step], axis=None)
    low, high = float(sample[len(sample) // 200]), float(sample[-1 - len(sample) // 200])
    if (low, high) != full_range and min(values.shape[:2]) > 1:
        low = min(low, float(_reduce_2x2_blocks(values, np.maximum).min()))
        high = max(high, float(_reduce_2x2_blocks(values, np.minimum).max()))
    return low, high


def compute_statistics(
    values: NDArray[Any], declared_scale: Scale | None = None
) -> IntensityStatistics:
    """Measure an image of shape (height, width, n_channels), ignoring its masked values."""
    if values.dtype.kind not in "fiub":
        raise ValueError(f"images must hold real numbers, not {values.dtype}")
    if isinstance(values, np.ma.MaskedArray):
        if not (valid := values.compressed()).size:
            return IntensityStatistics(0, 0, 0, 0, (0.0, 255.0), True, is_empty=True)
        values = values.filled(np.partition(valid, valid.size // 2)[valid.size // 2])
    minimum, maximum = float(values.min()), float(values.max())
    if not np.isfinite(minimum + maximum):
        raise ValueError("it contains NaN or infinity")
    is_integral = values.dtype.kind != "f" or bool(np.abs(values - np.rint(values)).max() < 0.01)
    default_scale = None
    if minimum >= -1e-4 and maximum <= 1 + 1e-4 and values.dtype.kind in "fb":
        default_scale = 0.0, 1.0
    elif minimum >= -1e-4 and maximum <= 255.01 and is_integral:
        default_scale = 0.0, 255.0
    low, high = _compute_robust_range(values, (minimum, maximum))
    default_scale = declared_scale or default_scale
    return IntensityStatistics(low, high, minimum, maximum, default_scale, is_integral)


def _is_unit_range_among_counts(image: IntensityStatistics, scale_width: float) -> bool:
    """Return whether `image` is in floats from 0 to 1, which so wide a scale would make black."""
    has_contrast = not image.is_integral and image.robust_max - image.robust_min > 0.25
    return image.default_scale == (0, 1) and has_contrast and scale_width > 200


def _compute_inlier_range(images: Sequence[IntensityStatistics]) -> Scale:
    """Return the range of the images' values, without outliers among the extreme 2% of images."""
    width = max(image.robust_max for image in images) - min(image.robust_min for image in images)
    images = [image for image in images if not _is_unit_range_among_counts(image, width)]
    if not images:
        return 0.0, 1.0
    lows, highs = np.array([(image.robust_min, image.robust_max) for image in images]).T
    if highs.max() <= lows.min():  # the images are constant but for isolated pixels
        lows, highs = np.array([(image.minimum, image.maximum) for image in images]).T
    low, high = np.quantile(lows, 0.02, method="higher"), np.quantile(highs, 0.98, method="lower")
    margin = _OUTLIER_DISTANCE * (high - low) if high > low else np.inf
    return float(lows[lows >= low - margin].min()), float(highs[highs <= high + margin].max())


def learn_scale(statistics: Sequence[IntensityStatistics | None]) -> Scale | None:
    """Return the scale of a set's deep images, or None if it has none.

    `statistics` has None for each 8-bit image. The scale is the full range of a bit depth if the
    set also has 8-bit images, or if the values span over a third of that range.
    """
    deep_images = [image for image in statistics if image and not image.is_empty]
    if not deep_images:
        return None
    low, high = _compute_inlier_range(deep_images)
    has_8_bit = None in statistics
    if has_8_bit and any(image.default_scale == (0, 65535) for image in deep_images):
        high = max(high, 65535)  # a declared range needs no guess from the values
    bit_depths = (1, 8, 10, 12, 16) if has_8_bit else (1, *range(8, 33))
    full_scale = next((2.0**bits - 1 for bits in bit_depths if high <= 2**bits - 1), None)
    if full_scale and low >= 0 and (has_8_bit or high == low or high - low > full_scale / 3):
        return 0.0, full_scale
    return low, high if high > low else low + max(1.0, abs(low))


def select_scale(
    values: NDArray[Any], statistics: IntensityStatistics, training_scale: Scale | None
) -> Scale:
    """Return the scale for one image. Raises ValueError if `training_scale` would saturate it."""
    value_range = f"its values run from {statistics.minimum:g} to {statistics.maximum:g}"
    if training_scale is None:
        if statistics.default_scale:
            return statistics.default_scale
        fits_uint16 = statistics.minimum >= 0 and statistics.maximum <= 65535
        if fits_uint16 and learn_scale([statistics]) == (0, 65535):
            return 0.0, 65535.0
        raise ValueError(
            f"{value_range}, but the training images were 8-bit, so there is no scale for it. "
            "Convert it to 8 bits, floats from 0 to 1 or integers from 0 to 255, or train on "
            "images of its bit depth"
        )
    low, high = training_scale
    if _is_unit_range_among_counts(statistics, high - low):
        return 0.0, 1.0
    margin = _OUTLIER_DISTANCE * (high - low)
    has_outliers = statistics.robust_min < statistics.robust_max and (
        statistics.robust_min < low - margin or statistics.robust_max > high + margin
    )
    if has_outliers and not low - margin <= np.median(values) <= high + margin:
        raise ValueError(
            f"{value_range}, far outside the training images' scale of {low:g} to {high:g}"
        )
    return training_scale


def scale_to_uint8(values: NDArray[Any], scale: Scale) -> NDArray[np.uint8]:
    """Map the range `scale` linearly to 0 to 255, rounding and clipping."""
    low, high = scale
    shifted = np.subtract(values, low, dtype=np.float32 if scale == (0, 1) else np.float64)
    return np.asarray(np.rint(shifted * (255 / (high - low))).clip(0, 255), np.uint8)


class ScaledImageArray(np.ndarray[Any, np.dtype[np.uint8]]):
    """Scaled deep images, with the `scale` that a model fitted on them must apply to new files."""

    scale: Scale | None

    def __array_finalize__(self, source: Any) -> None:
        self.scale = getattr(source, "scale", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array  # the result of arithmetic has no scale

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return attach_scale, (np.asarray(self), self.scale)


def attach_scale(images: ImageArray, scale: Scale | None) -> ImageArray:
    """Return a ScaledImageArray view of `images`, or `images` itself if `scale` is None."""
    if scale is None:
        return images
    scaled = images.view(ScaledImageArray)
    scaled.scale = scale
    return scaled
