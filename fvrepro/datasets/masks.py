"""Detect segmentation masks among the images, since a mask can leak its label."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fvrepro._typing import ImageArray
from fvrepro.images.errors import DataError

_MASK_WORDS = r"masks?|seg(mentation)?s?|gt|ground[ _-]?truth|labels?|annotations?"
_MASK_DIRECTORY = re.compile(_MASK_WORDS, re.IGNORECASE)
_MASK_AFFIX = re.compile(rf"[ _.-]({_MASK_WORDS})([ _-]\d+)?$|^({_MASK_WORDS})[ _-]", re.IGNORECASE)
_PHOTO_AFFIX = re.compile(r"[ _.-](image|img|sat)$|^(image|img)[ _-]", re.IGNORECASE)


def _has_few_levels(image: ImageArray) -> bool:
    """Return whether 4 levels cover 75% of the pixels; resizing interpolates a mask's edges."""
    counts = np.sort(np.bincount(image[..., 1].ravel()))
    return bool(counts[-4:].sum() > 0.75 * counts.sum())


def _has_mask_name(path: Path) -> bool:
    return bool(_MASK_AFFIX.search(path.stem)) or any(
        map(_MASK_DIRECTORY.fullmatch, path.parts[-3:-1])
    )


def _suggest_glob(mask: Path, photo: Path) -> str:
    """Return an `include` glob that selects `photo` and not `mask`."""
    if affix := _MASK_AFFIX.search(mask.stem):
        return f"!*{affix[0][0]}{affix[1]}*" if affix[1] else f"!{affix[0]}*"
    if mask.parent != photo.parent:
        return f"!{mask.parent.name}/*"
    return f"*{photo.suffix}"


def check_no_masks(paths: Sequence[Path], labels: Sequence[str], images: ImageArray) -> None:
    """Raise DataError if over 5% of `images` have few levels and the stem of a photograph."""
    has_mask_directory = any(_MASK_DIRECTORY.fullmatch(path.parent.name) for path in paths)
    rows_by_stem = defaultdict(list)
    for row, path in enumerate(paths):
        stem = _PHOTO_AFFIX.sub("", _MASK_AFFIX.sub("", path.stem))
        rows_by_stem[None if has_mask_directory else labels[row], stem].append(row)
    pairs = []
    for rows in (rows for rows in rows_by_stem.values() if len(rows) > 1):
        masks = [paths[row] for row in rows if _has_few_levels(images[row])]
        photos = [paths[row] for row in rows if paths[row] not in masks]
        for mask in masks:
            matches = [photo for photo in photos if photo.parent == mask.parent]
            pairs += [(mask, photo) for photo in (photos if _has_mask_name(mask) else matches)[:1]]
    if len(pairs) > max(1, len(paths) / 20):
        mask, photo = pairs[0]
        raise DataError(
            f"{len(pairs):,} files look like segmentation masks, such as {mask} beside {photo}. "
            f"Select the photographs with --include '{_suggest_glob(mask, photo)}' (include= in "
            "Python), or keep every file with --include '*'."
        )
