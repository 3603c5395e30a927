"""Fisher vectors of dense patches from several feature maps: the encoder of our own recipes."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fvrepro._typing import BoolArray, Float32Array, ImageArray, ImageSize, IndexArray, Int32Array
from fvrepro.extensions import feature_maps, invariance
from fvrepro.extensions.kernels.canonical import project_canonical_patches
from fvrepro.extensions.kernels.pooling import encode_regions
from fvrepro.images.preparation import Preparation
from fvrepro.method.base import FisherEncoder
from fvrepro.method.codebook import Codebook
from fvrepro.method.descriptors import PatchProjector, extract_patches, fit_projector
from fvrepro.method.gmm import DiagonalGMM
from fvrepro.method.kernels.patches import Window
from fvrepro.method.sampling import draw_corners, make_grid
from fvrepro.runtime.checks import check_choice, check_integer, check_number
from fvrepro.runtime.memory import allocate_vectors
from fvrepro.runtime.threads import compute_image_batch_size, run_in_batches

CHANNEL_CUTOFF = 1e-3  # smaller posteriors are ignored
_DEFAULT_SIDE = 96
_MAX_TRAINING_IMAGES, _MAX_PATCHES_PER_IMAGE, _TRAINING_PATCHES = 1000, 300, 60_000
_MEAN_BRIGHTNESS, _MIN_BRIGHTNESS = 110, 16  # the minimum limits the gain on a dark image
_POSITION_STD = 0.15  # the scale of the position features, to which the others are brought
# A cell is the intersection of one of 3 horizontal stripes with one of 3 foreground tiers. The
# regions (rows) are the whole image, each stripe, and the foreground's half and quarter.
_TIERS, _STRIPES = np.divmod(np.arange(9), 3)
_MEMBERSHIP = np.array([_TIERS >= 0, *(i == _STRIPES for i in range(3)), _TIERS >= 1, _TIERS == 2])


@dataclass(frozen=True)
class Channel:
    """One kind of patch, extracted on a dense grid from one kind of feature map.

    Parameters
    ----------
    source : {"colour", "grey", "gradients", "ridges", "edges", "silhouette"}
        Pixels, or a pooled map of derivatives: the luminance gradient in eight orientations;
        Hessian line features, bright and dark, in four; or both, with the chroma gradients. A
        silhouette is the gradient of each pixel's colour distance from the image's border.
    patch_size : int
        Samples per side.
    n_dims : int
        PCA components. The patch's position is appended as two more values.
    n_components : int
        Gaussians, shared by all regions: the whole image and its three horizontal stripes.
    side : int or (height, width)
        Images are first resized to this many pixels per side, from 8 to 4096.
    subsample : int
        Factor by which a pooled map is smaller than that.
    stride, dilation : int
        Distance between patches, and between a patch's samples, on the map.
    contrast : float
        Each patch is centred, and divided by the square root of its variance plus this.
        Zero leaves patches unchanged.
    balance : bool
        Intra-normalisation: give every Gaussian about the same norm in the Fisher vector.
    figure : bool
        Add two foreground regions: the half and the quarter of the image whose colours differ
        most from the border's, with a preference for the centre.
    invariant : bool
        Ignore flips and quarter turns of the image, by putting each patch in a canonical
        orientation. No position is appended. The regions are then the whole image, and the tenth
        and the fiftieth of its patches that differ most from its mean patch.
    normalize_brightness : bool
        First scale each image to one mean brightness, which removes its exposure.

    Examples
    --------
    >>> import fvrepro
    >>> fvrepro.Channel("ridges", patch_size=3, n_dims=30, n_components=64).n_features
    16384
    """

    source: str
    patch_size: int
    n_dims: int
    n_components: int = 256
    side: int | ImageSize = _DEFAULT_SIDE
    subsample: int = 2
    stride: int = 1
    dilation: int = 1
    contrast: float = 0.0
    balance: bool = True
    figure: bool = False
    invariant: bool = False
    normalize_brightness: bool = False

    def __post_init__(self) -> None:
        check_choice("source", self.source, feature_maps.DEPTHS)
        for name in "patch_size", "n_dims", "n_components", "subsample", "stride", "dilation":
            check_integer(name, getattr(self, name), 1)
        if isinstance(self.side, tuple | list):
            if len(self.side) != 2:
                raise ValueError(f"side must be an integer or (height, width), not {self.side!r}")
            object.__setattr__(self, "side", tuple(self.side))  # JSON stores a pair as a list
        for length in self.image_size:
            check_integer("side", length, 8, 4096)
        check_number("contrast", self.contrast, 0, 1e12)
        if self.invariant and self.figure:
            raise ValueError("an invariant channel has regions of its own; set figure=False")
        if self.window.span > min(self.map_size):
            raise ValueError(
                f"a patch spans {self.window.span} samples, but the {self.source} map at "
                f"side={self.side} is only {self.map_size[0]} x {self.map_size[1]}; raise side, "
                "or lower patch_size, dilation or subsample"
            )

    @property
    def n_features(self) -> int:
        """The maximum number of dimensions that this channel adds to the vector."""
        return (
            len(self.membership) * 2 * self.n_components * (self.n_dims + 2 * (not self.invariant))
        )

    @property
    def membership(self) -> BoolArray:
        """Whether each region contains each cell, of shape (n_regions, n_cells)."""
        if self.invariant:
            return invariance.OUTLIER_MEMBERSHIP
        return _MEMBERSHIP if self.figure else _MEMBERSHIP[:4, :3].copy()

    @property
    def image_size(self) -> ImageSize:
        """`side` as (height, width)."""
        return self.side if isinstance(self.side, tuple) else (self.side, self.side)

    @property
    def map_size(self) -> ImageSize:
        factor = self.subsample if self.source in feature_maps.POOLED_SOURCES else 1
        return self.image_size[0] // factor, self.image_size[1] // factor

    @property
    def depth(self) -> int:
        return feature_maps.DEPTHS[self.source]

    @property
    def window(self) -> Window:
        return Window(int(self.patch_size), int(self.dilation), float(self.contrast))

    @property
    def permutations(self) -> NDArray[np.uint32]:
        return invariance.compute_patch_permutations(self.source, self.patch_size)

    def make_corners(self, stride: int) -> Int32Array:
        """Return the top-left (row, column) of every `stride`-th patch: (n_patches, 2)."""
        rows, columns = (range(0, side - self.window.span + 1, stride) for side in self.map_size)
        return make_grid(rows, columns)

    def compute_maps(self, images: ImageArray) -> Float32Array:
        """Return the feature maps of `images` (n, height, width, 3): (n, *map_size, depth)."""
        if self.normalize_brightness:
            means = images.mean(axis=(1, 2, 3), keepdims=True).clip(_MIN_BRIGHTNESS)
            images = images * (_MEAN_BRIGHTNESS / means).astype(np.float32)
        return feature_maps.compute_maps(images, self.source, self.image_size, self.subsample)


def _make_projection(
    channel: Channel, space: PatchProjector
) -> Callable[[Float32Array, Int32Array], Float32Array]:
    """Return the function from a map and its corners to descriptors (n_patches, padded d)."""
    if not channel.invariant:
        return space.project_patches
    orientations = invariance.make_probes(space, channel.permutations), channel.permutations
    return lambda feature_map, corners: project_canonical_patches(
        feature_map, corners, space.window, space.projection, *orientations
    )


def _extract_training_patches(
    channel: Channel, images: ImageArray, rows: IndexArray, corners: Int32Array, n_jobs: int | None
) -> Float32Array:
    """Return the raw patches of `images[rows]`: (n_rows, n_patches, size, size, depth).

    Only one batch of maps per thread is in memory, whatever the number of images.
    """
    window = channel.window._replace(contrast=0.0)
    patches = np.empty((*corners.shape[:2], window.size, window.size, channel.depth), np.float32)

    def fill_batch(batch: slice) -> None:
        maps = channel.compute_maps(images[rows[batch]])
        patches[batch] = extract_patches(maps, corners[batch], window).reshape(patches[batch].shape)

    batch_size = compute_image_batch_size(images.shape[1:3], channel.image_size)
    run_in_batches(fill_batch, len(rows), batch_size, n_jobs)
    return patches


def _learn_codebook(
    channel: Channel, images: ImageArray, rows: IndexArray, seed: int, n_jobs: int | None
) -> Codebook:
    """Fit a channel's PCA and GMM to random patches of `images[rows]`."""
    seeds = np.arange(len(rows), dtype=np.uint64) | np.uint64(seed << 32)
    patch_limit = min(_MAX_PATCHES_PER_IMAGE, math.ceil(_TRAINING_PATCHES / len(rows)))
    corners = draw_corners(channel.make_corners(stride=1), patch_limit, seeds)
    if corners[..., 0].size < channel.n_components:
        raise ValueError(
            f"the {channel.source} channel has only {corners[..., 0].size} training patches for "
            f"{channel.n_components} Gaussians; lower n_components, or use more or larger images"
        )
    patches = _extract_training_patches(channel, images, rows, corners, n_jobs)
    if channel.invariant:  # the PCA must have no preferred orientation
        flat_patches = patches.reshape(corners[..., 0].size, -1)
        for symmetry, permutation in enumerate(channel.permutations):
            flat_patches[symmetry::8] = flat_patches[symmetry::8, permutation]
    # An image's patches, stacked vertically, are a small map with the same patches.
    size = channel.window.size
    stacks = patches.reshape(len(rows), -1, size, channel.depth)
    stack_corners = np.tile(make_grid(range(0, stacks.shape[1], size), range(1)), (len(rows), 1, 1))
    space = fit_projector(
        stacks,
        stack_corners,
        channel.window._replace(dilation=1),
        n_components=channel.n_dims,
        standardize=False,
        normalize=False,
        append_position=not channel.invariant,
        n_jobs=n_jobs,
    )
    if channel.invariant:
        project = _make_projection(channel, space)
        descriptors = np.concatenate(list(map(project, stacks, stack_corners)))[
            :, : space.n_features
        ]
    else:
        descriptors = space.compute_descriptors(stacks, stack_corners, n_jobs)
        # Replace the positions in the stacks by those in the maps.
        centers = corners.reshape(-1, 2) + channel.window.span / 2
        descriptors[:, -2:] = centers / channel.map_size - 0.5
        # Scale appearance to the range of position, so that k-means++ weights both.
        gain = _POSITION_STD / max(float(descriptors[:, :-2].std()), 1e-3)
        space.projection.matrix[:] *= gain
        descriptors[:, :-2] *= gain
    gmm = DiagonalGMM(
        channel.n_components,
        max_iter=12,
        warn_unconverged=False,
        variance_floor=0.01,
        n_jobs=n_jobs,
        random_state=seed,
    )
    return Codebook(replace(space, window=channel.window), gmm.fit(descriptors))


