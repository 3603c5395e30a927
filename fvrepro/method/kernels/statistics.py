"""The posteriors (Equation 3) and their sufficient statistics, for both EM and the Fisher vector.

With gamma the posterior of component k for descriptor x, the statistics are the sums over x of

- `counts[k]`: gamma
- `moments[k, 0]`: gamma (x - mu_k)
- `moments[k, 1]`: gamma (x - mu_k)^2

Descriptors are processed in blocks, whose log-densities are one matrix product. Usually few
posteriors reach the cutoff, and the sparse path visits only those (component, descriptor) pairs.
Where many do, the dense path is faster. Both add the same terms in the same order.

`points` are descriptors as C-contiguous float32 of shape (n, width), where `width` is the
dimension d rounded up to a multiple of `LANES`, and the padding is zero.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float32Array, Float64Array, Int32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.product import multiply_matrices
from fvrepro.method.kernels.simd import (
    LANES,
    allocate_aligned,
    count_set_bits,
    count_trailing_zeros,
    keep_if_greater_equal,
    load,
    mask_greater_equal,
    maximum,
    reduce_max,
    reduce_sum,
    round_up_to_lanes,
    splat,
    store,
)

_BLOCK_SIZE = 48  # descriptors whose log-densities fit in the cache together
_MASK_BITS = 4 * LANES  # components compared into one 64-bit mask
_DENSE_FRACTION = 0.2  # of a block's pairs, above which the dense path is faster
# Above this |mu / sigma|^2, cancellation in float32 costs the expanded square over 1e-3.
_MAX_SQUARED_NORM = 1e4


class Mixture(NamedTuple):
    """A diagonal GMM of K components in d dimensions, in the kernels' memory layout."""

    n_features: int  # d
    weights: Float64Array  # (K,)
    means: Float32Array  # (K, width)
    inverse_sigmas: Float32Array  # (K, width)
    log_peaks: Float32Array  # (K,) weighted log-density at each mean
    coefficients: Float32Array  # (2 d + 1, at least K) of [x, x^2, 1] in the log-density
    ill_conditioned: Int32Array  # components whose log-density is computed from x - mu instead


@kernel
def pack_descriptors(
    descriptors: NDArray[Any], center: Float64Array, scale: Float64Array
) -> Float32Array:
    """Return `(descriptors - center) / scale` as points, rounded to float32 only at the end."""
    n, d = descriptors.shape
    width = round_up_to_lanes(d)
    points = allocate_aligned(n * width).reshape(n, width)
    inverse_scale = 1 / scale
    for t in range(n):
        store(points, (t + 1) * width - LANES, splat(0))
        for j in range(d):
            points[t, j] = (descriptors[t, j] - center[j]) * inverse_scale[j]
    return points


@kernel
def pack_mixture(weights: Float64Array, means: Float64Array, variances: Float64Array) -> Mixture:
    """Convert parameters of shapes (K,), (K, d) and (K, d) to a `Mixture`."""
    n_components, d = means.shape
    precisions = 1 / variances
    # A row stride of an odd number of cache lines avoids cache-set conflicts.
    stride = round_up_to_lanes(n_components) | LANES
    coefficients = allocate_aligned((2 * d + 1) * stride).reshape(-1, stride)
    coefficients[:, n_components:] = 0
    coefficients[2 * d, n_components:] = -np.inf
    log_peaks = np.empty(n_components, np.float32)
    ill_conditioned = np.empty(n_components, np.int32)
    ill_conditioned_count = 0
    for k in range(n_components):
        squared_norm, determinant, log_determinant = 0.0, 1.0, 0.0
        for j in range(d):
            slope = means[k, j] * precisions[k, j]
            coefficients[j, k] = slope
            coefficients[d + j, k] = -0.5 * precisions[k, j]
            squared_norm += means[k, j] * slope
            determinant *= variances[k, j]
            if not 1e-100 < determinant < 1e100:  # Logarithms are slow, so take few of them.
                log_determinant += np.log(determinant)
                determinant = 1.0
        log_determinant += np.log(determinant) + d * math.log(2 * math.pi)
        log_peaks[k] = np.log(weights[k]) - 0.5 * log_determinant
        coefficients[2 * d, k] = log_peaks[k] - 0.5 * squared_norm
        ill_conditioned[ill_conditioned_count] = k
        ill_conditioned_count += squared_norm > _MAX_SQUARED_NORM
    return Mixture(
        d,
        weights,
        pack_descriptors(means, np.zeros(d), np.ones(d)),
        pack_descriptors(np.sqrt(precisions), np.zeros(d), np.ones(d)),
        log_peaks,
        coefficients,
        ill_conditioned[:ill_conditioned_count],
    )


