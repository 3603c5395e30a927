"""From sufficient statistics to the Fisher vector: Equation 1 and Equation 2 (Section 2.2)."""

import numpy as np

from fvrepro._typing import Float32Array
from fvrepro.method.kernels import kernel
from fvrepro.method.kernels.simd import (
    LANES,
    allocate_aligned,
    load,
    reduce_sum,
    signed_sqrt,
    splat,
    store,
)
from fvrepro.method.kernels.statistics import Mixture, compute_statistics

MIN_WEIGHT = 1e-6  # As in VLFeat, a component with a smaller weight has zero gradients.


@kernel
def write_fisher_vector(
    counts: Float32Array,
    moments: Float32Array,
    descriptor_count: int,
    mixture: Mixture,
    improved: bool,
    out: Float32Array,
) -> None:
    """Write the K mean gradients and then the K variance gradients to `out` (2 K d,).

    `counts` (K,) and `moments` (K, 2, width) are the statistics of `descriptor_count` descriptors,
    the paper's N. `improved` applies power normalisation with exponent 0.5, then L2 normalisation.
    """
    n_components, width = mixture.means.shape
    d, inverse_sigmas = mixture.n_features, mixture.inverse_sigmas
    feature_mask = (np.arange(width) < d).astype(np.float32)  # zero in the padding
    mean_gradients = allocate_aligned(n_components * d)
    sigma_gradients = allocate_aligned(n_components * d)
    squared_norm = 0.0
    for k in range(n_components):
        weight = mixture.weights[k]
        factor = 1 / (descriptor_count * np.sqrt(weight)) if weight >= MIN_WEIGHT else 0.0
        squares = splat(0)
        for j in range(0, width, LANES):
            # With z = (m_t - mu_k) / sigma_k, these are the sums of gamma z and gamma z^2.
            inverse_sigma = load(inverse_sigmas, k * width + j)
            first = load(moments, 2 * k * width + j) * inverse_sigma
            second = load(moments, (2 * k + 1) * width + j) * inverse_sigma * inverse_sigma
            # Equation 1: G_mu = sum(gamma z) / (N sqrt(pi_k))
            g_mu = first * splat(factor)
            # Equation 2: G_sigma = sum(gamma (z^2 - 1)) / (N sqrt(2 pi_k))
            second = second - splat(counts[k]) * load(feature_mask, j)
            g_sigma = second * splat(factor * np.sqrt(0.5))
            if improved:
                g_mu, g_sigma = signed_sqrt(g_mu), signed_sqrt(g_sigma)
                squares = squares + g_mu * g_mu + g_sigma * g_sigma
            store(mean_gradients, k * d + j, g_mu)
            store(sigma_gradients, k * d + j, g_sigma)
        squared_norm += reduce_sum(squares)
    scale = np.float32(1 / np.sqrt(squared_norm) if squared_norm > 0 else 1)
    for half, gradients in enumerate((mean_gradients, sigma_gradients)):
        target = out[half * gradients.size :]
        for i in range(gradients.size):
            target[i] = gradients[i] * scale


@kernel
def encode_points(points: Float32Array, mixture: Mixture, cutoff: float, out: Float32Array) -> None:
    """Write the improved Fisher vector of `points` (n, width) to `out` (2 K d,)."""
    cells = np.zeros(len(points), np.int32)
    counts, moments, _ = compute_statistics(points, cells, 1, mixture, cutoff)
    write_fisher_vector(counts[0], moments[0], len(points), mixture, True, out)