@dataclass
class ChannelVocabulary(Codebook):
    """A channel's codebook, its grid of patches, and its columns in the stacked vector."""

    channel: Channel
    columns: slice

    def __post_init__(self) -> None:
        super().__post_init__()
        channel, side = self.channel, feature_maps.FOREGROUND_SIDE
        self.membership = channel.membership
        self.corners = channel.make_corners(channel.stride)
        centers = self.corners + channel.window.span / 2
        self._stripes = (centers[:, 0] * 3 / channel.map_size[0]).astype(np.int32)
        rows, columns = (centers * side / channel.map_size).astype(np.intp).T
        self._foreground_indices = rows * side + columns

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "gmm" not in state:  # 0.1.0 stored only the kernels' layout of the mixture
            mixture, d = state["mixture"], state["mixture"].n_features
            variances = mixture.inverse_sigmas[:, :d].astype(float) ** -2
            gmm = DiagonalGMM.from_parameters(mixture.weights, mixture.means[:, :d], variances)
            state = state | {"gmm": gmm}
        names = state.keys() & {"space", "gmm", "channel", "columns"}  # the rest is derived
        super().__setstate__({name: state[name] for name in names})

    def iter_descriptors(
        self, images: ImageArray, foregrounds: Int32Array
    ) -> Iterator[tuple[Float32Array, Int32Array]]:
        """Yield each image's descriptors (n_patches, padded d) and their cells (n_patches,)."""
        channel, project = self.channel, _make_projection(self.channel, self.space)
        for index, feature_map in enumerate(channel.compute_maps(images)):
            points = project(feature_map, self.corners)
            if channel.invariant:
                yield points, invariance.assign_outlier_cells(points)
            elif channel.figure:
                yield points, self._stripes + 3 * foregrounds[index].take(self._foreground_indices)
            else:
                yield points, self._stripes

    def encode_images(self, images: ImageArray, foregrounds: Int32Array, out: Float32Array) -> None:
        """Write a unit Fisher vector per image and region to `out` (n, n_regions * 2 K d)."""
        descriptor_sets, balance = (
            self.iter_descriptors(images, foregrounds),
            bool(self.channel.balance),
        )
        for (points, cells), vector in zip(descriptor_sets, out, strict=True):
            encode_regions(
                points, cells, self.membership, self.mixture, CHANNEL_CUTOFF, balance, vector
            )


