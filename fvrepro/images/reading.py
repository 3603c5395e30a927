"""Decode and resize paths, Pillow images and arrays, in parallel and once each.

Deep images keep their values until the scale of their whole set is known.
"""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from fvrepro._typing import ImageArray, ImageSize
from fvrepro.images import intensity
from fvrepro.images.colour import convert_to_srgb
from fvrepro.images.decoding import DecodedImage, decode_file, decode_pillow_image
from fvrepro.images.intensity import IntensityStatistics, Scale, scale_to_uint8
from fvrepro.images.nodata import mask_nodata
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import count_threads, make_slices, make_thread_slices, map_in_threads

_DEFAULT_SIZE = 96, 96
_NATIVE_SIDES = range(32, 129)  # by default, a set whose one size has such sides is not resized
_CHUNK_SIZE = 128  # images between memory checks


def to_channels_last(batch: NDArray[Any]) -> NDArray[Any]:
    """Return a view of `batch` with shape (n_images, height, width, 1 or 3 or 4)."""
    if batch.ndim == 3 and batch.shape[1] > 4 and batch.shape[2] > 4:
        return batch[..., None]
    if batch.ndim == 4 and batch.shape[3] in (1, 3, 4):
        return batch
    if batch.ndim == 4 and batch.shape[1] in (1, 3, 4):
        return batch.transpose(0, 2, 3, 1)
    raise ValueError(
        "expected a batch of images shaped (n, height, width, 3), (n, 3, height, width) or "
        f"(n, height, width), not {batch.shape}; pass a single image as [image]"
    )


def _resize_image(image: Image.Image, size: ImageSize, box: Any = None) -> NDArray[Any]:
    return np.asarray(image.resize(size[::-1], Image.Resampling.LANCZOS, box, reducing_gap=3))


def _resize_channels(values: NDArray[Any], size: ImageSize) -> NDArray[Any]:
    """Resize each channel of a uint8 or float32 array of shape (height, width, n_channels)."""
    channels = np.moveaxis(values, 2, 0)
    return np.dstack([_resize_image(Image.fromarray(channel), size) for channel in channels])


def _make_pillow_image(values: ImageArray, icc_profile: bytes | None) -> Image.Image:
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    image.info["icc_profile"] = icc_profile
    return image


@dataclass(frozen=True)
class ResizedImage:
    """One decoded image, before intensity scaling.

    Attributes
    ----------
    values : ndarray of shape (height, width, 1 or 3)
        uint8 sRGB or, for a deep image, its unscaled values.
    source_size : (height, width)
        Of the upright image as stored, before any JPEG draft or resize.
    file_format : str
        Such as "JPEG", detected from the content. Empty for an array.
    statistics : IntensityStatistics or None
        None for an 8-bit image, as are the remaining attributes.
    alpha : uint8 ndarray of shape (height, width, 1), or None
    icc_profile : bytes or None
    nodata_fraction : ndarray with the shape of `values`, or None
        The weight of no-data in each value. `values` has `statistics.minimum` for no-data.
    """

    values: NDArray[Any]
    source_size: ImageSize
    file_format: str = ""
    statistics: IntensityStatistics | None = None
    alpha: ImageArray | None = None
    icc_profile: bytes | None = None
    nodata_fraction: NDArray[Any] | None = None

    @property
    def size(self) -> ImageSize:
        return self.values.shape[0], self.values.shape[1]

    def resize(self, size: ImageSize) -> "ResizedImage":
        """Return this image resampled to `size` with a Lanczos filter."""
        if size == self.size:
            return self
        if self.statistics is None:
            return replace(self, values=_resize_image(Image.fromarray(self.values), size))
        values: NDArray[Any]
        if self.statistics.default_scale == (0, 255):  # round exactly as a uint8 image would
            values = scale_to_uint8(self.values, (0, 255))
        else:
            values = self.values.astype(np.float32)
        alpha, nodata = self.alpha, self.nodata_fraction
        if alpha is not None:
            alpha = _resize_channels(alpha, size)
        if nodata is not None:
            nodata = _resize_channels(nodata.astype(np.float32), size)
        values = _resize_channels(values, size)
        return replace(self, values=values, alpha=alpha, nodata_fraction=nodata)

    def to_rgb(self, training_scale: Scale | None) -> ImageArray:
        """Return uint8 (height, width, 3). Raises ValueError if `training_scale` is unsuitable."""
        if self.statistics is None:
            return self.values
        values = self.values
        scale = intensity.select_scale(values, self.statistics, training_scale)
        if self.nodata_fraction is not None:  # move no-data to the black level
            values = values + self.nodata_fraction * np.float64(scale[0] - self.statistics.minimum)
        pixels = scale_to_uint8(values, scale)
        pixels = pixels if self.alpha is None else np.dstack([pixels, self.alpha])
        return np.asarray(convert_to_srgb(_make_pillow_image(pixels, self.icc_profile)))


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _find_source_file(image: Image.Image) -> Path | bytes | None:
    """Return the path or content of the file that `image` is an unmodified copy of, if any."""
    is_unloaded = bool(getattr(image, "tile", None))
    with suppress(Exception):  # the file may have been deleted or overwritten
        if image.tell() != 0:
            return None
        if filename := getattr(image, "filename", None):
            path = Path(os.fsdecode(filename))
            with path.open("rb") as file:
                if is_unloaded or Image.open(file).tobytes() == image.tobytes():
                    return path
        if is_unloaded and isinstance(stream := getattr(image, "fp", None), io.BytesIO):
            return stream.getvalue()
    return None