@kernel
def standardize_mixture(
    weights: Float64Array, means: Float64Array, variances: Float64Array, min_weight: float
) -> tuple[Mixture, Float64Array, Float64Array]:
    """Return the mixture of `(x - center) / scale`, then `center` (d,) and `scale` (d,).

    `center` is the mixture's mean, and `scale` the root of its components' mean variance.
    Weights below `min_weight` become zero.
    """
    n_components, d = means.shape
    center, mean_variance, is_valid = np.zeros(d), np.zeros(d), weights.sum() > 0
    for k in range(n_components):
        is_valid &= weights[k] >= 0
        for j in range(d):
            center[j] += weights[k] * means[k, j]
            mean_variance[j] += weights[k] * variances[k, j]
            is_valid &= variances[k, j] > 0
    if not is_valid:
        raise ValueError("gmm needs non-negative weights and positive variances")
    scale = np.sqrt(mean_variance)
    inverse_scale = 1 / scale
    scaled_means, scaled_variances = np.empty_like(means), np.empty_like(means)
    for k in range(n_components):
        for j in range(d):
            scaled_means[k, j] = (means[k, j] - center[j]) * inverse_scale[j]
            scaled_variances[k, j] = variances[k, j] * inverse_scale[j] * inverse_scale[j]
    mixture = pack_mixture(weights * (weights >= min_weight), scaled_means, scaled_variances)
    return mixture, center, scale


@kernel
def _write_log_densities(
    points: Float32Array, mixture: Mixture, terms: Float32Array, out: Float32Array
) -> None:
    """Write log(pi_k N(x_t; mu_k, sigma_k)) to `out[t, k]`. `terms` (n, 2 d + 1) is a buffer."""
    n, width = points.shape
    d = mixture.n_features
    for t in range(n):
        # Each run of stores may overrun into the values that the next run writes.
        row = t * (2 * d + 1)
        for j in range(0, width, LANES):
            store(terms, row + j, load(points, t * width + j))
        for j in range(0, width, LANES):
            x = load(points, t * width + j)
            store(terms, row + d + j, x * x)
        terms[t, 2 * d] = 1
    multiply_matrices(terms, mixture.coefficients, out)
    means, inverse_sigmas = mixture.means, mixture.inverse_sigmas
    for k in mixture.ill_conditioned:
        for t in range(n):
            squares = splat(0)
            for j in range(0, width, LANES):
                z = load(points, t * width + j) - load(means, k * width + j)
                z = z * load(inverse_sigmas, k * width + j)
                squares = squares + z * z
            out[t, k] = mixture.log_peaks[k] - 0.5 * reduce_sum(squares)


@kernel
def compute_log_densities(points: Float32Array, mixture: Mixture) -> Float32Array:
    """Return log(pi_k N(x_t; mu_k, sigma_k)), of shape (n, K)."""
    n, term_count, n_components = len(points), 2 * mixture.n_features + 1, len(mixture.weights)
    terms = allocate_aligned(n * term_count).reshape(n, term_count)
    out = np.empty((n, round_up_to_lanes(n_components)), np.float32)
    _write_log_densities(points, mixture, terms, out)
    return out[:, :n_components]


@kernel
def _select_pairs(
    log_densities: Float32Array,
    n_components: int,
    log_cutoff: np.float32,
    maxima: Float32Array,
    pairs: NDArray[np.uint32],
) -> int:
    """List the entries (t, k) that are at least `maxima[t] + log_cutoff`, and return their count.

    Each row's maximum is written to `maxima`, and each entry to `pairs` as `k << 8 | t`.
    Up to `_MASK_BITS` values past the end of `log_densities` are read and ignored.
    """
    n, column_count = log_densities.shape
    for t in range(n):
        row_maximum = splat(-np.inf)
        for index in range(t * column_count, (t + 1) * column_count, LANES):
            row_maximum = maximum(row_maximum, load(log_densities, index))
        maxima[t] = reduce_max(row_maximum)
    pair_count = 0
    for t in range(n):
        threshold = splat(maxima[t] + log_cutoff)
        for k in range(0, n_components, _MASK_BITS):
            mask = 0
            for lane in range(0, _MASK_BITS, LANES):
                values = load(log_densities, t * column_count + k + lane)
                mask |= mask_greater_equal(values, threshold) << lane
            mask &= -1 if n_components - k >= _MASK_BITS else (1 << (n_components - k)) - 1
            pair_index = np.uintp(pair_count)
            pair_count += count_set_bits(mask)
            while True:  # Writing surplus entries costs less than a mispredicted branch.
                for _ in range(6):
                    pairs[pair_index] = (k + count_trailing_zeros(mask)) << 8 | t
                    mask &= mask - 1
                    pair_index += np.uintp(1)
                if mask == 0:
                    break
    return pair_count