class ChannelEncoder(FisherEncoder):
    """Encode images as the stacked Fisher vectors of several channels.

    If a channel's ``side`` exceeds 96 or is not square, files and arrays are read at the size
    that covers all channels, ``input_size``.

    Parameters
    ----------
    channels : sequence of Channel
        They have equal weight.
    n_jobs : int or None
        Threads; -1 uses every core. They do not change the result.
    random_state : int, RandomState or None
        Seeds the choice of training patches, and EM.

    Attributes
    ----------
    vocabularies_ : list
        For each channel: ``channel``, ``space`` (the PCA), ``gmm``, and the ``columns`` of the
        vector that it fills.
    n_features_out_ : int

    Examples
    --------
    >>> import fvrepro
    >>> images = fvrepro.load_dataset("demo").train_images[:10]
    >>> channel = fvrepro.Channel("gradients", patch_size=3, n_dims=14, n_components=4)
    >>> fvrepro.ChannelEncoder([channel]).fit_transform(images).shape
    (10, 512)
    """

    def __init__(
        self, channels: Sequence[Channel], *, n_jobs: int | None = -1, random_state: Any = 0
    ) -> None:
        self.channels = channels
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if parts := state.pop("parts_", None):  # earlier versions stored no `columns`
            state["vocabularies_"] = _make_vocabularies([part.channel for part in parts], parts)
        super().__setstate__(state)

    @property
    def input_size(self) -> ImageSize | None:
        """The (height, width) at which images are read, or None for the default size."""
        channels = list(self.channels) if isinstance(self.channels, Collection) else []
        if not channels or not all(isinstance(channel, Channel) for channel in channels):
            raise ValueError(
                f"channels must be a non-empty sequence of Channel, not {self.channels!r}"
            )
        heights, widths = zip(*(channel.image_size for channel in channels), strict=True)
        if heights == widths and max(heights) <= _DEFAULT_SIDE:
            return None
        return int(max(heights)), int(max(widths))

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn each channel's PCA and GMM, from at most 1,000 of the images."""
        return self._fit_images(*Preparation.learn(X, self.input_size, self.n_jobs))

    def transform(self, X: Any) -> Float32Array:
        """Return float32 vectors of unit length, of shape `(n, n_features_out_)`."""
        check_is_fitted(self)
        images = self.preparation_.apply(X, self.n_jobs)
        vectors = allocate_vectors(len(images), self.n_features_out_)
        has_figure = any(vocabulary.channel.figure for vocabulary in self.vocabularies_)

        def encode_batch(rows: slice) -> None:
            foregrounds: Any = (
                feature_maps.estimate_foreground(images[rows]) if has_figure else None
            )
            for vocabulary in self.vocabularies_:
                block = vectors[rows, vocabulary.columns]
                vocabulary.encode_images(images[rows], foregrounds, block)
                block *= (len(self.vocabularies_) * len(vocabulary.membership)) ** -0.5

        channel_sizes = (vocabulary.channel.image_size for vocabulary in self.vocabularies_)
        batch_size = compute_image_batch_size(images.shape[1:3], *channel_sizes)
        run_in_batches(encode_batch, len(images), batch_size, self.n_jobs)
        return vectors

    def fit_transform(self, X: Any, y: object = None, **fit_params: Any) -> Float32Array:
        """Fit and transform, reading each file once."""
        preparation, images = Preparation.learn(X, self.input_size, self.n_jobs)
        return self._fit_images(preparation, images).transform(images)

    def set_fitted_state(self, preparation: Preparation, codebooks: Sequence[Codebook]) -> Self:
        """Set the fitted attributes from each channel's codebook."""
        self.preparation_ = preparation
        self.vocabularies_ = _make_vocabularies(self.channels, codebooks)
        self.n_features_out_ = self.vocabularies_[-1].columns.stop
        return self

    def _fit_images(self, preparation: Preparation, images: ImageArray) -> Self:
        random_state = check_random_state(self.random_state)
        seeds = random_state.randint(2**31 - 1, size=len(self.channels)).tolist()
        rows = np.sort(random_state.permutation(len(images))[:_MAX_TRAINING_IMAGES])
        codebooks = [
            _learn_codebook(channel, images, rows, seed, self.n_jobs)
            for channel, seed in zip(self.channels, seeds, strict=True)
        ]
        return self.set_fitted_state(preparation, codebooks)


def _make_vocabularies(
    channels: Sequence[Channel], codebooks: Sequence[Codebook]
) -> list[ChannelVocabulary]:
    vocabularies, stop = [], 0
    for channel, codebook in zip(channels, codebooks, strict=True):
        start, stop = stop, stop + len(channel.membership) * codebook.vector_length
        columns = slice(start, stop)
        vocabularies.append(ChannelVocabulary(codebook.space, codebook.gmm, channel, columns))
    return vocabularies
