"""The Gaussian mixture model with diagonal covariances of Section 2.2.

It has K components, and descriptors have d dimensions.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp, softmax
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fvrepro._typing import Float32Array, Float64Array, IndexArray
from fvrepro.method.em import (
    MIN_CHUNK_SIZE,
    MixtureParameters,
    check_finite,
    initialize_parameters,
    run_e_step,
    run_m_step,
    sum_statistics,
)
from fvrepro.method.kernels.statistics import (
    Mixture,
    compute_log_densities,
    pack_descriptors,
    standardize_mixture,
)
from fvrepro.runtime.checks import check_integer, check_number
from fvrepro.runtime.descriptor_sets import check_descriptor_sets, is_descriptor_sets
from fvrepro.runtime.threads import make_slices, map_in_threads


def get_mixture_parameters(gmm: Any) -> MixtureParameters:
    """Return the parameters of a fitted `DiagonalGMM` or diagonal `GaussianMixture`."""
    if not hasattr(gmm, "covariances_"):
        raise NotFittedError("gmm must be a fitted mixture, with weights_, means_ and covariances_")
    weights, means, variances = (
        np.ascontiguousarray(values, float)
        for values in (gmm.weights_, gmm.means_, gmm.covariances_)
    )
    covariance_type = getattr(gmm, "covariance_type", "diag")
    if covariance_type != "diag":
        raise ValueError(f"gmm must have diagonal covariances, not {covariance_type=}")
    if not (means.ndim == 2 and means.size and variances.shape == means.shape):
        raise ValueError(
            "gmm must have means and diagonal covariances of one shape (K, d), "
            f"not {means.shape} and {variances.shape}"
        )
    if weights.shape != means.shape[:1]:
        raise ValueError(f"gmm must have weights of shape {means.shape[:1]}, not {weights.shape}")
    return MixtureParameters(weights, means, variances)


def standardize_descriptors(
    descriptors: NDArray[Any], center: Float64Array, scale: Float64Array
) -> Float32Array:
    """Call `pack_descriptors` on an (n, d) array of any real dtype and memory layout."""
    dtype = np.float32 if np.can_cast(descriptors.dtype, np.float32) else np.float64
    points: Float32Array = pack_descriptors(np.ascontiguousarray(descriptors, dtype), center, scale)
    return points


class StandardizedGMM(NamedTuple):
    """A GMM in the coordinates `(x - center) / scale`, in which float32 is accurate."""

    mixture: Mixture
    center: Float64Array  # (d,)
    scale: Float64Array  # (d,)

    @classmethod
    def from_estimator(cls, gmm: Any, min_weight: float = 0.0) -> Self:
        """Convert a fitted mixture. Components with a weight below `min_weight` get none."""
        return cls(*standardize_mixture(*get_mixture_parameters(gmm), min_weight))

    @property
    def log_jacobian(self) -> float:
        """The amount by which a log-density here exceeds that in the original coordinates."""
        return float(np.log(self.scale).sum())

    def pack(self, descriptors: NDArray[Any]) -> Float32Array:
        """Convert descriptors (n, d) to the kernels' points in these coordinates."""
        return standardize_descriptors(descriptors, self.center, self.scale)


def _compute_center_and_scale(descriptors: NDArray[Any]) -> tuple[Float64Array, Float64Array]:
    """Return each feature's mean and standard deviation, without a full-size temporary.

    A constant feature gets the smallest standard deviation among the others.
    """
    center = descriptors.mean(axis=0, dtype=float)
    deviations = (descriptors[rows] - center for rows in make_slices(len(descriptors), 1024))
    scale = np.sqrt(sum(np.einsum("tj,tj->j", x, x) for x in deviations) / len(descriptors))
    varies = scale > 1e-14 * np.abs(center)
    return center, np.where(varies, scale, scale[varies].min() if varies.any() else 1.0)


