"""The Fisher vector of a set of descriptors (Section 2.2).

`kernels.statistics` computes the posteriors, Equation 3, and sums over the descriptors.
`kernels.encoding.write_fisher_vector` turns those sums into Equation 1 and Equation 2.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fvrepro._typing import Float32Array
from fvrepro.method.em import Statistics, check_finite, sum_statistics
from fvrepro.method.gmm import StandardizedGMM
from fvrepro.method.kernels.encoding import MIN_WEIGHT, write_fisher_vector
from fvrepro.method.kernels.statistics import Mixture
from fvrepro.runtime.descriptor_sets import check_descriptors


def encode_statistics(
    statistics: Statistics, descriptor_count: int, mixture: Mixture, improved: bool
) -> Float32Array:
    """Return the Fisher vector (2 K d,) of a set's statistics, or NaN if they are invalid."""
    vector = np.empty(2 * len(mixture.weights) * mixture.n_features, np.float32)
    if math.isfinite(statistics.log_likelihood):
        counts = statistics.counts.astype(np.float32, copy=False)
        moments = statistics.moments.astype(np.float32, copy=False)
        write_fisher_vector(counts, moments, descriptor_count, mixture, improved, vector)
    else:
        vector[:] = np.nan
    return vector


def fisher_vector(
    descriptors: ArrayLike, gmm: Any, improved: bool = True, *, n_jobs: int | None = -1
) -> Float32Array:
    """Encode descriptors by their gradients with respect to a GMM's means and deviations.

    As in VLFeat, posteriors below 1e-6 are ignored, and a component with a weight below 1e-6
    gives zeros. :class:`FisherVectorEncoder` encodes many sets faster, and accepts empty ones.

    Parameters
    ----------
    descriptors : array-like of shape (n, d)
        The descriptors of one image.
    gmm : DiagonalGMM, or scikit-learn's GaussianMixture with ``covariance_type="diag"``
        A fitted mixture of K Gaussians.
    improved : bool
        Apply power normalisation (the signed square root), then L2 normalisation.
    n_jobs : int or None
        Number of threads, used above 512 descriptors. The result does not depend on it.

    Returns
    -------
    ndarray of shape (2 K d,), float32
        The K mean blocks, then the K variance blocks.

    Examples
    --------
    >>> from fvrepro import DiagonalGMM, fisher_vector
    >>> gmm = DiagonalGMM(1).fit([[-1.0], [1.0]])
    >>> fisher_vector([[3.0]], gmm, improved=False).round(2)
    array([3.  , 5.66], dtype=float32)
    """
    standardized = StandardizedGMM.from_estimator(gmm, MIN_WEIGHT)
    mixture = standardized.mixture
    descriptors = check_descriptors(descriptors, "descriptors", mixture.n_features)
    statistics = sum_statistics(descriptors, mixture, n_jobs, standardized.pack)
    vector = encode_statistics(statistics, len(descriptors), mixture, bool(improved))
    check_finite(vector)
    return vector
