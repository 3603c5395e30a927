"""Rectified derivative responses of an image, pooled to a smaller map."""

import numpy as np

from fvrepro._typing import Float32Array, IndexArray
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.product import multiply_matrices
from fvrepro.method.kernels.simd import LANES, allocate_aligned, load, maximum, splat, store

# A pixel's derivatives, by column. Of luminance: the gradient's x, y and magnitude (0 to 2), and
# the second derivative in four directions (3 to 6). Of two chroma planes: x and y (7 to 10).
N_DERIVATIVES = 11


@kernel
def _write_gradient(plane: Float32Array, y: int, out: Float32Array, column: int) -> None:
    """Write row `y`'s gradient, as `np.gradient` defines it, to `column` and `column + 1`."""
    height, width = plane.shape
    row, above, below = plane[y], plane[max(y - 1, 0)], plane[min(y + 1, height - 1)]
    x_scale, y_scale = np.float32(0.5), np.float32(0.5 if 0 < y < height - 1 else 1)
    for x in range(width - 2):
        out[x + 1, column] = (row[x + 2] - row[x]) * x_scale
    out[0, column], out[-1, column] = row[1] - row[0], row[-1] - row[-2]
    for x in range(width):
        out[x, column + 1] = (below[x] - above[x]) * y_scale


@kernel
def _write_derivatives(planes: Float32Array, y: int, out: Float32Array) -> None:
    """Write the derivatives of row `y` of `planes` to `out` (width, N_DERIVATIVES)."""
    n_planes, height, width = planes.shape
    for plane in range(n_planes):
        _write_gradient(planes[plane], y, out, (0, 7, 9)[plane])
    row, above, below = planes[0, y], planes[0, max(y - 1, 0)], planes[0, min(y + 1, height - 1)]
    for x in range(width):
        left, right = np.uintp(max(x - 1, 0)), np.uintp(min(x + 1, width - 1))
        doubled = row[x] + row[x]
        out[x, 2] = np.sqrt(out[x, 0] * out[x, 0] + out[x, 1] * out[x, 1])
        out[x, 3] = row[left] + row[right] - doubled
        out[x, 4] = above[x] + below[x] - doubled
        out[x, 5] = above[left] + below[right] - doubled
        out[x, 6] = above[right] + below[left] - doubled


@kernel
def _find_nonzero_ranges(weights: Float32Array) -> IndexArray:
    """Return the (start, stop) of the non-zero entries of each row of `weights`."""
    ranges = np.empty((len(weights), 2), np.intp)
    for i in range(len(weights)):
        start, stop = 0, weights.shape[1]
        while weights[i, start] == 0:
            start += 1
        while weights[i, stop - 1] == 0:
            stop -= 1
        ranges[i, 0], ranges[i, 1] = start, stop
    return ranges


@kernel
def _pool_rows(
    rows: Float32Array, weights: Float32Array, nonzero_ranges: IndexArray, out: Float32Array
) -> None:
    """Write `weights @ maximum(rows, 0)` to `out`."""
    width = rows.shape[1]
    for i in range(len(weights)):
        for j in range(0, width, LANES):
            sums = splat(0)
            for source in range(np.uintp(nonzero_ranges[i, 0]), np.uintp(nonzero_ranges[i, 1])):
                rectified = maximum(splat(0), load(rows, np.intp(source) * width + j))
                sums = sums + splat(weights[i, source]) * rectified
            store(out, i * width + j, sums)


@kernel
def compute_pooled_responses(
    planes: Float32Array, filters: Float32Array, vertical: Float32Array, horizontal: Float32Array
) -> Float32Array:
    """Return maps (n, map_height, map_width, depth) of `planes` (n, 1 or 3, height, width).

    `filters` (N_DERIVATIVES, depth) combines the derivatives; depth is a multiple of LANES. The
    responses are rectified, then pooled by the weights `vertical` (map_height, height) and
    `horizontal` (map_width, width), in which no row is all zeros.
    """
    (map_height, height), (map_width, width) = vertical.shape, horizontal.shape
    depth = filters.shape[1]
    vertical_ranges = _find_nonzero_ranges(vertical)
    horizontal_ranges = _find_nonzero_ranges(horizontal)
    derivatives = np.zeros((width, N_DERIVATIVES), np.float32)
    responses = allocate_aligned(width * depth).reshape(width, depth)
    pooled_rows = allocate_aligned(height * map_width * depth).reshape(height, map_width * depth)
    maps = allocate_aligned(len(planes) * map_height * map_width * depth).reshape(
        len(planes), map_height, map_width, depth
    )
    for image in range(len(planes)):
        for y in range(height):
            _write_derivatives(planes[image], y, derivatives)
            multiply_matrices(derivatives, filters, responses)
            _pool_rows(responses, horizontal, horizontal_ranges, pooled_rows[y])
        _pool_rows(pooled_rows, vertical, vertical_ranges, maps[image])
    return maps
