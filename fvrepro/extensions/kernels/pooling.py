"""Several Fisher vectors in one call, for regions or for sets, and intra-normalisation.

`points` is (n, width), as `pack_descriptors` returns it. A Fisher vector has 2 K d values.
"""

import numpy as np

from fvrepro._typing import BoolArray, Float32Array, IndexArray, Int32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.encoding import write_fisher_vector
from fvrepro.method.kernels.simd import LANES, load, store
from fvrepro.method.kernels.statistics import Mixture, compute_statistics


@kernel
def intra_normalize(vector: Float32Array, n_components: int) -> None:
    """Nearly equalise the norms of the components' blocks in a unit-norm `vector`, in place.

    A block of squared norm e is divided by sqrt(e + 0.1 / K), which limits the amplification of
    components with almost no descriptors. The result has unit norm again.
    """
    blocks = vector.reshape(2, n_components, -1)
    squared_norms = np.zeros(n_components, np.float32)
    for half in range(2):
        for j in range(blocks.shape[2]):
            for k in range(n_components):
                squared_norms[k] += blocks[half, k, j] ** 2
    factors = 1 / (squared_norms + 0.1 / n_components)
    if squared_norms.any():
        factors = np.sqrt(factors / (factors * squared_norms).sum())
    for half in range(2):
        for k in range(n_components):
            factor = np.float32(factors[k])
            for j in range(blocks.shape[2]):
                blocks[half, k, j] *= factor


@kernel
def encode_regions(
    points: Float32Array,
    cells: Int32Array,
    membership: BoolArray,
    mixture: Mixture,
    cutoff: float,
    use_intra_normalization: bool,
    out: Float32Array,
) -> None:
    """Write the improved Fisher vector of each region to `out` (n_regions * 2 K d,).

    Point t is in cell `cells[t]`, and cell c is in region r if `membership[r, c]`.
    """
    n_regions, n_cells = membership.shape
    counts, moments, _ = compute_statistics(points, cells, n_cells, mixture, cutoff)
    region_counts, region_moments = np.empty_like(counts[0]), np.empty_like(moments[0])
    vector_size = out.size // n_regions
    for region in range(n_regions):
        region_counts[:], region_moments[:] = 0, 0
        for cell in range(n_cells):
            if membership[region, cell]:
                region_counts += counts[cell]
                cell_moments = moments[cell]
                for j in range(0, cell_moments.size, LANES):
                    store(region_moments, j, load(region_moments, j) + load(cell_moments, j))
        vector = out[region * vector_size : (region + 1) * vector_size]
        # L2 normalisation cancels the descriptor count, so 1 is passed for it.
        write_fisher_vector(region_counts, region_moments, 1, mixture, True, vector)
        if use_intra_normalization:
            intra_normalize(vector, len(region_counts))


@kernel
def encode_sets(
    points: Float32Array,
    set_sizes: IndexArray,
    mixture: Mixture,
    cutoff: float,
    improved: bool,
    out: Float32Array,
) -> None:
    """Write the Fisher vector of each consecutive set of `points` to `out` (n_sets, 2 K d).

    An empty set gives zeros, and one whose log-likelihood is not finite gives NaN.
    """
    cells, start = np.zeros(len(points), np.int32), 0
    for i, size in enumerate(set_sizes):
        counts, moments, log_likelihood = compute_statistics(
            points[start : start + size], cells, 1, mixture, cutoff
        )
        start += size
        if size and np.isfinite(log_likelihood):
            write_fisher_vector(counts[0], moments[0], size, mixture, improved, out[i])
        else:
            out[i] = np.nan if size else 0
