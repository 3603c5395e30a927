"""A scikit-learn transformer from sets of any descriptors to Fisher vectors."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.random import sample_without_replacement
from sklearn.utils.validation import check_is_fitted

from fvrepro._typing import Float32Array
from fvrepro.extensions.kernels.pooling import encode_sets, intra_normalize
from fvrepro.method.em import MIN_CHUNK_SIZE, POSTERIOR_CUTOFF, check_finite, sum_statistics
from fvrepro.method.fisher import encode_statistics
from fvrepro.method.gmm import (
    DiagonalGMM,
    StandardizedGMM,
    get_mixture_parameters,
    standardize_descriptors,
)
from fvrepro.method.kernels.encoding import MIN_WEIGHT
from fvrepro.method.kernels.product import multiply_matrices
from fvrepro.method.kernels.simd import round_up_to_lanes
from fvrepro.runtime.checks import check_choice, check_integer, check_number
from fvrepro.runtime.descriptor_sets import check_descriptor_sets
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import limit_blas_threads, map_in_threads

_MAX_BATCH_DESCRIPTORS = 2048
_MAX_BATCH_SETS = 32


def _sample_descriptors(
    sets: list[NDArray[Any]], max_descriptors: int, random_state: Any
) -> NDArray[Any]:
    """Return a uniform sample (at most `max_descriptors`, d) of all descriptors, in their order."""
    offsets = np.cumsum([0, *map(len, sets)])
    if offsets[-1] > max_descriptors:
        random = check_random_state(random_state)
        indices = sample_without_replacement(offsets[-1], max_descriptors, random_state=random)
        indices.sort()
        indices_by_set = np.split(indices, np.searchsorted(indices, offsets[1:-1]))
        sets = [sets[i][rows - offsets[i]] for i, rows in enumerate(indices_by_set)]
    for index, descriptors in enumerate(sets):
        if not np.isfinite(descriptors).all():
            raise ValueError(f"Found NaN or infinity in X[{index}]")
    return np.concatenate(sets)


def _make_batches(set_sizes: list[int]) -> Iterator[slice]:
    """Group consecutive sets into batches. A set larger than `MIN_CHUNK_SIZE` is its own batch."""
    start = descriptor_count = 0
    for index, size in enumerate(set_sizes):
        size = size if size <= MIN_CHUNK_SIZE else _MAX_BATCH_DESCRIPTORS + 1
        is_full = descriptor_count + size > _MAX_BATCH_DESCRIPTORS
        if index > start and (is_full or index - start == _MAX_BATCH_SETS):
            yield slice(start, index)
            start, descriptor_count = index, 0
        descriptor_count += size
    if set_sizes:
        yield slice(start, len(set_sizes))


def _make_projector(pca: PCA | None) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Return `pca.transform` in float32. Unlike with BLAS, rows do not affect each other."""
    if pca is None:
        return np.asarray
    n_dims, d = pca.components_.shape
    matrix = np.zeros((round_up_to_lanes(d), round_up_to_lanes(n_dims)), np.float32)
    matrix[:d, :n_dims] = pca.components_.T

    def project(descriptors: NDArray[Any]) -> Float32Array:
        projected = np.empty((len(descriptors), matrix.shape[1]), np.float32)
        centered = standardize_descriptors(descriptors, pca.mean_, np.ones(d))
        multiply_matrices(centered, matrix, projected)
        return projected[:, :n_dims]

    return project


class FisherVectorEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Encode sets of descriptors, such as SIFT, ORB or audio frames, as Fisher vectors.

    `X` is a list of arrays of shape (n_i, d), or one array of shape (n, m, d), of any real or
    Boolean dtype. An empty set, or None, gives a vector of zeros. A vector depends only on its
    set and the fitted encoder, and has the layout and cutoffs of :func:`fisher_vector`.

    Parameters
    ----------
    n_components : int
        Number of Gaussians, K.
    n_dims : int or None
        Project the descriptors onto this many principal components first.
    power : float
        Exponent of the power normalisation, ``sign(x) * abs(x) ** power``, in (0, 1].
    norm : {"l2", "intra", None}
        The normalisation after that. "l2" scales the vector to unit norm. "intra" then divides
        each Gaussian's 2 d values, of squared norm e, by ``sqrt(e + 0.1 / K)``, and scales to
        unit norm again.
    gmm : DiagonalGMM, GaussianMixture with ``covariance_type="diag"``, or None
        A fitted mixture to use. `fit` then learns nothing, `n_components` is ignored, and `n_dims`
        must be None. It stays fitted when the encoder is cloned.
    max_descriptors : int
        The PCA and the mixture are fitted to a uniform sample of at most this many descriptors.
    max_iter, variance_floor
        Passed to :class:`DiagonalGMM`. Reaching `max_iter` does not warn.
    n_jobs : int or None
        Number of threads; -1 uses every core. The result does not depend on it.
    random_state : int, RandomState or None
        Seeds the sample and EM.

    Attributes
    ----------
    gmm_ : DiagonalGMM
    pca_ : sklearn.decomposition.PCA or None
    n_features_in_ : int
        The descriptors' dimension, d.
    n_features_out_ : int
        2 K d, or 2 K `n_dims`.

    Examples
    --------
    >>> import fvrepro, numpy as np
    >>> random = np.random.default_rng(0)
    >>> sets = [random.normal(size=(n, 8)) for n in (50, 0, 120)]
    >>> vectors = fvrepro.FisherVectorEncoder(n_components=4).fit_transform(sets)
    >>> vectors.shape, np.linalg.norm(vectors, axis=1).round(3).tolist()
    ((3, 64), [1.0, 0.0, 1.0])
    """

    def __init__(
        self,
        n_components: int = 64,
        n_dims: int | None = None,
        power: float = 0.5,
        *,
        norm: str | None = "l2",
        gmm: Any = None,
        max_descriptors: int = 100_000,
        max_iter: int = 25,
        variance_floor: float = 0.01,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_dims = n_dims
        self.power = power
        self.norm = norm
        self.gmm = gmm
        self.max_descriptors = max_descriptors
        self.max_iter = max_iter
        self.variance_floor = variance_floor
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __sklearn_clone__(self) -> Self:
        cloned: Self = super().__sklearn_clone__()
        cloned.gmm = copy.deepcopy(self.gmm)  # `clone` discards a parameter's fitted state.
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_features_out_

    def _check_normalization(self) -> None:
        check_number("power", self.power, 0, 1, ends="(]")
        check_choice("norm", self.norm, ("l2", "intra", None))

    def _copy_gmm(self) -> DiagonalGMM:
        if self.n_dims is not None:
            raise ValueError(
                f"n_dims must be None when gmm is given, not {self.n_dims!r}: "
                "the mixture was not fitted in the coordinates of a new PCA"
            )
        try:
            return DiagonalGMM.from_parameters(*get_mixture_parameters(self.gmm))
        except NotFittedError as error:
            raise NotFittedError(
                f"{error}. In a parameter grid, wrap it in sklearn.frozen.FrozenEstimator."
            ) from None

    def _fit_pca_and_gmm(self, sets: list[NDArray[Any]]) -> tuple[PCA | None, DiagonalGMM]:
        check_integer("n_components", self.n_components, 1)
        check_integer("max_descriptors", self.max_descriptors, self.n_components)
        sample, pca = _sample_descriptors(sets, self.max_descriptors, self.random_state), None
        if self.n_dims is not None:
            check_integer("n_dims", self.n_dims, 1, min(sample.shape))
            # This solver forms X.T @ X before it centres, so a large mean would cancel digits.
            mean = sample.mean(axis=0, dtype=float)
            with limit_blas_threads(), np.errstate(invalid="ignore"):  # 0 / 0 if X is constant
                pca = PCA(self.n_dims, svd_solver="covariance_eigh")
                pca.fit(np.subtract(sample, mean, dtype=float))
            pca.mean_ += mean
        gmm = DiagonalGMM(
            self.n_components,
            max_iter=self.max_iter,
            warn_unconverged=False,
            variance_floor=self.variance_floor,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
        )
        return pca, gmm.fit(_make_projector(pca)(sample))

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit the PCA and the mixture to a sample of the descriptors in the sets `X`."""
        self._check_normalization()
        if self.gmm is None:
            self.pca_, self.gmm_ = self._fit_pca_and_gmm(check_descriptor_sets(X))
        else:
            gmm = self._copy_gmm()
            check_descriptor_sets(X, gmm.n_features_in_)
            self.pca_, self.gmm_ = None, gmm
        self.n_features_in_: int = (self.pca_ or self.gmm_).n_features_in_
        self.n_features_out_: int = 2 * self.gmm_.means_.size
        return self

    def _normalize_vectors(self, vectors: Float32Array, improved: bool) -> None:
        """Normalise `vectors` in place. If `improved`, the kernel has applied power and L2."""
        if not improved and self.power != 1:
            np.copysign(np.abs(vectors) ** float(self.power), vectors, out=vectors)
        if not improved and self.norm is not None:
            norms = np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
            np.divide(vectors, norms, out=vectors, where=norms > 0)
        if self.norm == "intra":
            for vector in vectors:
                intra_normalize(vector, len(self.gmm_.weights_))

    def transform(self, X: Any) -> Float32Array:
        """Return the float32 vectors of the sets `X`, of shape `(len(X), n_features_out_)`.

        Besides the result, each thread holds a few thousand descriptors at a time.
        """
        check_is_fitted(self)
        self._check_normalization()
        sets = check_descriptor_sets(X, self.n_features_in_)
        advice = "Lower n_components or n_dims, or transform fewer sets at a time."
        require_memory(4 * len(sets) * self.n_features_out_, f"Encoding {len(sets):,} sets", advice)
        vectors = np.empty((len(sets), self.n_features_out_), np.float32)
        gmm = StandardizedGMM.from_estimator(self.gmm_, MIN_WEIGHT)
        project, set_sizes = _make_projector(self.pca_), list(map(len, sets))
        batches = list(_make_batches(set_sizes))
        set_jobs = self.n_jobs if len(batches) == 1 else 1  # Threads share batches, or one set.
        improved = bool(self.power == 0.5 and self.norm is not None)

        def pack_set(descriptors: NDArray[Any]) -> Float32Array:
            return gmm.pack(project(descriptors))

        def encode_batch(batch: slice) -> None:
            sizes, out = np.array(set_sizes[batch], np.intp), vectors[batch]
            if sizes[0] > MIN_CHUNK_SIZE:
                statistics = sum_statistics(sets[batch.start], gmm.mixture, set_jobs, pack_set)
                out[0] = encode_statistics(statistics, sizes[0], gmm.mixture, improved)
            else:
                points = pack_set(np.concatenate(sets[batch]))
                encode_sets(points, sizes, gmm.mixture, POSTERIOR_CUTOFF, improved, out)
            for row in np.flatnonzero(~np.isfinite(out).all(axis=1)):
                check_finite(out[row], f"X[{batch.start + row}]")
            self._normalize_vectors(out, improved)

        for _ in map_in_threads(encode_batch, batches, self.n_jobs):
            pass
        return vectors