@kernel
def _unpack_pair(pair: np.uint32) -> tuple[np.uint32, np.uint32]:
    """Return (k, t) as unsigned integers, for which Numba omits its negative-index check."""
    return np.uint32(pair >> 8), np.uint32(pair & 255)


@kernel
def _exponentiate(values: Float32Array, count: int) -> None:
    """Replace the first `count` values x by exp(x / 32)^32, with a Taylor series.

    For -21 < x <= 0 the relative error is a few parts in a million.
    """
    for i in range(0, count, LANES):
        x = load(values, i) * splat(1 / 32)
        y = splat(0)
        for order in range(8, 0, -1):
            y = (y + splat(1)) * x * splat(1 / order)
        for _ in range(3):  # (1 + y)^2 - 1, which preserves the low-order digits of y
            y = y * (y + splat(2))
        y = y + splat(1)
        y = y * y
        store(values, i, y * y)


@kernel
def _write_sparse_posteriors(
    log_densities: Float32Array,
    maxima: Float32Array,
    pairs: NDArray[np.uint32],
    cutoff: np.float32,
    sums: Float32Array,
    posteriors: Float32Array,
) -> None:
    """Write Equation 3 for `pairs[i]` to `posteriors[i]`, or zero if it is below `cutoff`.

    Its denominator, divided by `exp(maxima[t])`, is added to `sums[t]`.
    """
    for i in range(len(pairs)):
        k, t = _unpack_pair(pairs[i])
        posteriors[i] = log_densities[t, k] - maxima[t]
    _exponentiate(posteriors, len(pairs))
    for i in range(len(pairs)):
        sums[_unpack_pair(pairs[i])[1]] += posteriors[i]
    for i in range(len(pairs)):
        gamma = posteriors[i] * (np.float32(1) / sums[_unpack_pair(pairs[i])[1]])
        posteriors[i] = gamma * np.float32(gamma >= cutoff)


@kernel
def _add_sparse_statistics(
    points: Float32Array,
    cells: Int32Array,
    means: Float32Array,
    pairs: NDArray[np.uint32],
    posteriors: Float32Array,
    counts: Float32Array,
    moments: Float32Array,
) -> None:
    """Add the terms of each pair to the statistics of its descriptor's cell."""
    n_components, width = means.shape
    for i in range(len(pairs)):
        k, t = _unpack_pair(pairs[i])
        cell = np.uint32(cells[t])
        counts[cell, k] += posteriors[i]
        first = (cell * n_components + k) * 2 * width
        gamma = splat(posteriors[i])
        for j in range(0, width, LANES):
            deviation = load(points, t * width + j) - load(means, k * width + j)
            weighted = gamma * deviation
            second = first + width + j
            store(moments, first + j, load(moments, first + j) + weighted)
            store(moments, second, load(moments, second) + weighted * deviation)


@kernel
def _write_dense_posteriors(
    log_densities: Float32Array,
    maxima: Float32Array,
    log_cutoff: np.float32,
    cutoff: np.float32,
    sums: Float32Array,
    posteriors: Float32Array,
) -> None:
    """Like `_write_sparse_posteriors`, but `posteriors` has the shape of `log_densities`."""
    n, column_count = log_densities.shape
    for t in range(n):
        for i in range(t * column_count, (t + 1) * column_count, LANES):
            store(posteriors, i, load(log_densities, i) - splat(maxima[t]))
    _exponentiate(posteriors, posteriors.size)
    for t in range(n):
        threshold = splat(maxima[t] + log_cutoff)
        for i in range(t * column_count, (t + 1) * column_count, LANES):
            density = keep_if_greater_equal(load(posteriors, i), load(log_densities, i), threshold)
            store(posteriors, i, density)
    for k in range(column_count):
        for t in range(n):
            sums[t] += posteriors[t, k]
    for t in range(n):
        inverse_sum = splat(np.float32(1) / sums[t])
        for i in range(t * column_count, (t + 1) * column_count, LANES):
            gamma = load(posteriors, i) * inverse_sum
            store(posteriors, i, keep_if_greater_equal(gamma, gamma, splat(cutoff)))


