"""Convert a model's input to uint8 RGB of one size, identically in `fit` and `predict`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from PIL import Image

from fvrepro._typing import ImageArray, ImageSize
from fvrepro.images import reading
from fvrepro.images.errors import DataError, format_read_error, format_truncated_list
from fvrepro.images.intensity import Scale, ScaledImageArray, attach_scale, scale_to_uint8
from fvrepro.images.reading import ResizedImage, is_path, read_images, to_channels_last
from fvrepro.runtime.checks import check_integer
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import make_slices

MAX_SIDE = 8192
_WHITE_LEVEL_BY_DTYPE_KIND = {"f": 1, "b": 1, "i": 255, "u": 255}


def has_colour(images: ImageArray) -> bool:
    """Return whether any of the (n_images, height, width, 3) `images` is not greyscale."""
    return any((image[..., :1] != image).any() for image in images)


def normalize_sources(sources: Any) -> Any:
    """Return `sources` as a batch array or a list. A single path or Pillow image is wrapped."""
    if is_path(sources) or isinstance(sources, Image.Image):
        return [sources]
    if hasattr(sources, "__array__"):
        has_metadata = isinstance(sources, ScaledImageArray | np.ma.MaskedArray)
        array = sources if has_metadata else np.asarray(sources)
        sources = array.tolist() if array.dtype.kind in "OU" and array.ndim == 1 else array
    elif isinstance(sources, Iterable):
        sources = list(sources)
    else:
        raise ValueError(f"expected a batch of images, not {type(sources).__name__}")
    if not (sources.size if isinstance(sources, np.ndarray) else sources):
        raise ValueError("there are no images")
    return sources


def _is_file(source: Any) -> bool:
    return is_path(source) or (isinstance(source, Image.Image) and source.format is not None)


def _find_in_memory_size(sources: Any) -> ImageSize | None:
    """Return the size that all `sources` have, or None if they differ or any is a file."""
    if isinstance(sources, np.ndarray):
        return to_channels_last(sources).shape[1:3]
    if any(map(_is_file, sources)):
        return None
    sizes = {
        source.size[::-1]
        if isinstance(source, Image.Image)
        else to_channels_last(np.asarray(source)[None]).shape[1:3]
        for source in sources
    }
    return sizes.pop() if len(sizes) == 1 else None


def _convert_plain_batch(
    sources: Any, size: ImageSize | None, scale: Scale | None
) -> ImageArray | None:
    """Return a batch array as uint8 RGB, or None if its images must be read one by one.

    This fast path gives the same pixels as `read_images`, and does not copy contiguous uint8 RGB.
    """
    if not isinstance(sources, np.ndarray) or np.ma.is_masked(sources):
        return None
    batch = to_channels_last(np.asarray(sources))
    if size not in (None, batch.shape[1:3]) or batch.shape[3] == 4:
        return None
    if batch.dtype != np.uint8:
        white_level = _WHITE_LEVEL_BY_DTYPE_KIND.get(batch.dtype.kind)
        if scale or not white_level or not 0 <= batch.min() <= batch.max() <= white_level:
            return None
        values, batch = batch, np.empty(batch.shape, np.uint8)
        for rows in make_slices(len(batch), 16):
            batch[rows] = scale_to_uint8(values[rows], (0, white_level))
    return np.ascontiguousarray(batch.repeat(3, axis=3) if batch.shape[3] == 1 else batch)


def _describe_failure(source: Any, index: int, reason: str) -> str:
    name = source if is_path(source) else getattr(source, "filename", None) or f"Image {index}"
    return format_read_error(name, reason)


def _check_no_failures(failures: dict[int, str], sources: Sequence[Any]) -> None:
    if lines := [_describe_failure(sources[i], i, reason) for i, reason in failures.items()]:
        raise DataError(format_truncated_list(lines, 20))


@dataclass(frozen=True)
class Preparation:
    """The size and the intensity scale of a model's images.

    Attributes
    ----------
    size : (height, width) or None
        Every image is resized to this, without cropping. None disables resizing.
    scale : (low, high) or None
        The values of a deep image that map to 0 and 255. None if training had no deep image.
    colour : bool
        Whether any training image had colour.
    """

    size: ImageSize | None
    scale: Scale | None
    colour: bool = False

    def __post_init__(self) -> None:
        for name, pair in ("size", self.size), ("scale", self.scale):
            if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise ValueError(f"{name} must be a pair of numbers or None, not {pair!r}")
        if self.size is not None:
            for side in self.size:
                check_integer("each side of an image", side, 1, MAX_SIDE)
            object.__setattr__(self, "size", tuple(map(int, self.size)))
        if self.scale is not None:
            is_finite = all(isinstance(bound, Real) and abs(bound) < 1e300 for bound in self.scale)
            if not (is_finite and 1e-36 < self.scale[1] - self.scale[0] < math.inf):
                raise ValueError(
                    f"scale must be two finite, increasing numbers, not {self.scale!r}"
                )
            object.__setattr__(self, "scale", tuple(map(float, self.scale)))
        if not isinstance(self.colour, bool | np.bool_):
            raise ValueError(f"colour must be True or False, not {self.colour!r}")
        object.__setattr__(self, "colour", bool(self.colour))

    @classmethod
    def learn(
        cls, sources: Any, size: ImageSize | None = None, n_jobs: int | None = -1
    ) -> tuple["Preparation", ImageArray]:
        """Fit to training images, and also return them as uint8 (n_images, height, width, 3).

        `sources` is a batch array, or any iterable of paths, Pillow images and arrays.
        """
        sources = normalize_sources(sources)
        size = cls(size or _find_in_memory_size(sources), None).size
        first = sources if isinstance(sources, np.ndarray) else sources[0]
        scale = None
        if isinstance(first, ScaledImageArray) and first.dtype == np.uint8:
            scale = first.scale
        images = _convert_plain_batch(sources, size, None)
        if images is None:
            sources = list(sources)
            results, size = reading.read_image_set(sources, size, n_jobs)
            statistics = (image.statistics for image in results if isinstance(image, ResizedImage))
            needs_scale = any(image and not image.default_scale for image in statistics)
            if needs_scale or any(map(_is_file, sources)):
                scale = reading.learn_set_scale(results) or scale
            images, failures = cls(size, scale).stack_images(results, len(sources))
            _check_no_failures(failures, sources)
        return cls(size, scale, has_colour(images)), attach_scale(images, scale)

    def stack_images(
        self, results: Iterable[ResizedImage | str], count: int
    ) -> tuple[ImageArray, dict[int, str]]:
        """Convert `count` results of `read_images` to uint8 (count, height, width, 3).

        Also returns the error message for the index of each failure, whose image is black.
        """
        images, failures = None, {}
        for index, result in enumerate(results):
            try:
                if isinstance(result, str):
                    raise ValueError(result)
                pixels = result.resize(self.size or result.size).to_rgb(self.scale)
            except ValueError as error:
                failures[index] = str(error)
                continue
            if images is None:
                advice = "Pass fewer images at a time."
                require_memory(count * pixels.size, f"Storing {count:,} images", advice)
                images = np.zeros((count, *pixels.shape), np.uint8)
            if pixels.shape != images.shape[1:]:
                raise ValueError(
                    f"images must share one shape, but there are {images.shape[1:]} and "
                    f"{pixels.shape}; resize them, or read their directory with load_dataset"
                )
            images[index] = pixels
        return np.zeros((count, 0, 0, 3), np.uint8) if images is None else images, failures

    def apply(self, sources: Any, n_jobs: int | None = -1) -> ImageArray:
        """Return uint8 (n_images, height, width, 3). A DataError lists the unreadable sources."""
        sources = normalize_sources(sources)
        shape = tuple(getattr(sources, "shape", ()))
        if self.colour and len(shape) == 3 and shape[0] == 3:
            raise ValueError(
                f"shape {shape} could be one channels-first image or three greyscale images; pass "
                "the first as [image], or the second as list(images)"
            )
        if (images := _convert_plain_batch(sources, self.size, self.scale)) is not None:
            return images
        sources = list(sources)
        images, failures = self.stack_images(read_images(sources, self.size, n_jobs), len(sources))
        _check_no_failures(failures, sources)
        return images

    def apply_each(
        self, sources: Iterable[Any], n_jobs: int | None = -1
    ) -> list[ImageArray | DataError]:
        """Return each source as uint8 (height, width, 3) or, if it is unreadable, its DataError."""
        sources = list(sources)
        images, failures = self.stack_images(read_images(sources, self.size, n_jobs), len(sources))
        return [
            DataError(_describe_failure(sources[i], i, failures[i])) if i in failures else image
            for i, image in enumerate(images)
        ]


def convert_images(images: Any) -> ImageArray:
    """Convert `images` of one size to uint8 (n_images, height, width, 3), without resizing."""
    return Preparation(None, None).apply(images, n_jobs=1)
