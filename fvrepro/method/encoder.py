"""Images to stacked Fisher vectors: the first four steps of Figure 3 (Section 3).

Images have shape (n, height, width, 3). Each region of the pyramid draws N patches from an image,
projects them to descriptors (N, d), and encodes those with K Gaussians as a vector (2 K d,).
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fvrepro._typing import Float32Array, ImageArray, ImageSize, Int32Array
from fvrepro.images.preparation import Preparation
from fvrepro.method.base import FisherEncoder
from fvrepro.method.codebook import Codebook
from fvrepro.method.descriptors import fit_projector
from fvrepro.method.em import POSTERIOR_CUTOFF
from fvrepro.method.gmm import DiagonalGMM
from fvrepro.method.kernels.patches import Window
from fvrepro.method.pyramid import REGIONS, Region, compute_patch_count, get_regions
from fvrepro.method.saliency import METHODS, Saliency
from fvrepro.method.sampling import STRATEGIES, Sampler, Survey, compute_survey, get_images
from fvrepro.runtime.checks import check_choice, check_integer, check_number
from fvrepro.runtime.memory import allocate_vectors, require_fisher_vector_memory
from fvrepro.runtime.threads import compute_image_batch_size, run_in_batches

_PATCH_VARIANCE_EPSILON = 10.0  # in squared grey levels, for standardize="patch"
_MIN_PATCHES_PER_GAUSSIAN = 50


@dataclass
class Vocabulary(Codebook):
    """A region's codebook, its sampler, and its columns in the stacked vector."""

    region: Region
    sampler: Sampler
    columns: slice


