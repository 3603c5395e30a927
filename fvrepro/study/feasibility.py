"""Refuse, before any work, a run that would fail for lack of images, patches or memory."""

from fvrepro.method import pyramid
from fvrepro.pipeline.recipes import BEST_CHANNELS
from fvrepro.runtime.memory import require_memory
from fvrepro.runtime.threads import count_threads
from fvrepro.study.run import Run

_RECIPE_N_COMPONENTS = 256  # the recipes' largest vocabulary, which no parameter changes
_TYPICAL_PCA_DIMENSIONS = 60


def check_feasibility(run: Run) -> None:
    fold_sizes = [len(fold) for fold in run.data.folds[: run.n_folds]]
    if run.includes_extras and len(run.data.train_labels) - max(fold_sizes) < 2:
        raise ValueError("Too few images are left for validation; use --profile paper.")
    _check_patch_count(run, min(fold_sizes))
    if not run.settings.scheduler:  # the workers' memory is unknown
        _check_memory(run, max(fold_sizes))


def _count_min_patches(height: int, width: int) -> int:
    """Return the fewest 8 x 8 patches that any region or sampler takes from an image."""
    counts = [len(range(0, width - 7, 3)) * len(range(0, height - 7, 4))]  # the sparsest grid
    for region in pyramid.REGIONS:
        top, bottom, left, right = region.compute_bounds(height, width)
        n_positions = max(0, bottom - top - 7) * max(0, right - left - 7)
        counts.append(min(n_positions, pyramid.compute_patch_count(region.level, n_positions)))
    return min(counts)


def _check_patch_count(run: Run, n_images: int) -> None:
    """Require at least one patch per Gaussian of the largest vocabulary."""
    n_patches = n_images * _count_min_patches(*run.data.train_images.shape[1:3])
    # One ablation doubles the vocabulary.
    requirements = [(run.n_components * (2 if run.includes_extras else 1), "Lower n_components")]
    if run.settings.profile == "extended":
        requirements.insert(
            0, (_RECIPE_N_COMPONENTS, "Use --profile paper with a low n_components")
        )
    for n_components, advice in requirements:
        if n_patches < n_components:
            raise ValueError(
                f"A fold's {n_images} images have too few patches for {n_components} Gaussians. "
                f"{advice}, add images, or enlarge them with -p image_size 96."
            )


def _check_memory(run: Run, n_images: int) -> None:
    """Estimate the peak of the selection chapter, and of the `best` recipe if it runs."""
    image_bytes = run.data.train_images.nbytes + run.data.test_images.nbytes
    n_regions, n_models = (12, 25) if run.includes_extras else (9, 9)
    n_features = 2 * run.n_components * _TYPICAL_PCA_DIMENSIONS * n_regions
    # Rows of float32: the training vectors, the models' weights, and a batch per thread.
    n_weight_rows = 2 * n_models * len(run.data.class_names)
    n_rows = n_images + n_weight_rows + 64 * count_threads(run.settings.jobs)
    gram_bytes = 64 * n_images**2
    require_memory(
        4 * n_features * n_rows + gram_bytes + image_bytes,
        f"A fold of {n_images:,} images with {run.n_components} Gaussians per region",
        "Lower n_components (-p n_components 64), or use fewer training images.",
    )
    if run.includes_extras:  # one byte per value, for each image and its horizontal flip
        require_memory(
            2 * n_images * sum(channel.n_features for channel in BEST_CHANNELS) + image_bytes,
            f"The best recipe on a fold of {n_images:,} images",
            "Use --profile paper, or fewer training images.",
        )
