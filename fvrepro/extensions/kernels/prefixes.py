"""Fisher vectors of several prefixes of one set of descriptors, in one pass."""

import numpy as np

from fvrepro._typing import Float32Array, Int32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.encoding import write_fisher_vector
from fvrepro.method.kernels.statistics import Mixture, accumulate_statistics, compute_statistics


@kernel
def encode_prefixes(
    points: Float32Array, lengths: Int32Array, mixture: Mixture, cutoff: float, out: Float32Array
) -> None:
    """Write the improved Fisher vector of `points[: lengths[i]]` to row i of `out` (m, 2 K d).

    `lengths` (m,) must not decrease: each prefix adds to the statistics of the previous one.
    """
    cells = np.zeros(len(points), np.int32)
    counts, moments, _ = compute_statistics(points[: lengths[0]], cells, 1, mixture, cutoff)
    for i, length in enumerate(lengths):
        if i:
            added_points = points[lengths[i - 1] : length]
            accumulate_statistics(added_points, cells, mixture, cutoff, counts, moments)
        write_fisher_vector(counts[0], moments[0], np.intp(length), mixture, True, out[i])
