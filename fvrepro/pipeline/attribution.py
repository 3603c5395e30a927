"""Attribute the scores of a linear head to pixels.

A score is a sum of terms, each a weight times an entry of the Fisher vector, and an entry is a
function of a sum over patches. Each term is divided among the patches in proportion to their
parts of that sum, and each patch's attribution is spread evenly over its pixels.
"""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fvrepro._typing import Float32Array, Float64Array, ImageArray, ImageSize, Int32Array
from fvrepro.extensions.channels import CHANNEL_CUTOFF, ChannelEncoder
from fvrepro.extensions.feature_maps import estimate_foreground
from fvrepro.images.interpolation import make_resampling_matrix
from fvrepro.method.encoder import PatchFisherEncoder
from fvrepro.method.gmm import DiagonalGMM
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import map_in_threads

_DAMPING = 0.01  # as a fraction of a sum's variance under the mixture


def supports_attribution(encoder: Any) -> bool:
    """Return whether `compute_attribution_maps` accepts `encoder`, once it is fitted."""
    return isinstance(encoder, PatchFisherEncoder | ChannelEncoder)


def compute_attribution_maps(
    encoder: PatchFisherEncoder | ChannelEncoder, images: ImageArray, weights: NDArray[Any]
) -> Float32Array:
    """Return each pixel's part of each score, of shape (n_images, n_scores, height, width).

    `images` (n_images, height, width, 3) are prepared, and `weights` has shape
    (n_scores, n_features). An image's maps sum to `weights @ vector`.
    """
    shape = len(images), len(weights), *images.shape[1:3]
    require_memory(4 * math.prod(shape), f"Explaining {len(images):,} images", "Pass fewer images.")
    maps = np.empty(shape, np.float32)
    serial_encoder = copy.copy(encoder).set_params(n_jobs=1)  # each thread takes whole images
    attribute = _attribute_channels if isinstance(encoder, ChannelEncoder) else _attribute_regions

    def fill_maps(index: int) -> None:
        image = images[index : index + 1]
        terms = weights * np.asarray(serial_encoder.transform(image))
        maps[index] = attribute(serial_encoder, image, terms)

    list(map_in_threads(fill_maps, range(len(images)), encoder.n_jobs))
    return maps


def _attribute_regions(
    encoder: PatchFisherEncoder, image: ImageArray, terms: Float64Array
) -> Float64Array:
    """Distribute `terms` (n_scores, n_features) over `image` (1, height, width, 3)."""
    survey = encoder.survey(image)
    maps = np.zeros((len(terms), *encoder.image_size_))
    for vocabulary in encoder.vocabularies_:
        space, corners = vocabulary.space, vocabulary.sampler(survey)
        descriptors = space.compute_descriptors(survey.images, corners)
        attributions = compute_patch_attributions(
            vocabulary.gmm, descriptors, terms[:, vocabulary.columns], encoder.cutoff_
        )
        maps += rasterize_attributions(
            attributions, corners[0], space.window.span, encoder.image_size_
        )
    return _resize_attributions(maps, image.shape[1:3])


def _attribute_channels(
    encoder: ChannelEncoder, image: ImageArray, terms: Float64Array
) -> Float64Array:
    """Distribute `terms` (n_scores, n_features) over `image` (1, height, width, 3)."""
    prepared = encoder.preparation_.apply(image, 1)
    foregrounds = estimate_foreground(prepared)
    maps = np.zeros((len(terms), *image.shape[1:3]))
    for vocabulary in encoder.vocabularies_:
        channel, space, corners = vocabulary.channel, vocabulary.space, vocabulary.corners
        points, cells = next(vocabulary.iter_descriptors(prepared, foregrounds))
        descriptors, region_masks = points[:, : space.n_features], vocabulary.membership[:, cells]
        region_terms = np.hsplit(terms[:, vocabulary.columns], len(region_masks))
        attributions = np.zeros((len(descriptors), len(terms)))
        for mask, block in zip(region_masks, region_terms, strict=True):
            if mask.any():
                attributions[mask] += compute_patch_attributions(
                    vocabulary.gmm, descriptors[mask], block, CHANNEL_CUTOFF
                )
        on_map = rasterize_attributions(attributions, corners, space.window.span, channel.map_size)
        maps += _resize_attributions(on_map, image.shape[1:3])
    return maps


