"""Draw patch positions without replacement (Section 2.1), with one random stream per image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Int32Array
from fvrepro.method.kernels import kernel

_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _mix_bits(z: Any) -> Any:
    """Apply the output function of the SplitMix64 generator."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def _find_kth_largest(scores: NDArray[np.uint16], k: int) -> int:
    """Return the k-th largest of `scores`, by binary search on its bits."""
    threshold = 0
    for bit in range(15, -1, -1):
        trial, count = np.uint16(threshold | 1 << bit), np.int32(0)
        for i in range(len(scores)):
            count = np.int32(count + np.int32(scores[i] >= trial))
        if count >= k:
            threshold |= 1 << bit
    return threshold


@kernel
def draw_positions(
    positions: Int32Array,
    scores: NDArray[np.uint16],
    n_candidates: int,
    n_draws: int,
    seeds: NDArray[np.uint64],
) -> Int32Array:
    """Draw rows of `positions` (m, 2) for each of `seeds` (n,); the result is (n, n_draws, 2).

    The candidates are the `n_candidates` highest of an image's `scores` (n, m), and every tie
    with the lowest of those. `scores` is not read if `n_candidates` is m.
    """
    n_positions = len(positions)
    corners = np.empty((len(seeds), n_draws, 2), np.int32)
    candidates = np.empty(n_positions, np.uint32)
    for image in range(len(seeds)):
        threshold = 0
        if n_candidates < n_positions:
            threshold = _find_kth_largest(scores[image], n_candidates)
        count = 0
        for i in range(n_positions):
            candidates[np.uintp(count)] = i
            count += threshold == 0 or scores[image, i] >= threshold
        state = _mix_bits(seeds[image])
        for t in range(n_draws):  # a Fisher-Yates shuffle, so every prefix is a uniform draw
            state += _SPLITMIX_INCREMENT
            random_bits = _mix_bits(state) >> np.uint64(32)
            index = np.uint64(t) + (random_bits * np.uint64(count - t) >> 32)
            chosen, candidates[index] = candidates[index], candidates[t]
            corners[image, t, 0], corners[image, t, 1] = positions[chosen, 0], positions[chosen, 1]
    return corners
