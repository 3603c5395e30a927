"""Descriptors that no flip or quarter turn changes, and regions that need no position.

A symmetry of the image only permutes the values of each patch. So each patch is put in one
canonical orientation: the one of its eight that responds most to a fixed probe. That gives an
invariant vector for the cost of one encoding, not eight.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from fvrepro._typing import Float32Array, Int32Array
from fvrepro.extensions.feature_maps import compute_maps
from fvrepro.extensions.kernels.canonical import compute_squared_deviations
from fvrepro.images.symmetries import SYMMETRIES, apply_symmetry
from fvrepro.method.descriptors import PatchProjector
from fvrepro.method.kernels.simd import LANES

_OUTLIER_QUANTILES = 0.9, 0.98
# The regions (rows) are all patches, the most atypical tenth, and the most atypical fiftieth.
OUTLIER_MEMBERSHIP = np.triu(np.ones((3, 3), bool))


@cache
def compute_patch_permutations(source: str, patch_size: int) -> NDArray[np.uint32]:
    """Return (8, patch length): how each symmetry of an image reorders a patch of its map.

    A symmetry also exchanges the planes of an oriented map. They are matched on a test image.
    """
    image = np.random.default_rng(0).integers(256, size=(1, 24, 24, 3), dtype=np.uint8)
    maps = compute_maps(image, source, (24, 24), 2)
    indices = np.arange(patch_size**2 * maps.shape[3]).reshape(1, patch_size, patch_size, -1)
    permutations = []
    for symmetry in SYMMETRIES:
        actual = compute_maps(apply_symmetry(image, symmetry).copy(), source, (24, 24), 2)
        errors = np.abs(actual[..., None] - apply_symmetry(maps, symmetry)[..., None, :])
        planes = errors.sum(axis=(0, 1, 2)).argmin(axis=1)
        permutations.append(apply_symmetry(indices, symmetry)[..., planes].ravel())
    return np.array(permutations, np.uint32)


def make_probes(space: PatchProjector, permutations: NDArray[np.uint32]) -> Float32Array:
    """Return the probe in each orientation, as the columns of (padded patch length, LANES).

    The probe mixes the leading principal axes, with irregular weights that give it no symmetry.
    """
    axes = space.filters[:8]
    probes = np.zeros((len(space.projection.matrix), LANES), np.float32)
    for symmetry, permutation in enumerate(permutations):
        probes[permutation, symmetry] = np.cos(np.arange(len(axes)) ** 2.0) @ axes
    return probes


def assign_outlier_cells(points: Float32Array) -> Int32Array:
    """Rank one image's descriptors by their distance from their mean, as cells 0, 1 and 2.

    A small defect is a few atypical patches, which would vanish in a sum over all of them.
    """
    deviations = compute_squared_deviations(points)
    ranks = [int(quantile * len(points)) for quantile in _OUTLIER_QUANTILES]
    thresholds = np.partition(deviations, ranks)[ranks, None]
    cells: Int32Array = (deviations > thresholds).sum(axis=0, dtype=np.int32)
    return cells
