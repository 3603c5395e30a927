"""The maps from which channels extract patches, and the estimate of an image's foreground.

Images have shape (n, height, width, 3). A map holds pixels, or pooled derivative responses.
"""

import numpy as np

from fvrepro._typing import Float32Array, ImageArray, ImageSize, Int32Array
from fvrepro.extensions.kernels.edges import N_DERIVATIVES, compute_pooled_responses
from fvrepro.extensions.kernels.foreground import compute_mean_similarity
from fvrepro.images.interpolation import make_resampling_matrix, resample_maps
from fvrepro.method.kernels.simd import round_up_to_lanes

# The opponent colour space: luminance, red minus green, and yellow minus blue.
_OPPONENT_AXES = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / np.sqrt([[3], [2], [6]])
_OPPONENT_AXES = _OPPONENT_AXES.astype(np.float32)

# Each filter is a row of coefficients on the kernel's derivatives, and gives one plane of a map.
_GRADIENT, _SECOND_DERIVATIVES, _CHROMA_GRADIENTS = np.split(np.eye(N_DERIVATIVES), [3, 7])
_ANGLES = np.arange(8) * np.pi / 4
# An orientation's response is the gradient magnitude at its own angle, and 0 from 45 degrees away.
_ORIENTATIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.full(8, -(0.5**0.5))])
_ORIENTATIONS = _ORIENTATIONS / (1 - 0.5**0.5) @ _GRADIENT
# Hessian line features: dark and bright lines in four directions. Diagonal steps are longer.
_LINES = np.vstack([_SECOND_DERIVATIVES, -_SECOND_DERIVATIVES])
_LINES = _LINES * np.tile([1, 1, 0.5, 0.5], 2)[:, None]
_FILTERS = {
    "gradients": _ORIENTATIONS,
    "ridges": _LINES / 2,
    "edges": np.vstack([_ORIENTATIONS, _CHROMA_GRADIENTS, -_CHROMA_GRADIENTS, _LINES / 4]),
    "silhouette": _ORIENTATIONS,
}
DEPTHS = {"colour": 3, "grey": 1} | {source: len(rows) for source, rows in _FILTERS.items()}
POOLED_SOURCES = tuple(_FILTERS)

# Chroma has twice the weight: it separates an object from its background better than luminance.
_BOUNDARY_AXES = _OPPONENT_AXES * np.array([[1], [2], [2]], np.float32)
_BORDER_MASK = np.pad(np.zeros((10, 10), bool), 1, constant_values=True)
_DISTANCE_EPSILON = 50.0  # added to each squared colour distance
FOREGROUND_SIDE = 48
_CENTER_PRIOR = np.exp(-3.5 * np.linspace(-0.5, 0.5, FOREGROUND_SIDE, dtype=np.float32) ** 2)


def _project_colors(images: ImageArray, axes: Float32Array, size: ImageSize) -> Float32Array:
    """Project RGB on `axes` (n_planes, 3) and resize; the result is (n, n_planes, *size)."""
    n_images, height, width, _ = images.shape
    pixels = images.reshape(n_images, -1, 3).astype(np.float32).transpose(0, 2, 1)
    planes = (axes @ pixels).reshape(n_images, -1, height, width)
    return planes if (height, width) == size else resample_maps(planes, size)


def compute_boundary_distance(images: ImageArray, size: ImageSize) -> Float32Array:
    """Return boundary-prior saliency, of shape (n, height, width) for `size=(height, width)`.

    It is the root of the harmonic mean of the squared distances from a pixel's colour to the
    colours along the border of a 12 x 12 thumbnail.
    """
    planes = _project_colors(images, _BOUNDARY_AXES, size)
    border = np.ascontiguousarray(resample_maps(planes, _BORDER_MASK.shape)[..., _BORDER_MASK])
    pixels = planes.reshape(len(images), 3, -1)
    similarities = compute_mean_similarity(pixels, border, _DISTANCE_EPSILON)
    distances: Float32Array = 1 / np.sqrt(similarities.reshape(-1, *size))
    return distances


def estimate_foreground(images: ImageArray) -> Int32Array:
    """Rank locations by their boundary distance, blurred and weighted by a centre prior.

    The result has shape (n, FOREGROUND_SIDE, FOREGROUND_SIDE) for images of any size. It is 2 on
    the highest quarter, 1 on the next quarter, and 0 on the rest.
    """
    side = FOREGROUND_SIDE
    blur = _CENTER_PRIOR[:, None] * make_resampling_matrix(side, side, 3.5)
    scores = blur @ compute_boundary_distance(images, (side, side)) @ blur.T
    sorted_scores = np.sort(scores.reshape(len(images), -1))
    thresholds = sorted_scores[:, [side**2 // 2 - 1, 3 * side**2 // 4 - 1], None, None]
    tiers: Int32Array = (scores[:, None] > thresholds).sum(axis=1, dtype=np.int32)
    return tiers


def compute_maps(images: ImageArray, source: str, size: ImageSize, subsample: int) -> Float32Array:
    """Resize `images` to `size`, and return maps of shape (n, *size, DEPTHS[source]).

    The maps of `POOLED_SOURCES` are `subsample` times smaller on each side.
    """
    if source == "colour" and images.shape[1:3] == size:
        return images.astype(np.float32)
    if source not in POOLED_SOURCES:
        axes = _OPPONENT_AXES[:1] if source == "grey" else np.eye(3, dtype=np.float32)
        return np.ascontiguousarray(_project_colors(images, axes, size).transpose(0, 2, 3, 1))
    if source == "silhouette":  # the factor brings it to the range of luminance
        planes = 30 * np.sqrt(compute_boundary_distance(images, size))[:, None]
    else:
        planes = _project_colors(images, _OPPONENT_AXES[: 3 if source == "edges" else 1], size)
    depth, is_orientation_map = DEPTHS[source], source in ("gradients", "silhouette")
    filters = np.zeros((N_DERIVATIVES, round_up_to_lanes(depth)), np.float32)
    filters[:, :depth] = _FILTERS[source].T
    radius = 2.0 if is_orientation_map else 1.5
    pooling = [make_resampling_matrix(side // subsample, side, radius) for side in size]
    pooled = np.ascontiguousarray(compute_pooled_responses(planes, filters, *pooling)[..., :depth])
    maps: Float32Array = np.sqrt(pooled) if is_orientation_map else np.log(pooled + 1)
    return maps
