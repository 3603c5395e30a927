"""Patches to descriptors: standardisation, PCA, power and L2 normalisation (Section 2.1).

`maps` are images, or any other array of shape (n_images, height, width, depth). `corners`, of
shape (n_images, n_patches, 2), hold each patch's top-left (row, column). A patch is a vector of
`patch_length` = size * size * depth values, and its descriptor has d values.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float32Array, Float64Array, Int32Array
from fvrepro.method.kernels import patches as kernels
from fvrepro.method.kernels.patches import Projection, Window
from fvrepro.method.kernels.simd import allocate_aligned, round_up_to_lanes
from fvrepro.runtime.threads import limit_blas_threads, make_slices, map_in_threads

_VARIANCE_EPSILON = 1e-4  # the paper's "small value", as a fraction of the mean variance
_ZCA_EPSILON = 0.1  # added to the eigenvalues of the standardised patches
_PATCHES_PER_BATCH = 4096


def _check_patches(
    maps: NDArray[Any], corners: Int32Array, window: Window
) -> tuple[NDArray[Any], Int32Array]:
    """Return C-contiguous `maps` and `corners`, after checking that every patch is in bounds."""
    limits = [side - window.span for side in maps.shape[1:3]]
    if corners.min() < 0 or any(corners[..., axis].max() > limits[axis] for axis in (0, 1)):
        raise ValueError(f"a patch extends past the edge of a map of size {maps.shape[1:3]}")
    return np.ascontiguousarray(maps), np.ascontiguousarray(corners, np.int32)


def _make_batches(corners: Int32Array) -> list[slice]:
    return make_slices(len(corners), max(1, _PATCHES_PER_BATCH // corners.shape[1]))


def extract_patches(maps: NDArray[Any], corners: Int32Array, window: Window) -> Float32Array:
    """Return the patches at `corners`, of shape (n_images * n_patches, patch_length)."""
    patches: Float32Array = kernels.extract_patches(*_check_patches(maps, corners, window), window)
    return patches


@dataclass(frozen=True)
class PatchProjector:
    """A fitted map from patches to descriptors."""

    window: Window
    projection: Projection
    explained: Float64Array  # (patch_length,) explained variance ratio of every principal axis

    @property
    def n_features(self) -> int:
        """The length of a descriptor, d."""
        return self.projection.n_components + 2 * self.projection.append_position

    @property
    def mean(self) -> Float32Array:
        """The mean training patch, of shape (patch_length,)."""
        return self.projection.mean[: len(self.explained)]

    @property
    def filters(self) -> Float32Array:
        """Standardisation and PCA as one matrix, of shape (n_components, patch_length)."""
        return self.projection.matrix[: len(self.explained), : self.projection.n_components].T

    def project_patches(self, image: NDArray[Any], corners: Int32Array) -> Float32Array:
        """Return one map's descriptors in the kernels' layout, (n_patches, padded d).

        Unlike `compute_descriptors`, this checks neither the bounds nor the depth.
        """
        points: Float32Array = kernels.project_patches(image, corners, self.window, self.projection)
        return points

    def compute_descriptors(
        self, maps: NDArray[Any], corners: Int32Array, n_jobs: int | None = 1
    ) -> Float32Array:
        """Return the descriptors of the patches at `corners`: (n_images * n_patches, d)."""
        maps, corners = _check_patches(maps, corners, self.window)
        fitted_depth = len(self.explained) // self.window.size**2
        if maps.shape[3] != fitted_depth:
            raise ValueError(f"maps have depth {maps.shape[3]}, but {fitted_depth} was fitted")

        def project_batch(rows: slice) -> Float32Array:
            points = list(map(self.project_patches, maps[rows], corners[rows]))
            return np.concatenate(points)[:, : self.n_features]

        return np.concatenate(list(map_in_threads(project_batch, _make_batches(corners), n_jobs)))


def _compute_mean_and_covariance(
    maps: NDArray[Any], corners: Int32Array, window: Window, n_jobs: int | None
) -> tuple[Float64Array, Float64Array]:
    """Return the patches' mean (patch_length,) and covariance (patch_length, patch_length)."""
    batches = _make_batches(corners)
    # Subtracting the first batch's mean keeps the float32 products accurate.
    first_patches = extract_patches(maps[batches[0]], corners[batches[0]], window)
    origin = first_patches.mean(axis=0, dtype=float).astype(np.float32)

    def sum_moments(rows: slice) -> Float64Array:
        patches = extract_patches(maps[rows], corners[rows], window) - origin
        sums = np.ones(len(patches), np.float32) @ patches
        return np.vstack([sums, patches.T @ patches], dtype=float)

    moments = np.asarray(sum(map_in_threads(sum_moments, batches, n_jobs))) / corners[..., 0].size
    return origin + moments[0], moments[1:] - np.outer(moments[0], moments[0])


def fit_projector(
    maps: NDArray[Any],
    corners: Int32Array,
    window: Window,
    *,
    n_components: float = 0.99,
    standardize: bool = True,
    zca: bool = False,
    normalize: bool = True,
    append_position: bool = False,
    n_jobs: int | None = 1,
) -> PatchProjector:
    """Learn the standardisation and the PCA from the training patches at `corners`.

    As in scikit-learn's PCA, a float `n_components` is the fraction of the variance to keep.
    Without `standardize`, all dimensions are divided by the same standard deviation.
    """
    mean, covariance = _compute_mean_and_covariance(maps, corners, window, n_jobs)
    variances = np.maximum(covariance.diagonal(), 0)
    epsilon = _VARIANCE_EPSILON * variances.mean() + 1e-12
    sigmas = np.sqrt((variances if standardize else np.full_like(mean, variances.mean())) + epsilon)
    with limit_blas_threads():
        eigenvalues, axes = np.linalg.eigh(covariance / np.outer(sigmas, sigmas))
    eigenvalues, axes = np.maximum(eigenvalues[::-1], 0), axes[:, ::-1]
    # An eigenvector's sign depends on the LAPACK build. Fix it by the product with a reference
    # vector that has no symmetry, so that it is not orthogonal to a symmetric filter.
    axes = axes * np.where(np.cos(np.arange(len(axes)) ** 2.0) @ axes < 0, -1, 1)
    if zca:  # whitening keeps the principal axes and only rescales them
        axes = axes / np.sqrt(eigenvalues + _ZCA_EPSILON)
        eigenvalues = eigenvalues / (eigenvalues + _ZCA_EPSILON)
    explained = eigenvalues / eigenvalues.sum() if eigenvalues.any() else np.eye(1, len(axes))[0]
    if isinstance(n_components, float):
        n_components = int(np.searchsorted(explained.cumsum(), n_components)) + 1
    filters = (axes[:, : int(n_components)] / sigmas[:, None]).T
    return build_projector(window, mean, filters, explained, normalize, append_position)


def build_projector(
    window: Window,
    mean: NDArray[Any],
    filters: NDArray[Any],
    explained: Float64Array,
    normalize: bool,
    append_position: bool,
) -> PatchProjector:
    """Return the projector with this `mean` and these `filters`, padded for the kernels."""
    n_components, patch_length = filters.shape
    shape = round_up_to_lanes(patch_length), round_up_to_lanes(n_components + 2 * append_position)
    matrix = allocate_aligned(shape[0] * shape[1]).reshape(shape)
    matrix[:] = 0
    matrix[:patch_length, :n_components] = filters.T
    padded_mean = np.pad(mean, (0, shape[0] - patch_length)).astype(np.float32)
    projection = Projection(padded_mean, matrix, n_components, normalize, append_position)
    return PatchProjector(window, projection, explained)
