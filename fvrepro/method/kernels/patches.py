"""Extract patches from a map of shape (height, width, depth), and project them (Section 2.1)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float32Array, Int32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.product import multiply_matrices
from fvrepro.method.kernels.simd import (
    LANES,
    absolute,
    allocate_aligned,
    load,
    reduce_sum,
    round_up_to_lanes,
    signed_sqrt,
    splat,
    store,
)

BLOCK_SIZE = 24  # patches that fit in the L1 cache


class Window(NamedTuple):
    """The geometry of a patch, and its contrast normalisation."""

    size: int  # samples per side
    dilation: int = 1  # distance between adjacent samples, in pixels
    contrast: float = 0.0  # if positive, standardise each patch, adding this to its variance

    @property
    def span(self) -> int:
        """The side of the square that a patch covers, in pixels."""
        return (self.size - 1) * self.dilation + 1


class Projection(NamedTuple):
    """The fitted map from a patch to a descriptor, padded with zeros to multiples of LANES."""

    mean: Float32Array  # (padded patch length,)
    matrix: Float32Array  # (padded patch length, padded d): standardisation and PCA in one
    n_components: int
    normalize: bool  # apply power and L2 normalisation
    append_position: bool  # append the patch centre's (row, column), scaled to [-0.5, 0.5]


@kernel
def flatten_to_float32(image: NDArray[Any]) -> Float32Array:
    """Return a flat copy followed by LANES zeros, so that a vector load may start at any pixel."""
    source = image.reshape(-1)
    pixels = allocate_aligned(source.size + LANES)
    for i in range(source.size):
        pixels[i] = source[i]
    pixels[source.size :] = 0
    return pixels


@kernel
def write_patches(
    pixels: Float32Array,
    map_shape: Any,
    corners: Int32Array,
    window: Window,
    mean: Float32Array,
    out: Float32Array,
) -> None:
    """Write each patch minus `mean` as a row of `out`, which needs LANES floats after its end."""
    _, map_width, depth = map_shape
    size, dilation, contrast = window
    patch_length, row_length = size * size * depth, out.shape[1]
    # A run is a sequence of a patch's values that is contiguous in the map.
    runs_per_row, run_length = (1, size * depth) if dilation == 1 else (size, depth)
    for t in range(len(corners)):
        target = t * row_length
        for y in range(size):
            source = ((corners[t, 0] + y * dilation) * map_width + corners[t, 1]) * depth
            for _ in range(runs_per_row):
                j = 0
                while j < run_length:  # the next run overwrites the excess of the last store
                    store(out, target + j, load(pixels, source + j))
                    j += LANES
                source += dilation * depth
                target += run_length
        store(out, target, splat(0))
    for row in range(0, len(corners) * row_length, row_length):
        shift, gain = np.float32(0), np.float32(1)
        if contrast > 0:
            sums = squares = splat(0)
            for j in range(row, row + row_length, LANES):
                sums, squares = sums + load(out, j), squares + load(out, j) * load(out, j)
            shift = reduce_sum(sums) / np.float32(patch_length)
            variance = reduce_sum(squares) / np.float32(patch_length) - shift * shift
            gain = np.float32(1) / np.sqrt(max(variance, np.float32(0)) + np.float32(contrast))
        for j in range(0, row_length, LANES):
            store(out, row + j, (load(out, row + j) - splat(shift)) * splat(gain) - load(mean, j))


@kernel
def extract_patches(maps: NDArray[Any], corners: Int32Array, window: Window) -> Float32Array:
    """Return the patches at `corners` (n_maps, n_patches, 2), one per row."""
    n_patches, patch_length = corners.shape[1], window.size**2 * maps.shape[3]
    row_length = round_up_to_lanes(patch_length)
    patches = allocate_aligned(len(maps) * n_patches * row_length).reshape(-1, row_length)
    zeros = np.zeros(row_length, np.float32)
    for i in range(len(maps)):
        pixels = flatten_to_float32(maps[i])
        write_patches(pixels, maps[i].shape, corners[i], window, zeros, patches[i * n_patches :])
    return patches[:, :patch_length]


@kernel
def project_patches(
    image: NDArray[Any], corners: Int32Array, window: Window, projection: Projection
) -> Float32Array:
    """Return the descriptors of the patches at `corners` (n_patches, 2): (n_patches, padded d)."""
    patch_length, row_length = projection.matrix.shape
    pixels = flatten_to_float32(image)
    patches = allocate_aligned(BLOCK_SIZE * patch_length).reshape(BLOCK_SIZE, patch_length)
    points = allocate_aligned(len(corners) * row_length).reshape(-1, row_length)
    for start in range(0, len(corners), BLOCK_SIZE):
        stop = start + BLOCK_SIZE
        block = points[start:stop]
        write_patches(pixels, image.shape, corners[start:stop], window, projection.mean, patches)
        multiply_matrices(patches, projection.matrix, block)
        if not projection.normalize:
            continue
        for row in range(0, block.size, row_length):
            sums = splat(0)
            for j in range(row, row + row_length, LANES):
                sums = sums + absolute(load(block, j))
            # The signed square root of x / |x|_1 has unit L2 norm.
            gain = splat(np.float32(1) / max(reduce_sum(sums), np.float32(1e-20)))
            for j in range(row, row + row_length, LANES):
                store(block, j, signed_sqrt(load(block, j) * gain))
    if projection.append_position:
        half_span = ((window.size - 1) * window.dilation + 1) / 2
        for t in range(len(corners)):
            for axis in range(2):
                position = (corners[t, axis] + half_span) / image.shape[axis] - 0.5
                points[t, projection.n_components + axis] = position
    return points
