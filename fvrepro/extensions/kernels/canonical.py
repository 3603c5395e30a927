"""Project patches in their canonical orientation, and measure how atypical each is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float32Array, Int32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.patches import (
    BLOCK_SIZE,
    Projection,
    Window,
    flatten_to_float32,
    write_patches,
)
from fvrepro.method.kernels.product import multiply_matrices
from fvrepro.method.kernels.simd import LANES, allocate_aligned, load, reduce_sum, splat, store


@kernel
def project_canonical_patches(
    image: NDArray[Any],
    corners: Int32Array,
    window: Window,
    projection: Projection,
    probes: Float32Array,
    permutations: NDArray[np.uint32],
) -> Float32Array:
    """Return the descriptors (n_patches, padded d) of the patches at `corners` (n_patches, 2).

    Each patch is first permuted by the row of `permutations` (8, patch length) whose column of
    `probes` (padded patch length, LANES) has the largest product with it.
    """
    patch_length, row_length = projection.matrix.shape
    pixels, zeros = flatten_to_float32(image), np.zeros(patch_length, np.float32)
    patches = allocate_aligned(BLOCK_SIZE * patch_length).reshape(BLOCK_SIZE, patch_length)
    canonical = np.zeros((BLOCK_SIZE, patch_length), np.float32)
    responses = allocate_aligned(BLOCK_SIZE * LANES).reshape(BLOCK_SIZE, LANES)
    points = allocate_aligned(len(corners) * row_length).reshape(-1, row_length)
    for start in range(0, len(corners), BLOCK_SIZE):
        block = points[start : start + BLOCK_SIZE]
        write_patches(
            pixels, image.shape, corners[start : start + BLOCK_SIZE], window, zeros, patches
        )
        multiply_matrices(patches, probes, responses[: len(block)])
        for t in range(len(block)):
            best = 0
            for symmetry in range(1, len(permutations)):
                best = symmetry if responses[t, symmetry] > responses[t, best] else best
            for j in range(permutations.shape[1]):
                canonical[t, j] = patches[t, permutations[best, j]] - projection.mean[j]
        multiply_matrices(canonical, projection.matrix, block)
    return points


@kernel
def compute_squared_deviations(points: Float32Array) -> Float32Array:
    """Return each row's squared distance from the mean row of `points` (n, padded d)."""
    n_points, width = points.shape
    mean, deviations = np.zeros(width, np.float32), np.empty(n_points, np.float32)
    for t in range(n_points):
        for j in range(0, width, LANES):
            store(mean, j, load(mean, j) + load(points, t * width + j) * splat(1 / n_points))
    for t in range(n_points):
        squares = splat(0)
        for j in range(0, width, LANES):
            difference = load(points, t * width + j) - load(mean, j)
            squares = squares + difference * difference
        deviations[t] = reduce_sum(squares)
    return deviations
