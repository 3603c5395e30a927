"""Find images that are identical, re-encoded, or the same up to noise, a flip or a quarter turn.

Low cosine-transform coefficients propose pairs. A pair is accepted only if its thumbnails agree
in their fine detail and at every location, so that one small defect keeps two images apart.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_laplace
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from fvrepro._typing import BoolArray, Float32Array, ImageArray, IndexArray
from fvrepro.images.symmetries import IDENTITY, SYMMETRIES, apply_symmetry
from fvrepro.runtime.threads import make_slices

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_YCBCR_TOLERANCES = (  # each of JPEG's channels, and the error that is always allowed in it
    (_LUMA, 2),
    (np.array([-0.169, -0.331, 0.5], np.float32), 5),
    (np.array([0.5, -0.419, -0.081], np.float32), 5),
)
_N_NEIGHBORS = 6
# Each limit is a little above what JPEG and resizing cause. The first two are in grey levels.
_MAX_COEFFICIENT_DISTANCE = 1.5
_MAX_MEAN_ERROR = 6
_MAX_DETAIL_RATIO = 0.3
_MAX_PEAK_RATIO = 5
_EDGE_TOLERANCE = 0.1
_MIN_TEXTURE_CORRELATION = 0.6
_MAX_BRIGHTNESS_ERROR = 0.25  # grey levels


class Duplicates(NamedTuple):
    """Three partitions of the images, each coarser than the last, as group indices (n_images,)."""

    identical: IndexArray  # the same pixels
    reencoded: IndexArray  # also resized or compressed again, and with the same label
    near: IndexArray  # also with other noise, flipped or rotated by quarter turns


def find_components(n_nodes: int, first: Any, second: Any) -> IndexArray:
    """Number the connected components of the graph with an edge from each `first` to `second`."""
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(n_nodes, n_nodes))
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def hash_images(images: ImageArray) -> list[str]:
    return [hashlib.sha256(image.tobytes()).hexdigest() for image in images]


def _make_thumbnails(images: ImageArray, rows: IndexArray) -> ImageArray:
    """Average out the finest detail, which resizing and JPEG do not preserve."""
    height, width = images.shape[1:3]
    factor = 3 if min(height, width) >= 64 else 2
    size = max(2, width // factor), max(2, height // factor)
    resized = (Image.fromarray(images[row]).resize(size, Image.Resampling.BILINEAR) for row in rows)
    return np.array(list(resized))


def _compute_coefficients(images: NDArray[Any]) -> Float32Array:
    """Return the lowest (n, 4, 4) cosine coefficients, unsigned so that flips preserve them."""
    vertical, horizontal = (
        np.cos(np.pi * np.outer(range(4), np.arange(side) + 0.5) / side).astype(np.float32) / side
        for side in images.shape[1:3]
    )
    batches = (images[rows] @ _LUMA for rows in make_slices(len(images), 256))
    return np.abs(np.concatenate([vertical @ batch @ horizontal.T for batch in batches]))


def _propose_pairs(queries: Float32Array, coefficients: Float32Array) -> IndexArray:
    """Return the index pairs (n_pairs, 2) of near neighbours."""
    distances, neighbors = KDTree(coefficients.reshape(-1, 16)).query(
        queries.reshape(-1, 16),
        _N_NEIGHBORS + 1,
        eps=1,
        distance_upper_bound=2 * _MAX_COEFFICIENT_DISTANCE,
    )
    rows, columns = np.nonzero(distances <= _MAX_COEFFICIENT_DISTANCE)
    pairs = np.sort(np.column_stack([rows, neighbors[rows, columns]]), axis=1)
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def _compute_gradient_energy(gray: Float32Array) -> Float32Array:
    gradients = np.diff(gray, axis=1), np.diff(gray, axis=2)
    return np.asarray(sum(np.einsum("nij,nij->n", each, each) for each in gradients))


def _compute_local_range(gray: Float32Array) -> Float32Array:
    """Return the range of each pixel of `gray` (n, height, width) and its four neighbours."""
    padded = np.pad(gray, [(0, 0), (1, 1), (1, 1)], "edge")
    shifts = padded[:, 1:-1, :-2], padded[:, 1:-1, 2:], padded[:, :-2, 1:-1], padded[:, 2:, 1:-1]
    return np.asarray(np.ptp([gray, *shifts], axis=0))


def _is_compression_error(difference: Float32Array, edges: Float32Array, floor: float) -> BoolArray:
    """Tell compression error, which is diffuse and largest at edges, from a local defect."""
    error, expected = np.abs(difference), edges + edges.mean(axis=(1, 2), keepdims=True) + 1
    typical = np.sqrt(np.mean((error / expected) ** 2, axis=(1, 2), keepdims=True))
    is_allowed = error <= floor + _EDGE_TOLERANCE * edges + _MAX_PEAK_RATIO * typical * expected
    return np.asarray(is_allowed.all(axis=(1, 2)) & (error.mean(axis=(1, 2)) < _MAX_MEAN_ERROR))


def _match_thumbnails(first: ImageArray, second: ImageArray) -> BoolArray:
    grays = first @ _LUMA, second @ _LUMA
    # Tiny images agree more often by chance.
    max_ratio = _MAX_DETAIL_RATIO * min(1, grays[0][0].size / 24**2)
    detail = np.minimum(*map(_compute_gradient_energy, grays))
    matches = _compute_gradient_energy(grays[0] - grays[1]) < max_ratio**2 * detail
    edges = np.minimum(*(_compute_local_range(gray[matches]) for gray in grays))
    difference = first[matches].astype(np.float32) - second[matches]
    checks = [
        _is_compression_error(difference @ channel, edges, floor)
        for channel, floor in _YCBCR_TOLERANCES
    ]
    matches[matches] = np.all(checks, axis=0)
    return matches


def _match_reencodings(first: ImageArray, second: ImageArray) -> BoolArray:
    """Tell whether the Laplacian of Gaussian has one sign at most pixels, at equal brightness.

    Two photographs of similar objects agree at the edges, but not in the noise between them.
    Two exposures of one object agree in both, but not in their brightness.
    """
    laplacians = (
        np.array([gaussian_laplace(gray, 1) for gray in images @ _LUMA])
        for images in (first, second)
    )
    signs = [np.sign(laplacian) * (np.abs(laplacian) > 0.5) for laplacian in laplacians]
    has_same_texture = np.mean(signs[0] * signs[1], axis=(1, 2)) > _MIN_TEXTURE_CORRELATION
    errors = np.linalg.norm(_compute_coefficients(first - second.astype(np.float32)), axis=(1, 2))
    return np.asarray(has_same_texture & (errors < _MAX_BRIGHTNESS_ERROR))


def _filter_pairs(
    pairs: IndexArray, match: Any, first: ImageArray, second: ImageArray
) -> IndexArray:
    """Return the `pairs` (i, j) for which `first[i]` matches `second[j]`."""
    batches = (pairs[rows] for rows in make_slices(len(pairs), 128))
    matched = (batch[match(first[batch[:, 0]], second[batch[:, 1]])] for batch in batches)
    return np.concatenate([pairs[:0], *matched])


def find_duplicates(images: ImageArray, labels: Any) -> Duplicates:
    """Partition `images` (n_images, height, width, 3). Groups are numbered by first occurrence."""
    images, labels, first_rows = np.asarray(images), np.asarray(labels), dict[str, int]()
    originals = [first_rows.setdefault(key, row) for row, key in enumerate(hash_images(images))]
    rows, identical = np.unique(originals, return_inverse=True)
    thumbnails = _make_thumbnails(images, rows)
    coefficients = _compute_coefficients(thumbnails)
    matches = []
    for symmetry in SYMMETRIES if images.shape[1] == images.shape[2] else SYMMETRIES[:4]:
        if symmetry % 4 == 0:  # the flips that follow have the same coefficients
            pairs = _propose_pairs(apply_symmetry(coefficients, symmetry), coefficients)
        view = apply_symmetry(thumbnails, symmetry)
        matches.append(_filter_pairs(pairs, _match_thumbnails, thumbnails, view))
    pairs = rows[matches[IDENTITY]]
    pairs = pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]]
    reencoded = identical[_filter_pairs(pairs, _match_reencodings, images, images)]
    return Duplicates(
        identical,
        find_components(len(rows), *reencoded.T)[identical],
        find_components(len(rows), *np.concatenate(matches).T)[identical],
    )
