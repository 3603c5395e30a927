"""Decode the images of a table, at one size and on one intensity scale."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd

from fvrepro._typing import BoolArray, ImageArray, ImageSize, IndexArray
from fvrepro.datasets.masks import check_no_masks
from fvrepro.datasets.table import ImageTable
from fvrepro.images.errors import DataError, format_read_error
from fvrepro.images.intensity import attach_scale
from fvrepro.images.preparation import Preparation, has_colour
from fvrepro.images.reading import ResizedImage, learn_set_scale, read_image_set
from fvrepro.runtime.checks import MAX_IMAGE_SIDE, check_image_size

_MAX_SILENT_FACTOR = 2  # a larger downscaling or change of aspect ratio gets a suggested size
_SUGGESTED_AREA = 384 * 384  # pixels; encoding time is proportional to the area
_MIN_SUGGESTED_SIDE, _SUGGESTED_SIDE_STEP = 32, 16


@dataclass(frozen=True, repr=False, eq=False)
class LabeledImages:
    """The readable images of an `ImageTable`.

    Attributes
    ----------
    images : uint8 ndarray of shape (n_images, height, width, 3)
    rows : DataFrame
        The table's row for each image, with the `format`, `height` and `width` of its file.
    preparation : Preparation
        The size, and the intensity scale that was learned from the training rows.
    unreadable : dict
        The reason for each path that could not be read.
    blank : list of Path
        The images of one uniform colour. They are kept.
    unscaled_images : list of ResizedImage
        The images before scaling. Empty if all are 8-bit.
    """

    images: ImageArray
    rows: pd.DataFrame
    preparation: Preparation
    unreadable: dict[Path, str]
    blank: list[Path]
    unscaled_images: list[ResizedImage]

    @property
    def resize_note(self) -> str:
        """One sentence with the files' sizes and the images' size."""
        return _describe_resize(self.rows[["height", "width"]].to_numpy(), self.images.shape[1:3])

    @property
    def notes(self) -> list[str]:
        """Sentences on the intensity scale and on unreadable and blank files."""
        notes = []
        if scale := self.preparation.scale:
            notes.append(
                "Images of more than 8 bits share one scale, learned from the training images: "
                f"{scale[0]:g} is black and {scale[1]:g} is white."
            )
        if self.unreadable:
            notes.append(f"Files that cannot be read: {len(self.unreadable):,}.")
        if self.blank:
            notes.append(f"Blank images, which are kept: {len(self.blank):,}.")
        return notes

    def relearn_scale(self, is_train: BoolArray) -> "LabeledImages":
        """Return these images on the intensity scale of the rows where `is_train` is true."""
        if not self.unscaled_images:
            return self
        scale = learn_set_scale(compress(self.unscaled_images, is_train))
        preparation = replace(self.preparation, scale=scale)
        images, failures = preparation.stack_images(self.unscaled_images, len(self.images))
        images[list(failures)] = self.images[list(failures)]
        preparation = preparation if scale else self.preparation
        return replace(
            self, images=attach_scale(images, preparation.scale), preparation=preparation
        )


def _describe_resize(file_sizes: IndexArray, size: ImageSize) -> str:
    """Describe the resize from `file_sizes` (n_images, 2), and suggest a size if it loses much."""
    size_text = "{} x {}".format
    if (file_sizes == size).all():
        return f"Every image keeps its size, {size_text(*size)} (height x width)."
    median_size = np.median(file_sizes, axis=0)
    sizes_text = size_text(*median_size.round().astype(int))
    if (file_sizes != median_size).any():
        smallest, largest = file_sizes[np.argsort(file_sizes.prod(axis=1))[[0, -1]]]
        sizes_text = f"{size_text(*smallest)} to {size_text(*largest)}, median {sizes_text}"
    note = (
        f"The files are {sizes_text} (height x width), and were resized to {size_text(*size)} "
        "without cropping"
    )
    factors = median_size / size
    losses = {"fine detail": factors.max(), "the aspect ratio": factors.max() / factors.min()}
    lost = [name for name, factor in losses.items() if factor > _MAX_SILENT_FACTOR]
    if not lost:
        return f"{note}."
    area = max(_SUGGESTED_AREA, 4 * size[0] * size[1])
    suggested_size = median_size * min(1, np.sqrt(area / median_size.prod()))
    suggested_size = np.rint(suggested_size / _SUGGESTED_SIDE_STEP) * _SUGGESTED_SIDE_STEP
    height, width = suggested_size.clip(_MIN_SUGGESTED_SIDE, MAX_IMAGE_SIDE).astype(int)
    option = f"--image-size {height}" if height == width else f"--image-size {height}x{width}"
    return (
        f"{note}, which loses {' and '.join(lost)}. A larger size, such as `fvrepro train "
        f"{option}`, keeps more and takes longer."
    )


def _is_blank(image: ImageArray) -> bool:
    """Test the green channel first, which is faster and rejects almost every image."""
    return bool(np.ptp(image[..., 1]) <= 2 and np.ptp(image, axis=(0, 1)).max() <= 2)


def make_unreadable_error(reasons: dict[Path, str]) -> DataError:
    lines = [format_read_error(path, reason) for path, reason in reasons.items()]
    return DataError("\n".join([*lines, "Replace or remove each such file."]))


def load_images(
    table: ImageTable,
    *,
    image_size: int | ImageSize | None = None,
    n_jobs: int | None = -1,
    progress: bool = False,
) -> LabeledImages:
    """Decode every file of `table`, and record those that are unreadable.

    Raises DataError if a class has no readable training image, or if files look like masks.
    """
    size = None if image_size is None else check_image_size(image_size)
    paths = table.rows["path"].tolist()
    decoded, size = read_image_set(paths, size, n_jobs, progress=progress)
    scale = learn_set_scale(compress(decoded, table.rows["split"] == "train"))
    images, failures = Preparation(size, scale).stack_images(decoded, len(paths))
    unreadable = {paths[row]: reason for row, reason in failures.items()}
    readable = {
        row: image
        for row, image in enumerate(decoded)
        if isinstance(image, ResizedImage) and row not in failures
    }
    rows = table.rows.iloc[list(readable)].reset_index(drop=True)
    if set(rows["label"][rows["split"] == "train"]) != set(table.rows["label"]):
        raise make_unreadable_error(unreadable)
    rows["format"] = [image.file_format for image in readable.values()]
    rows[["height", "width"]] = [image.source_size for image in readable.values()]
    images = images[list(readable)] if failures else images
    if table.may_contain_masks:
        check_no_masks(rows["path"].tolist(), rows["label"].tolist(), images)
    return LabeledImages(
        images=attach_scale(images, scale),
        rows=rows,
        preparation=Preparation(size, scale, has_colour(images)),
        unreadable=unreadable,
        blank=[path for path, image in zip(rows["path"], images, strict=True) if _is_blank(image)],
        unscaled_images=list(readable.values()) if scale else [],
    )
