"""Link images that show one object or scene, by the cosine of their centred Fisher vectors."""

from typing import Any

import numpy as np

from fvrepro._typing import Float32Array, ImageArray, IndexArray
from fvrepro.datasets.folds import list_group_members
from fvrepro.extensions.channels import ChannelEncoder
from fvrepro.images.duplicates import find_components
from fvrepro.pipeline.encoding import map_vectors
from fvrepro.pipeline.recipes import FAST_CHANNELS
from fvrepro.runtime.threads import make_slices

_MIN_COSINE = 0.4  # measured on the vectors of FAST_CHANNELS, and valid for no others
_SKETCH_SIZE = 4096  # gives a cosine a standard error of 0.016
_MAX_UNCHECKED_SIZE = 20
_MIN_DISTANCE_RATIO = 0.7


def supports_similarity(encoder: Any) -> bool:
    return type(encoder) is ChannelEncoder and tuple(encoder.channels) == FAST_CHANNELS


def sketch_vectors(vectors: Any) -> Float32Array:
    """Return a count sketch (n, _SKETCH_SIZE) of `vectors`, which preserves their products."""
    n_rows, n_features = vectors.shape
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), n_features)
    signs = signs.reshape(-1, _SKETCH_SIZE)
    batches = (np.asarray(vectors[rows]) for rows in make_slices(n_rows, 64))
    return np.concatenate(
        [np.einsum("nij,ij->nj", batch.reshape(-1, *signs.shape), signs) for batch in batches]
    )


def fit_similarity_encoder(images: ImageArray, n_jobs: int | None) -> ChannelEncoder:
    return ChannelEncoder(FAST_CHANNELS, n_jobs=n_jobs).fit(images)


def sketch_images(encoder: ChannelEncoder, images: ImageArray) -> Float32Array:
    """Sketch the vectors of `images`, from a fitted `encoder` that `supports_similarity`."""
    return np.concatenate(map_vectors(encoder, images, sketch_vectors))


def _link_directions(directions: Float32Array, min_cosine: float) -> IndexArray:
    """Return the connected components of unit vectors, holding one block of cosines at a time."""
    components = np.arange(len(directions))
    for rows in make_slices(len(directions), 512):
        first, second = np.nonzero(directions[rows] @ directions[: rows.stop].T > min_cosine)
        merged = find_components(len(directions), components[rows][first], components[second])
        components = merged[components]
    return components


def _is_chance_chain(directions: Float32Array) -> bool:
    """Tell a component of unrelated images, which single linkage has chained, from one scene.

    A still scene has a high mean cosine. A moving one has a low intrinsic dimension: a frame's
    nearest neighbour is much nearer than its tenth.
    """
    if (
        len(directions) <= _MAX_UNCHECKED_SIZE
        or (directions.mean(axis=0) ** 2).sum() >= _MIN_COSINE
    ):
        return False
    distances = np.sort(1 - directions[:: 1 + len(directions) // 200] @ directions.T, axis=1)
    return bool(np.median(distances[:, 1] - _MIN_DISTANCE_RATIO * distances[:, 10]) > 0)


def link_similar_images(sketches: Float32Array) -> IndexArray:
    """Return a group index for each row of `sketches`, without looking at labels."""
    directions = sketches - sketches.mean(axis=0)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-3)
    groups = _link_directions(directions, _MIN_COSINE)
    for min_cosine in 0.5, 0.6, 0.7:
        for rows in list_group_members(groups):
            if _is_chance_chain(directions[rows]):
                groups[rows] = groups.max() + 1 + _link_directions(directions[rows], min_cosine)
    return groups
