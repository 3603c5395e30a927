"""Fit an encoder's channels to an image size, and an image size to the images."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fvrepro._typing import ImageSize
from fvrepro.extensions.channels import ChannelEncoder
from fvrepro.images.reading import ResizedImage, read_images

_N_MEASURED_IMAGES = 32


def is_invariant(encoder: Any) -> bool:
    """Tell whether flips and quarter turns leave `encoder`'s vectors unchanged."""
    return isinstance(encoder, ChannelEncoder) and all(each.invariant for each in encoder.channels)


def _get_largest_size(encoder: ChannelEncoder) -> Any:
    return np.max([channel.image_size for channel in encoder.channels], axis=0)


def resize_channels(encoder: ChannelEncoder, size: ImageSize) -> None:
    """Scale every channel's side by the factor that brings the largest to `size`."""
    channels, factors = [], np.divide(size, _get_largest_size(encoder))
    for channel in encoder.channels:
        height, width = (max(8, round(side)) for side in factors * channel.image_size)
        try:
            channels.append(replace(channel, side=height if height == width else (height, width)))
        except ValueError as error:
            raise ValueError(
                f"image_size={size} is too small for the patches of the {channel.source} channel"
            ) from error
    encoder.set_params(channels=tuple(channels))


def measure_source_sizes(sources: Any, n_jobs: int | None) -> list[ImageSize]:
    """Return the (height, width) of some readable images, evenly spaced in `sources`."""
    sample = list(sources[:: -(-len(sources) // _N_MEASURED_IMAGES)])
    images = read_images(sample, (8, 8), n_jobs)
    return [image.source_size for image in images if isinstance(image, ResizedImage)]


def choose_native_size(encoder: ChannelEncoder, source_sizes: ArrayLike) -> ImageSize:
    """Shrink `encoder`'s size to the median area of `source_sizes` (n, 2), by at most a half."""
    largest, areas = _get_largest_size(encoder), np.reshape(source_sizes, (-1, 2)).prod(axis=1)
    factor = np.sqrt(np.median(areas) / largest.prod()) if len(areas) else 1
    height, width = (round(side) for side in largest * np.clip(factor, 0.5, 1))
    return height, width
