"""Train on horizontal flips too, where that lowers the held-out loss."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fvrepro._typing import ImageArray, IndexArray
from fvrepro.images.symmetries import HORIZONTAL_FLIP, apply_symmetry
from fvrepro.pipeline.candidates import fit_best_candidate
from fvrepro.pipeline.head import Head

_MAX_TRIAL_IMAGES = 2500
_FLIP_LOSS_PENALTY = 0.03  # on a larger set, a near tie is not worth twice the time and memory


def append_flips(images: ImageArray, flip: bool) -> ImageArray:
    return np.concatenate([images, apply_symmetry(images, HORIZONTAL_FLIP)]) if flip else images


def _select_flips(fits: list[tuple[Any, Any]], is_sample: bool) -> int:
    plain_loss, flipped_loss = (head.calibration.loss for head, _ in fits)
    return int(flipped_loss * (1 + _FLIP_LOSS_PENALTY * is_sample) < plain_loss)


def fit_augmented_head(
    fit_head: Callable[[Any, IndexArray], Head],
    encode_rows: Callable[[IndexArray, bool], Any],
    rows: IndexArray,
    labels: Any,
    mirror: bool | str,
) -> tuple[Head, bool, Any]:
    """Return a head for the images `rows`, whether it used flips, and the unflipped vectors.

    `encode_rows(rows, flip)` returns their vectors, followed by their flips' if `flip` is true.
    `fit_head(vectors, rows)` fits to those.
    """

    def fit_heads(rows: IndexArray, flips: Sequence[int]) -> list[tuple[Head, Any]]:
        vectors, n_rows = encode_rows(rows, any(flips)), len(rows)
        plain = vectors[:n_rows] if any(flips) else vectors
        return [(fit_head(vectors if flip else plain, rows), plain) for flip in flips]

    flips = [False, True] if mirror == "auto" else [bool(mirror)]
    flip, (head, vectors) = fit_best_candidate(
        fit_heads, _select_flips, flips, rows, labels, _MAX_TRIAL_IMAGES
    )
    return head, bool(flip), vectors