class PatchFisherEncoder(FisherEncoder):
    """Encode each image as the improved Fisher vectors of its raw patches, one per region.

    Every region learns its own standardisation, PCA and GMM. An image's vector depends on
    its pixels and the fitted model alone, not on its batch or on `n_jobs`.

    Parameters
    ----------
    levels : {0, 1, 2, 3}
        Highest pyramid level: 1, 6, 9 or 12 regions.
    sampling : {"saliency", "random", "dense"}
        Draw from the salient positions, draw from all positions, or take a regular grid.
    n_components : int
        Gaussians per region.
    patch_size : int
        Side of a patch, in pixels.
    n_patches : int or None
        Patches per region. A region with fewer positions uses them all, and `fit` warns. None
        draws the paper's fraction of positions: 2,025, 1,500 and 2,000 at 96 x 96. Dense
        sampling ignores it.
    step : (int, int)
        Horizontal and vertical step of dense sampling.
    saliency : {"sdsp", "spectral"} or function
        A function maps images (n, height, width, 3) to maps (n, height, width), on any scale;
        a 0/1 mask will do. A function requires ``sampling="saliency"``.
    saliency_quantile : float
        Fraction of a region's positions, the least salient, that are never drawn. With a
        function, neither are those that tie with them, such as all patches outside a mask.
        Enough positions always remain for `n_patches`, so lower it for a small mask.
    membership : {"inside", "centre"}
        Whether a region holds the whole patch or only its centre.
    standardize : {"dimension", "patch"}
        Standardise each dimension over the training patches, or each patch by itself.
    zca : bool
        Whiten before PCA.
    energy : float
        Fraction of the variance that PCA keeps.
    normalize : bool
        Apply power and L2 normalisation to each descriptor.
    vocabulary_patches : int
        Training patches per image and region; raised to give at least 50 per Gaussian.
    max_iter, variance_floor
        Passed to :class:`DiagonalGMM`.
    cutoff : float
        Smaller posteriors are ignored; from 1e-9 to 0.01.
    n_jobs : int or None
        Threads; -1 uses every core.
    random_state : int, RandomState or None
        Seeds the draws and EM.

    Attributes
    ----------
    vocabularies_ : list
        For each region: ``region``, ``sampler``, ``space`` (the PCA), ``gmm``, and the
        ``columns`` of the vector that it fills.
    n_features_out_ : int
    image_size_ : (int, int)

    Examples
    --------
    >>> import fvrepro
    >>> data = fvrepro.load_dataset("demo")
    >>> encoder = fvrepro.PatchFisherEncoder(levels=1, n_components=4)
    >>> vectors = encoder.fit_transform(data.train_images[:20])
    >>> len(vectors), len(encoder.vocabularies_)
    (20, 6)
    """

    def __init__(
        self,
        levels: int = 2,
        sampling: str = "saliency",
        n_components: int = 256,
        *,
        patch_size: int = 8,
        n_patches: int | None = None,
        step: tuple[int, int] = (2, 2),
        saliency: Saliency = "sdsp",
        saliency_quantile: float = 0.25,
        membership: str = "inside",
        standardize: str = "dimension",
        zca: bool = False,
        energy: float = 0.99,
        normalize: bool = True,
        vocabulary_patches: int = 150,
        max_iter: int = 25,
        variance_floor: float = 0.01,
        cutoff: float = POSTERIOR_CUTOFF,
        n_jobs: int | None = -1,
        random_state: Any = 0,
    ) -> None:
        self.levels = levels
        self.sampling = sampling
        self.n_components = n_components
        self.patch_size = patch_size
        self.n_patches = n_patches
        self.step = step
        self.saliency = saliency
        self.saliency_quantile = saliency_quantile
        self.membership = membership
        self.standardize = standardize
        self.zca = zca
        self.energy = energy
        self.normalize = normalize
        self.vocabulary_patches = vocabulary_patches
        self.max_iter = max_iter
        self.variance_floor = variance_floor
        self.cutoff = cutoff
        self.n_jobs = n_jobs
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Attributes of earlier versions.
        renamed = {"_fitted_cutoff": "cutoff_", "_fitted_recipe": "_fitted_survey_parameters"}
        super().__setstate__({renamed.get(name, name): value for name, value in state.items()})

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn each region's vocabulary from images, Pillow images or paths."""
        return self._fit_survey(*self._compute_training_survey(X))

    def transform(self, X: Any) -> Float32Array:
        """Return float32 vectors of shape `(n, n_features_out_)`; each region has unit length."""
        source = self._prepare_images(X)
        vectors = allocate_vectors(len(source), self.n_features_out_)

        def encode_batch(rows: slice) -> None:
            survey = compute_survey(source[rows], *self._fitted_survey_parameters)
            for vocabulary in self.vocabularies_:  # step 3, the centroids, was done by `fit`
                corners = vocabulary.sampler(survey)  # step 1: extract patches
                for i, out in enumerate(vectors[rows, vocabulary.columns]):
                    # Step 2: represent the patches. Step 4: encode them.
                    descriptors = vocabulary.space.project_patches(survey.images[i], corners[i])
                    vocabulary.encode_descriptors(descriptors, self.cutoff_, out)

        batch_size = compute_image_batch_size(self.image_size_)
        run_in_batches(encode_batch, len(source), batch_size, self.n_jobs)
        return vectors

    def fit_transform(self, X: Any, y: object = None, **fit_params: Any) -> Float32Array:
        """Fit and transform, computing saliency once."""
        preparation, survey = self._compute_training_survey(X)
        n_gaussians = self.n_components * len(get_regions(self.levels))
        require_fisher_vector_memory(len(survey), n_gaussians, 3 * self.patch_size**2)
        return self._fit_survey(preparation, survey).transform(survey)

    def survey(self, X: Any) -> Survey:
        """Compute saliency once. `fit` and `transform` take the result, or slices of it."""
        if not hasattr(self, "preparation_"):
            return self._compute_training_survey(X)[1]
        return compute_survey(self._prepare_images(X), *self._fitted_survey_parameters, self.n_jobs)

    def corners(self, X: Any, region: int = 0) -> Int32Array:
        """Return the top-left (row, column) of each patch drawn from a region: (n, N, 2)."""
        check_is_fitted(self)
        return self.vocabularies_[region].sampler(self.survey(X))

    def descriptors(self, X: Any, region: int = 0) -> Float32Array:
        """Return the descriptors of the patches drawn from a region, of shape (n, N, d)."""
        check_is_fitted(self)
        survey, space = self.survey(X), self.vocabularies_[region].space
        rows = space.compute_descriptors(survey.images, self.corners(survey, region), self.n_jobs)
        return rows.reshape(len(survey), -1, space.n_features)

    def set_fitted_state(
        self,
        preparation: Preparation,
        image_size: ImageSize,
        seeds: Sequence[int],
        codebooks: Sequence[Codebook],
    ) -> Self:
        """Set the fitted attributes from each region's sampling seed and codebook."""
        self.vocabularies_, stop = [], 0
        for region, seed, codebook in zip(get_regions(self.levels), seeds, codebooks, strict=True):
            start, stop = stop, stop + codebook.vector_length
            sampler = self.make_sampler(region, image_size, seed)
            self.vocabularies_.append(
                Vocabulary(codebook.space, codebook.gmm, region, sampler, slice(start, stop))
            )
        self.preparation_, self.image_size_, self.n_features_out_ = preparation, image_size, stop
        self.cutoff_, self._fitted_survey_parameters = float(self.cutoff), self._survey_parameters
        return self

    @property
    def window(self) -> Window:
        """The geometry and the contrast normalisation of a patch."""
        contrast = _PATCH_VARIANCE_EPSILON if self.standardize == "patch" else 0.0
        return Window(int(self.patch_size), 1, contrast)

    def make_sampler(self, region: Region, image_size: ImageSize, seed: int) -> Sampler:
        """Return the sampler of `region` in images of `image_size`."""
        (height, width), side = image_size, self.patch_size
        top, bottom, left, right = region.compute_bounds(height, width)
        rows, columns = range(top, bottom - side + 1), range(left, right - side + 1)
        if not (rows and columns):
            raise ValueError(
                f"the {region.name} of a {height} x {width} image cannot hold a patch of "
                f"{side} x {side}; lower levels or patch_size, or use larger images"
            )
        n_patches = self.n_patches or compute_patch_count(region.level, len(rows) * len(columns))
        if self.membership == "centre":
            rows = range(max(top - side // 2, 0), min(bottom - side // 2, height - side + 1))
            columns = range(max(left - side // 2, 0), min(right - side // 2, width - side + 1))
        if self.sampling == "dense":
            rows, columns = rows[:: self.step[1]], columns[:: self.step[0]]
            n_patches = len(rows) * len(columns)
        quantile = self.saliency_quantile if self.sampling == "saliency" else 0
        return Sampler(rows, columns, n_patches, quantile, seed)

    def count_training_patches(self, sampler: Sampler, n_images: int) -> int:
        """Return how many patches per image train the codebook of the region of `sampler`."""
        minimum = math.ceil(_MIN_PATCHES_PER_GAUSSIAN * self.n_components / n_images)
        return min(sampler.n_patches, max(self.vocabulary_patches, minimum))

    def check_parameters(self) -> None:
        """Raise a ValueError that names the first invalid parameter."""
        check_integer("levels", self.levels, 0, 3)
        for name in ("n_components", "patch_size", "vocabulary_patches", "max_iter"):
            check_integer(name, getattr(self, name), 1)
        if self.n_patches is not None:
            check_integer("n_patches", self.n_patches, 1)
        if np.shape(self.step) != (2,):
            raise ValueError(f"step must be a pair (horizontal, vertical), not {self.step!r}")
        for step in self.step:
            check_integer("step", step, 1)
        check_choice("sampling", self.sampling, STRATEGIES)
        if not callable(self.saliency):
            check_choice("saliency", self.saliency, METHODS)
        elif self.sampling != "saliency":
            raise ValueError(
                f"saliency is a function, which sampling={self.sampling!r} does not use; "
                "set sampling='saliency', or remove the function"
            )
        check_choice("membership", self.membership, ("inside", "centre"))
        check_choice("standardize", self.standardize, ("dimension", "patch"))
        check_choice("zca", self.zca, (False, True))
        check_choice("normalize", self.normalize, (False, True))
        check_number("saliency_quantile", self.saliency_quantile, 0, 1, ends="[)")
        check_number("energy", self.energy, 0, 1, ends="(]")
        check_number("cutoff", self.cutoff, 1e-9, 0.01)

    @property
    def _survey_parameters(self) -> tuple[Saliency | None, int]:
        return self.saliency if self.sampling == "saliency" else None, self.patch_size

    def _compute_training_survey(self, X: Any) -> tuple[Preparation, Survey]:
        self.check_parameters()
        preparation, images = Preparation.learn(get_images(X), n_jobs=self.n_jobs)
        source = X if isinstance(X, Survey) else images
        return preparation, compute_survey(source, *self._survey_parameters, self.n_jobs)

    def _prepare_images(self, X: Any) -> ImageArray | Survey:
        check_is_fitted(self)
        source = X if isinstance(X, Survey) else self.preparation_.apply(X, self.n_jobs)
        if (size := get_images(source).shape[1:3]) != self.image_size_:
            raise ValueError(f"images are {size} pixels, but those fitted were {self.image_size_}")
        return source

    def _fit_survey(self, preparation: Preparation, survey: Survey) -> Self:
        image_size, regions = survey.images.shape[1:3], get_regions(self.levels)
        # Seeds are drawn for all twelve regions, so that `levels` does not change a region's.
        all_seeds = check_random_state(self.random_state).randint(2**31 - 1, size=len(REGIONS))
        seeds = all_seeds[: len(regions)].tolist()
        samplers = [
            self.make_sampler(region, image_size, seed)
            for region, seed in zip(regions, seeds, strict=True)
        ]
        self._warn_if_patches_capped(regions, samplers)
        codebooks = [self._learn_codebook(survey, sampler) for sampler in samplers]
        return self.set_fitted_state(preparation, image_size, seeds, codebooks)

    def _warn_if_patches_capped(
        self, regions: Sequence[Region], samplers: Sequence[Sampler]
    ) -> None:
        if self.n_patches is None or self.sampling == "dense":
            return
        capped = [
            f"{region.name} ({sampler.n_patches})"
            for region, sampler in zip(regions, samplers, strict=True)
            if sampler.n_patches < self.n_patches
        ]
        if capped:
            warnings.warn(
                f"n_patches={self.n_patches} exceeds the number of positions in these regions, "
                f"which use every position instead of sampling: {', '.join(capped)}",
                stacklevel=4,
            )

    def _learn_codebook(self, survey: Survey, sampler: Sampler) -> Codebook:
        """Run steps 1 to 3 of Figure 3 on one region of the training images."""
        corners = sampler(survey, self.count_training_patches(sampler, len(survey)))
        if corners[..., 0].size < self.n_components:
            raise ValueError(
                f"a region has only {corners[..., 0].size} training patches for "
                f"{self.n_components} Gaussians; lower n_components, or use more or larger images"
            )
        space = fit_projector(
            survey.images,
            corners,
            self.window,
            n_components=float(self.energy),
            standardize=self.standardize == "dimension",
            zca=self.zca,
            normalize=bool(self.normalize),
            n_jobs=self.n_jobs,
        )
        gmm = DiagonalGMM(
            self.n_components,
            max_iter=self.max_iter,
            warn_unconverged=False,
            variance_floor=self.variance_floor,
            n_jobs=self.n_jobs,
            random_state=sampler.seed,
        )
        descriptors = space.compute_descriptors(survey.images, corners, self.n_jobs)
        return Codebook(space, gmm.fit(descriptors))
