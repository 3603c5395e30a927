"""Random, dense and saliency-based sampling of patch positions (Section 2.1).

A position, or corner, is the (row, column) of a patch's top-left pixel.
"""

import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import ImageArray, IndexArray, Int32Array
from fvrepro.method.kernels.draws import draw_positions
from fvrepro.method.saliency import Saliency, score_patches
from fvrepro.runtime.threads import compute_image_batch_size, run_in_batches

STRATEGIES = ("random", "dense", "saliency")


@dataclass(frozen=True)
class Survey:
    """Images with the inputs of sampling, which do not depend on the fold, region or seed."""

    images: ImageArray  # (n, height, width, 3)
    hashes: NDArray[np.uint64]  # (n,) CRC-32 of the pixels, which seeds an image's draws
    scores: NDArray[np.uint16]  # (n, rows, columns) from `score_patches`; empty without saliency
    saliency: Saliency | None
    patch_size: int

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "recipe" in state:  # attributes of earlier versions
            state["scores"] = state["saliency"]
            state["saliency"], state["patch_size"] = state.pop("recipe")
        vars(self).update(state)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: slice | IndexArray) -> "Survey":
        return replace(
            self, images=self.images[rows], hashes=self.hashes[rows], scores=self.scores[rows]
        )


def get_images(source: Any) -> Any:
    """Return the images of a survey, and any other `source` unchanged."""
    return source.images if isinstance(source, Survey) else source


def compute_survey(
    source: ImageArray | Survey, saliency: Saliency | None, patch_size: int, n_jobs: int | None = 1
) -> Survey:
    """Hash each image and, given `saliency`, score its patches. A matching survey is reused."""
    if isinstance(source, Survey) and (
        saliency is None or (source.saliency, source.patch_size) == (saliency, patch_size)
    ):
        return source
    images = get_images(source)
    size = images.shape[1:3]
    if min(size) < patch_size:
        raise ValueError(f"images of {size} pixels are smaller than a patch of side {patch_size}")
    score_shape = (0, 0) if saliency is None else [side - patch_size + 1 for side in size]
    hashes = np.empty(len(images), np.uint64)
    scores = np.empty((len(images), *score_shape), np.uint16)

    def fill_batch(rows: slice) -> None:
        hashes[rows] = [zlib.crc32(image.data) for image in images[rows]]
        if saliency is not None:
            scores[rows] = score_patches(images[rows], saliency, patch_size)

    run_in_batches(fill_batch, len(images), compute_image_batch_size(size), n_jobs)
    return Survey(images, hashes, scores, saliency, patch_size)


def make_grid(rows: range, columns: range) -> Int32Array:
    """Return every (row, column) pair in row-major order, of shape (n_positions, 2)."""
    positions = np.empty((len(rows), len(columns), 2), np.int32)
    positions[..., 0], positions[..., 1] = np.array(rows)[:, None], np.array(columns)
    return positions.reshape(-1, 2)


def draw_corners(positions: Int32Array, n_patches: int, seeds: NDArray[np.uint64]) -> Int32Array:
    """Draw up to `n_patches` of `positions` uniformly for each seed: (n_seeds, n_patches, 2)."""
    no_scores, n_draws = np.empty((0, 0), np.uint16), min(n_patches, len(positions))
    corners: Int32Array = draw_positions(positions, no_scores, len(positions), n_draws, seeds)
    return corners


class Sampler:
    """Draws `n_patches` corners, without replacement, from the grid of `rows` and `columns`.

    The least salient fraction `quantile` of the grid is excluded, as far as `n_patches` allows,
    which leaves `n_candidates`. Random sampling has `quantile` 0, and dense sampling draws the
    whole of a strided grid.
    """

    def __init__(
        self, rows: range, columns: range, n_patches: int, quantile: float, seed: int
    ) -> None:
        self.rows, self.columns, self.seed = rows, columns, seed
        self.positions = make_grid(rows, columns)
        self.n_patches = min(n_patches, len(self.positions))
        self.n_candidates = max(self.n_patches, math.ceil((1 - quantile) * len(self.positions)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"pool": "positions", "keep": "n_candidates"}  # attributes of earlier versions
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def __call__(self, survey: Survey, limit: int | None = None) -> Int32Array:
        """Return corners of shape (n_images, n_patches, 2), or a uniform subset of `limit`."""
        n_draws = min(self.n_patches, limit or self.n_patches)
        seeds = survey.hashes | np.uint64(self.seed << 32)
        if self.n_candidates == len(self.positions):
            return draw_corners(self.positions, n_draws, seeds)
        rows, columns = (slice(r.start, r.stop, r.step) for r in (self.rows, self.columns))
        scores = np.ascontiguousarray(survey.scores[:, rows, columns]).reshape(len(survey), -1)
        if callable(survey.saliency):
            pairs = zip(scores, seeds[:, None], strict=True)
            return np.concatenate([self._draw_above_quantile(*pair, n_draws) for pair in pairs])
        # The built-in maps are continuous, so their few ties at the quantile remain candidates.
        return np.asarray(draw_positions(self.positions, scores, self.n_candidates, n_draws, seeds))

    def _draw_above_quantile(
        self, scores: NDArray[np.uint16], seed: NDArray[np.uint64], n_draws: int
    ) -> Int32Array:
        """Draw (1, n_draws, 2) corners for one image, whose `scores` may tie, as a mask's do.

        Positions that tie with an excluded one are excluded too. If fewer than `n_patches`
        remain, a random subset of those ties completes the candidates.
        """
        highest_excluded = np.sort(scores)[-self.n_candidates - 1]
        candidates = self.positions[scores > highest_excluded]
        if (n_missing := self.n_patches - len(candidates)) > 0:
            (tied,) = draw_corners(self.positions[scores == highest_excluded], n_missing, ~seed)
            candidates = np.concatenate([candidates, tied])
        return draw_corners(candidates, n_draws, seed)