@kernel
def _add_dense_statistics(
    points: Float32Array,
    means: Float32Array,
    posteriors: Float32Array,
    counts: Float32Array,
    moments: Float32Array,
) -> None:
    """Add the terms of all (t, k) to the statistics of cell 0, accumulating in registers."""
    n_components, width = means.shape
    for t in range(len(points)):
        for k in range(n_components):
            counts[0, k] += posteriors[t, k]
    # Two components, a and b, are interleaved to hide the latency of the additions.
    for a in range(0, n_components, 2):
        b = min(a + 1, n_components - 1)
        for j in range(0, width, LANES):
            index_a, index_b = 2 * a * width + j, 2 * b * width + j
            first_a, second_a = load(moments, index_a), load(moments, index_a + width)
            first_b, second_b = load(moments, index_b), load(moments, index_b + width)
            mean_a, mean_b = load(means, a * width + j), load(means, b * width + j)
            for t in range(len(points)):
                deviation = load(points, t * width + j) - mean_a
                weighted = splat(posteriors[t, np.uintp(a)]) * deviation
                first_a, second_a = first_a + weighted, second_a + weighted * deviation
                deviation = load(points, t * width + j) - mean_b
                weighted = splat(posteriors[t, np.uintp(b)]) * deviation
                first_b, second_b = first_b + weighted, second_b + weighted * deviation
            store(moments, index_a, first_a)
            store(moments, index_a + width, second_a)
            store(moments, index_b, first_b)
            store(moments, index_b + width, second_b)


@kernel
def accumulate_statistics(
    points: Float32Array,
    cells: Int32Array,
    mixture: Mixture,
    cutoff: float,
    counts: Float32Array,
    moments: Float32Array,
) -> float:
    """Add point t to the statistics of cell `cells[t]`, and return the total log-likelihood.

    `counts` is (n_cells, K) and `moments` is (n_cells, K, 2, width). Posteriors below `cutoff`
    are ignored. The result is not finite if a point is not finite or its log-density overflows.
    """
    means, term_count = mixture.means, 2 * mixture.n_features + 1
    n_components, column_count = len(means), round_up_to_lanes(len(means))
    min_posterior, log_cutoff = np.float32(cutoff), np.float32(math.log(cutoff))
    terms = allocate_aligned(_BLOCK_SIZE * term_count).reshape(_BLOCK_SIZE, term_count)
    log_density_buffer = allocate_aligned(_BLOCK_SIZE * column_count + _MASK_BITS)
    posteriors = allocate_aligned(_BLOCK_SIZE * column_count)
    pair_buffer = np.empty(_BLOCK_SIZE * column_count + LANES, np.uint32)
    maxima, sums = allocate_aligned(_BLOCK_SIZE), allocate_aligned(_BLOCK_SIZE)
    log_likelihood = 0.0
    for start in range(0, len(points), _BLOCK_SIZE):
        block = points[start : start + _BLOCK_SIZE]
        n = len(block)
        log_densities = log_density_buffer[: n * column_count].reshape(n, column_count)
        _write_log_densities(block, mixture, terms, log_densities)
        pair_count = _select_pairs(log_densities, n_components, log_cutoff, maxima, pair_buffer)
        sums[:] = 0
        if len(counts) == 1 and pair_count > _DENSE_FRACTION * log_densities.size:
            dense = posteriors[: n * column_count].reshape(n, column_count)
            _write_dense_posteriors(log_densities, maxima, log_cutoff, min_posterior, sums, dense)
            _add_dense_statistics(block, means, dense, counts, moments)
        else:
            pairs = pair_buffer[:pair_count]
            _write_sparse_posteriors(log_densities, maxima, pairs, min_posterior, sums, posteriors)
            _add_sparse_statistics(block, cells[start:], means, pairs, posteriors, counts, moments)
        product = 1.0  # of up to 16 sums, so at most K^16, which float64 holds
        for t in range(n):
            log_likelihood += maxima[t]
            product *= sums[t]
            if t % 16 == 15 or t == n - 1:
                log_likelihood += np.log(product)
                product = 1.0
    return log_likelihood


@kernel
def compute_statistics(
    points: Float32Array, cells: Int32Array, n_cells: int, mixture: Mixture, cutoff: float
) -> tuple[Float32Array, Float32Array, float]:
    """Return the counts, moments and log-likelihood of `accumulate_statistics`, from zero."""
    n_components, width = mixture.means.shape
    counts = np.zeros((n_cells, n_components), np.float32)
    buffer = allocate_aligned(n_cells * n_components * 2 * width)
    buffer[:] = 0
    moments = buffer.reshape(n_cells, n_components, 2, width)
    return counts, moments, accumulate_statistics(points, cells, mixture, cutoff, counts, moments)
