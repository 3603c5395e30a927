"""Mutual information between sign bits and labels (Equation 4), in one pass over the vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import IndexArray
from fvrepro.method.kernels import kernel


@kernel
def compute_scaled_information(
    vectors: NDArray[Any],
    labels: IndexArray,
    start: int,
    stop: int,
    count_zeros: bool,
    xlogx: NDArray[np.int64],
) -> tuple[NDArray[np.int64], bool]:
    """Return m I(x >= 0; label) for columns `start` to `stop`, and whether all are finite.

    m is the number of rows of `vectors` (n, n_features) or, without `count_zeros`, of a column's
    non-zero values. `xlogx` (n + 1,) holds c log c in fixed point for each count c, so that
    columns with equal information get exactly equal scores.
    """
    ones, zeros = np.zeros((2, labels.max() + 1, stop - start), np.int32)  # bit counts by class
    is_finite = True
    for i in range(len(vectors)):
        row, class_ones, class_zeros = vectors[i, start:stop], ones[labels[i]], zeros[labels[i]]
        for j in range(len(row)):
            class_ones[j] += (row[j] > 0) | ((row[j] == 0) & count_zeros)
            class_zeros[j] += row[j] < 0
            is_finite &= row[j] - row[j] == 0
    total_ones, total_zeros = ones.sum(axis=0), zeros.sum(axis=0)
    scores = xlogx[total_ones + total_zeros] - xlogx[total_ones] - xlogx[total_zeros]
    for (label, j), count in np.ndenumerate(ones):
        scores[j] += xlogx[count] + xlogx[zeros[label, j]] - xlogx[count + zeros[label, j]]
    return scores, is_finite