def compute_patch_attributions(
    gmm: DiagonalGMM, descriptors: Float32Array, terms: Float64Array, cutoff: float
) -> Float64Array:
    """Divide `terms` (n_scores, 2 K d) among the `descriptors` (n, d) of one Fisher vector.

    The result has shape (n, n_scores), and its columns sum to the rows of `terms`.
    """
    n_components, d = gmm.means_.shape
    posteriors = copy.copy(gmm).set_params(n_jobs=1).predict_proba(descriptors)
    # For each pair (descriptor t, Gaussian k): the summands of Equations 1 and 2, and gamma.
    t, k = np.nonzero(posteriors >= cutoff)
    gamma = posteriors[t, k][:, None]
    z = (descriptors[t] - gmm.means_[k]) / np.sqrt(gmm.covariances_[k])
    summands = gamma * np.hstack([z, z**2 - 1, np.ones_like(gamma)])
    n_pairs = len(k)
    pairs_by_gaussian = sparse.csr_array(
        (np.ones(n_pairs), (k, np.arange(n_pairs))), (n_components, n_pairs)
    )
    sums, counts = np.split(pairs_by_gaussian @ summands, [2 * d], axis=1)  # (K, 2 d) and (K, 1)
    counts = np.maximum(counts, 1e-30)
    terms = terms.reshape(-1, 2, n_components, d).transpose(2, 1, 3, 0)
    terms = terms.reshape(n_components, 2 * d, -1)
    # Dividing by a sum whose summands nearly cancel is unstable, so the division is damped. The
    # remainder of each term goes to the Gaussian's descriptors in proportion to their posteriors.
    slopes = terms * (sums / (sums**2 + _DAMPING * counts))[..., None]
    remainders = (terms - slopes * sums[..., None]).sum(axis=1, keepdims=True) / counts[..., None]
    remainders[counts[:, 0] < cutoff] = 0
    row_starts = np.searchsorted(t, np.arange(len(descriptors) + 1))
    shape = len(descriptors), n_components * (2 * d + 1)
    summand_matrix = sparse.bsr_array((summands[:, None], k, row_starts), shape)
    attributions: Float64Array = summand_matrix @ np.hstack([slopes, remainders]).reshape(
        shape[1], -1
    )
    # A posterior within rounding error of `cutoff` may be included in the vector but not here.
    attributions += (terms.sum(axis=(0, 1)) - attributions.sum(axis=0)) / len(attributions)
    return attributions


def rasterize_attributions(
    attributions: Float64Array, corners: Int32Array, span: int, size: ImageSize
) -> Float64Array:
    """Spread `attributions` (n, n_scores) evenly over the squares of side `span` at `corners`.

    `corners` has shape (n, 2), and the result (n_scores, *size).
    """
    at_corners = np.zeros((*size, attributions.shape[1]))
    np.add.at(at_corners, (corners[:, 0], corners[:, 1]), attributions)
    vertical, horizontal = (np.tri(side) - np.tri(side, k=-span) for side in size)  # box filters
    maps: Float64Array = (
        vertical @ np.ascontiguousarray(at_corners.transpose(2, 0, 1)) @ horizontal.T / span**2
    )
    return maps


def _resize_attributions(maps: Float64Array, size: ImageSize) -> Float64Array:
    """Resize `maps` (n_scores, height, width) to `size`, preserving the sum of each."""
    if maps.shape[1:] == size:
        return maps
    # The rows of a resampling matrix sum to 1, so its transpose preserves sums.
    vertical, horizontal = map(make_resampling_matrix, maps.shape[1:], size)
    resized: Float64Array = vertical.T @ maps @ horizontal
    return resized