def _decode_source(source: Any, size: ImageSize | None, n_threads: int) -> DecodedImage:
    if is_path(source):
        return decode_file(Path(source).expanduser(), size, n_threads)
    if isinstance(source, Image.Image):
        file = _find_source_file(source)
        return decode_file(file, size, n_threads) if file else decode_pillow_image(source)
    array = source if isinstance(source, np.ma.MaskedArray) else np.asarray(source)
    return DecodedImage(to_channels_last(array[None])[0])


def _measure_deep_image(values: NDArray[Any], decoded: DecodedImage) -> ResizedImage:
    """Separate alpha and no-data from `values`, the pixels of `decoded`, and measure the rest."""
    alpha = nodata_mask = None
    if values.shape[2] in (2, 4):
        values, opacity = values[..., :-1], np.asarray(values[..., -1:])
        statistics = intensity.compute_statistics(opacity, decoded.declared_scale)
        alpha = scale_to_uint8(opacity, statistics.default_scale or (0, statistics.maximum or 1))
    # In a file, NaN is the convention for no-data. In an array it is usually a bug, so it raises.
    values = mask_nodata(values, mask_nan=bool(decoded.file_format))
    statistics = intensity.compute_statistics(values, decoded.declared_scale)
    if isinstance(values, np.ma.MaskedArray):
        nodata_mask, values = np.ma.getmaskarray(values), values.filled(statistics.minimum)
    size = values.shape[0], values.shape[1]
    return ResizedImage(
        values, size, decoded.file_format, statistics, alpha, decoded.icc_profile, nodata_mask
    )


def _read_image(
    source: Any, size: ImageSize | None, keep_native_size: bool, n_threads: int
) -> ResizedImage:
    decoded = _decode_source(source, size, n_threads)
    pixels = decoded.pixels
    if isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8:
        pixels = _make_pillow_image(np.asarray(pixels), decoded.icc_profile)
    height, width = pixels.shape[:2] if isinstance(pixels, np.ndarray) else pixels.size[::-1]
    if size is None or (keep_native_size and height in _NATIVE_SIDES and width in _NATIVE_SIDES):
        size = height, width
    if isinstance(pixels, np.ndarray):
        return _measure_deep_image(pixels, decoded).resize(size)
    values = _resize_image(convert_to_srgb(pixels), size, decoded.draft_box)
    return ResizedImage(values, decoded.size_before_draft or (height, width), decoded.file_format)


def read_images(
    sources: Sequence[Any],
    size: ImageSize | None,
    n_jobs: int | None,
    *,
    keep_native_size: bool = False,
) -> Iterator[ResizedImage | str]:
    """Yield each source resized to `size` or, if it cannot be read, the error message.

    With `keep_native_size`, an image whose sides are both from 32 to 128 is not resized.
    """

    def try_read(source: Any, n_threads: int) -> ResizedImage | Exception:
        try:
            return _read_image(source, size, keep_native_size, n_threads)
        except Exception as error:  # the decoders share no exception type
            return error.with_traceback(None)  # its frames would keep the pixels in memory

    def read_batch(batch: Sequence[Any]) -> list[ResizedImage | Exception]:
        return [try_read(source, n_threads) for source in batch]

    # Pillow loads lazily, so an image that occurs twice must not be read by two threads.
    pillow_ids = [id(source) for source in sources if isinstance(source, Image.Image)]
    has_repeats = len(set(pillow_ids)) < len(pillow_ids)
    n_threads = min(count_threads(n_jobs), 1 if has_repeats else len(sources))
    chunk_size = _CHUNK_SIZE if size and max(size) <= 512 else 1
    for rows in make_slices(len(sources), max(chunk_size, 4 * n_threads)):
        chunk = sources[rows]
        batches = [chunk[batch] for batch in make_thread_slices(len(chunk), 4, n_threads)]
        results = list(chain.from_iterable(map_in_threads(read_batch, batches, n_threads)))
        for source, result in zip(chunk, results, strict=True):
            if isinstance(result, MemoryError) and n_threads > 1:
                result = try_read(source, 1)  # the other threads are idle now
            if isinstance(result, Exception):
                message = getattr(result, "strerror", None) or str(result) or type(result).__name__
                yield message.rstrip(".")
            else:
                yield result


def read_image_set(
    sources: Sequence[Any], size: ImageSize | None, n_jobs: int | None, *, progress: bool = False
) -> tuple[list[ResizedImage | str], ImageSize]:
    """Return the results of `read_images`, and `size` or else the default size for the set.

    Raises MemoryError early if the whole set will not fit in memory.
    """
    results, sizes = [], set()
    n_read = intermediate_bytes = output_bytes = 0
    images = read_images(sources, size or _DEFAULT_SIZE, n_jobs, keep_native_size=size is None)
    if progress:  # even a disabled bar starts a monitor thread
        images = iter(tqdm(images, "Reading images", len(sources), unit=""))
    for index, image in enumerate(images):
        results.append(image)
        if isinstance(image, ResizedImage):
            sizes.add(image.size)
            is_view = isinstance(sources[index], np.ndarray) and image.size == image.source_size
            intermediate_bytes += 0 if is_view else image.values.nbytes
            output_bytes += 3 * image.size[0] * image.size[1]
            n_read += 1
            if n_read % _CHUNK_SIZE == 1:
                n_remaining = len(sources) - index
                n_bytes = (intermediate_bytes * n_remaining + output_bytes * len(sources)) / n_read
                advice = "Lower image_size, or use fewer images."
                require_memory(n_bytes, f"Reading {len(sources):,} images", advice)
    return results, size or (sizes.pop() if len(sizes) == 1 else _DEFAULT_SIZE)


def learn_set_scale(results: Iterable[ResizedImage | str]) -> Scale | None:
    """Return the intensity scale of the readable `results`, or None if none is a deep image."""
    images = (result for result in results if isinstance(result, ResizedImage))
    return intensity.learn_scale([image.statistics for image in images])
