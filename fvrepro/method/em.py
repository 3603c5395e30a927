"""Maximum-likelihood estimation of a diagonal GMM by expectation-maximisation (Section 2.2).

`points` are n descriptors in d dimensions, as `pack_descriptors` returns them: (n, width), where
`width` is d with padding. The mixture has K components.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import kmeans_plusplus

from fvrepro._typing import Float32Array, Float64Array
from fvrepro.method.kernels.statistics import Mixture, compute_statistics, pack_mixture
from fvrepro.runtime.threads import count_threads, limit_blas_threads, make_slices, map_in_threads

POSTERIOR_CUTOFF = 1e-6  # As in VLFeat, smaller posteriors are ignored.
MIN_CHUNK_SIZE = 512  # Up to this many descriptors are summed by one thread.
_MAX_CHUNK_SIZE = 4096  # descriptors summed in float32 before the sum continues in float64
_SINGLE_CELL = np.zeros(_MAX_CHUNK_SIZE, np.int32)
_MIN_COUNT = 0.1  # A component whose posteriors sum to less is reinitialised.


class MixtureParameters(NamedTuple):
    """The paper's theta."""

    weights: Float64Array  # (K,)
    means: Float64Array  # (K, d)
    variances: Float64Array  # (K, d)


class Statistics(NamedTuple):
    """Sums over descriptors x, where gamma is the posterior of a component (Equation 3)."""

    counts: NDArray[Any]  # (K,) of gamma
    moments: NDArray[Any]  # (K, 2, width) of gamma (x - mu) and gamma (x - mu)^2
    log_likelihood: float  # not finite if a descriptor is not, or overflows


def sum_statistics(
    descriptors: NDArray[Any],
    mixture: Mixture,
    n_jobs: int | None,
    pack: Callable[[NDArray[Any]], Float32Array] = np.asarray,
) -> Statistics:
    """Sum the statistics of `descriptors` in chunks, which `pack` converts to points."""
    # The chunks depend only on the descriptor count, so the sums do not depend on n_jobs.
    half_size = math.ceil(len(descriptors) / MIN_CHUNK_SIZE) * (MIN_CHUNK_SIZE // 2)
    chunks = make_slices(len(descriptors), min(max(half_size, MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE))

    def sum_chunk(rows: slice) -> Any:
        points = pack(descriptors[rows])
        return compute_statistics(points, _SINGLE_CELL, 1, mixture, POSTERIOR_CUTOFF)

    # The kernels do not call BLAS, so one thread can skip the overhead of limiting it.
    is_serial = min(count_threads(n_jobs), len(chunks)) == 1
    partial_sums = (
        map(sum_chunk, chunks) if is_serial else map_in_threads(sum_chunk, chunks, n_jobs)
    )
    counts, moments, log_likelihood = next(partial_sums)
    if len(chunks) > 2:
        counts, moments = counts.astype(float), moments.astype(float)
    for chunk_counts, chunk_moments, chunk_log_likelihood in partial_sums:
        counts += chunk_counts
        moments += chunk_moments
        log_likelihood += chunk_log_likelihood
    return Statistics(counts[0], moments[0], log_likelihood)


def check_finite(values: Any, name: str = "descriptors") -> None:
    """Raise ValueError unless `values`, which were computed from `name`, are all finite."""
    if not np.isfinite(values).all():
        raise ValueError(
            f"Found NaN, infinity, or values too far from the mixture for float32 in {name}"
        )


def initialize_parameters(
    points: Float32Array, scale: Float64Array, n_components: int, random: np.random.RandomState
) -> MixtureParameters:
    """Centre narrow Gaussians on k-means++ seeds from a subsample of the standardised `points`.

    Distances are measured, and the Gaussians are isotropic, before the division by `scale` (d,).
    """
    indices = random.permutation(len(points))[: max(10 * n_components, 2048)]
    sample = points[indices, : len(scale)]
    relative_scale = scale / np.sqrt(np.mean(scale**2))
    with limit_blas_threads():
        _, seeds = kmeans_plusplus(sample * relative_scale, n_components, random_state=random)
    return MixtureParameters(
        np.full(n_components, 1 / n_components),
        sample[seeds].astype(float),
        np.tile(0.05 / np.maximum(relative_scale, 1e-6) ** 2, (n_components, 1)),
    )


def run_e_step(
    points: Float32Array, parameters: MixtureParameters, n_jobs: int | None = None
) -> Statistics:
    """Return the statistics of `points` under the posteriors that `parameters` give."""
    statistics = sum_statistics(points, pack_mixture(*parameters), n_jobs)
    check_finite(statistics.log_likelihood)
    return statistics


def run_m_step(
    statistics: Statistics, parameters: MixtureParameters, variance_floor: float
) -> MixtureParameters:
    """Return the parameters that maximise the expected log-likelihood.

    `statistics` are the result of the E step with `parameters`.
    """
    counts, d = statistics.counts.astype(float), parameters.means.shape[1]
    moments = statistics.moments[:, :, :d].transpose(1, 0, 2)
    shifts, mean_squares = moments / np.maximum(counts, 1e-30)[:, None]
    means = parameters.means.astype(np.float32) + shifts  # The E step used float32 means.
    variances = np.maximum(mean_squares - shifts**2, variance_floor)
    for empty in np.flatnonzero(counts < _MIN_COUNT):
        # Replace an empty component by splitting the one with the largest scatter.
        largest = np.argmax(counts * variances.sum(axis=1) * (counts >= _MIN_COUNT))
        offset = 0.2 * np.sqrt(variances[largest] - variance_floor)
        means[empty], means[largest] = means[largest] + offset, means[largest] - offset
        variances[empty] = variances[largest]
        counts[empty] = counts[largest] = counts[largest] / 2
    return MixtureParameters(counts / counts.sum(), *map(np.ascontiguousarray, (means, variances)))