class DiagonalGMM(DensityMixin, BaseEstimator):
    """Gaussian mixture with diagonal covariances.

    EM starts from k-means++ seeds. A component that loses all its descriptors is replaced by
    splitting the one with the largest scatter. The result does not depend on `n_jobs`.

    In every method, `X` is an array of shape (n, d), or descriptor sets as
    :class:`FisherVectorEncoder` takes them, which are concatenated.

    Parameters
    ----------
    n_components : int
        Number of Gaussians, K.
    max_iter : int
        Maximum number of EM iterations, after the one that assigns descriptors to the seeds.
    tol : float
        EM has converged when the mean log-likelihood changes by less than this.
        With zero, it runs exactly `max_iter` iterations.
    warn_unconverged : bool
        Issue a `ConvergenceWarning` if `tol` is positive and EM stops before it has converged.
    variance_floor : float
        Minimum variance, as a fraction of each feature's overall variance.
    n_jobs : int or None
        Number of threads; -1 uses every core.
    random_state : int, RandomState or None
        Seeds the initialisation.

    Attributes
    ----------
    weights_ : ndarray of shape (K,)
    means_, covariances_ : ndarray of shape (K, d)
    n_iter_ : int
    converged_ : bool
    lower_bounds_ : list of float
        Mean log-likelihood at the start of each iteration.

    Examples
    --------
    >>> import fvrepro
    >>> gmm = fvrepro.DiagonalGMM(2).fit([[0.0], [0.2], [9.0], [9.2]])
    >>> sorted(gmm.means_.round(1).ravel().tolist())
    [0.1, 9.1]
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        max_iter: int = 100,
        tol: float = 1e-4,
        warn_unconverged: bool = True,
        variance_floor: float = 1e-6,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.warn_unconverged = warn_unconverged
        self.variance_floor = variance_floor
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"warn_unconverged": True} | state)  # absent from older pickles

    @classmethod
    def from_parameters(cls, weights: ArrayLike, means: ArrayLike, variances: ArrayLike) -> Self:
        """Return a fitted mixture with these parameters, of shapes (K,), (K, d) and (K, d)."""
        gmm = cls(np.size(weights))
        gmm.weights_, gmm.means_, gmm.covariances_ = (
            np.array(values, float, order="C") for values in (weights, means, variances)
        )
        gmm.n_features_in_ = StandardizedGMM.from_estimator(gmm).mixture.n_features  # validates
        return gmm

    def _validate_descriptors(self, X: Any, *, reset: bool = False) -> NDArray[Any]:
        if not reset:
            check_is_fitted(self)
        if is_descriptor_sets(X):
            X = np.concatenate(check_descriptor_sets(X))
        descriptors: NDArray[Any] = validate_data(
            self, X, dtype=[np.float64, np.float32], reset=reset
        )
        return descriptors

    def fit(self, X: Any, y: object = None) -> Self:
        """Estimate the parameters by EM."""
        check_integer("n_components", self.n_components, 1)
        check_integer("max_iter", self.max_iter, 1)
        check_number("tol", self.tol, 0, math.inf)
        check_number("variance_floor", self.variance_floor, 1e-12, 1)
        descriptors = self._validate_descriptors(X, reset=True)
        if len(descriptors) < self.n_components:
            raise ValueError(
                f"n_components={self.n_components} needs at least as many descriptors, "
                f"but n_samples={len(descriptors)}"
            )
        center, scale = _compute_center_and_scale(descriptors)
        points = pack_descriptors(descriptors, center, scale)
        random = check_random_state(self.random_state)
        parameters = initialize_parameters(points, scale, self.n_components, random)
        bounds: list[float] = []
        converged = False
        while len(bounds) <= self.max_iter and not converged:  # Iteration 0 is not counted.
            statistics = run_e_step(points, parameters, self.n_jobs)
            parameters = run_m_step(statistics, parameters, self.variance_floor)
            bounds.append(statistics.log_likelihood / len(points) - float(np.log(scale).sum()))
            converged = len(bounds) > 2 and abs(bounds[-1] - bounds[-2]) < self.tol
        self.weights_ = parameters.weights
        self.means_ = parameters.means * scale + center
        self.covariances_ = parameters.variances * scale**2
        self.n_iter_, self.converged_, self.lower_bounds_ = len(bounds) - 1, converged, bounds[1:]
        if self.warn_unconverged and self.tol > 0 and not converged:
            warnings.warn(
                f"EM did not converge to tol={self.tol} in max_iter={self.max_iter} iterations. "
                "Increase max_iter or tol, or set warn_unconverged=False.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _reduce_log_densities(self, X: Any, reduce: Callable[..., Any]) -> NDArray[Any]:
        """Apply `reduce(..., axis=1)` to the standardised mixture's log-densities (n, K)."""
        descriptors, gmm = self._validate_descriptors(X), StandardizedGMM.from_estimator(self)

        def reduce_chunk(rows: slice) -> Any:
            log_densities = compute_log_densities(gmm.pack(descriptors[rows]), gmm.mixture)
            check_finite(log_densities.max(axis=1))
            return reduce(log_densities.astype(float), axis=1)

        chunks = make_slices(len(descriptors), MIN_CHUNK_SIZE)
        return np.concatenate(list(map_in_threads(reduce_chunk, chunks, self.n_jobs)))

    def predict_proba(self, X: Any) -> Float64Array:
        """Return each descriptor's posterior for each component (Equation 3), of shape (n, K)."""
        return self._reduce_log_densities(X, softmax)

    def predict(self, X: Any) -> IndexArray:
        """Return each descriptor's most probable component, of shape (n,)."""
        return self._reduce_log_densities(X, np.argmax)

    def score_samples(self, X: Any) -> Float64Array:
        """Return each descriptor's log-likelihood, of shape (n,)."""
        log_likelihoods = self._reduce_log_densities(X, logsumexp)
        return log_likelihoods - StandardizedGMM.from_estimator(self).log_jacobian

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log-likelihood of the descriptors."""
        descriptors, gmm = self._validate_descriptors(X), StandardizedGMM.from_estimator(self)
        statistics = sum_statistics(descriptors, gmm.mixture, self.n_jobs, gmm.pack)
        check_finite(statistics.log_likelihood)
        return statistics.log_likelihood / len(descriptors) - gmm.log_jacobian

    def _count_free_parameters(self) -> int:
        return 2 * self.means_.size + len(self.weights_) - 1

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion on `X`. Lower is better."""
        scores = self.score_samples(X)
        return -2 * float(scores.sum()) + self._count_free_parameters() * math.log(len(scores))

    def aic(self, X: Any) -> float:
        """Return the Akaike information criterion on `X`. Lower is better."""
        return -2 * float(self.score_samples(X).sum()) + 2 * self._count_free_parameters()
