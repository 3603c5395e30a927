"""Train a classifier on a user's images, and estimate its accuracy on new objects."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from sklearn.base import clone

from fvrepro._typing import ImageSize
from fvrepro.datasets.loading import LabeledImages, load_images, make_unreadable_error
from fvrepro.datasets.table import ImageTable, read_table
from fvrepro.pipeline.classifier import ImageClassifier
from fvrepro.pipeline.recipes import find_recipe_name, make_classifier
from fvrepro.pipeline.resolution import is_invariant
from fvrepro.runtime.checks import check_integer
from fvrepro.training.progress import Progress
from fvrepro.training.result import TrainingResult
from fvrepro.training.samples import assign_samples, sort_samples
from fvrepro.training.trainer import Trainer
from fvrepro.training.validation import run_validation
from fvrepro.training.verdict import format_count

_MAX_LISTED_CLASSES = 30


def _describe_table(table: ImageTable) -> str:
    """List the classes with their counts, and the groups that the user declared."""
    rows = table.rows
    counts = pd.crosstab(rows["label"], rows["split"]).reindex(
        columns=["train", "test"], fill_value=0
    )
    has_test_split = bool(counts["test"].any())
    lines = [f"{format_count(len(rows), 'image')} in {format_count(len(counts), 'class')}:"]
    for label, n_train, n_test in counts.head(_MAX_LISTED_CLASSES).itertuples():
        lines.append(f"  {label}: {n_train:,}" + f" to train, {n_test:,} to test" * has_test_split)
    if len(counts) > _MAX_LISTED_CLASSES:
        lines.append(f"  ... and {len(counts) - _MAX_LISTED_CLASSES:,} more")
    n_groups = rows["group"][rows["group"] != ""].nunique()
    declared = f"Declared groups: {n_groups:,}." if n_groups else "No groups are declared."
    return "\n".join(
        [*lines, *table.notes, f"{declared} Images that look related are grouped too."]
    )


def _load_candidates(
    model: ImageClassifier, table: ImageTable, n_jobs: int | None, progress: Progress
) -> list[tuple[ImageClassifier, LabeledImages]]:
    """Return each of `model`'s candidates, with the same readable files at its own size."""
    read = partial(load_images, n_jobs=n_jobs, progress=progress.enabled)
    # An invariant encoder's size follows from the files' sizes, which the first pass finds.
    size = None if is_invariant(model.encoders[0]) else model.make_candidates([])[0].input_size
    first, pairs = read(table, image_size=model.image_size or size), []
    table = replace(table, rows=first.rows, may_contain_masks=False)
    for candidate in model.make_candidates(
        first.rows.query("split == 'train'")[["height", "width"]]
    ):
        loaded = first
        if candidate.input_size not in (None, first.preparation.size):
            loaded = read(table, image_size=candidate.input_size)
            if loaded.unreadable:
                raise make_unreadable_error(loaded.unreadable)
        name = find_recipe_name(candidate.encoder) if len(model.encoders) > 1 else None
        progress.print_line(f"For {name}: {loaded.resize_note}" if name else loaded.resize_note)
        pairs.append((candidate, replace(loaded, unreadable=first.unreadable)))
    for note in first.notes:
        progress.print_line(note)
    return pairs


def train_classifier(
    data: str | os.PathLike[str],
    recipe: str | ImageClassifier = "auto",
    *,
    pattern: str | None = None,
    include: str | Sequence[str] | None = None,
    image_size: int | ImageSize | None = None,
    random_state: int = 0,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> TrainingResult:
    """Fit a classifier to labelled image files, and score it, as ``fvrepro train`` does.

    A test split is scored if `data` has one. Otherwise the images are cross-validated, with
    related images in one fold. Unreadable files are left out, and reported.

    Parameters
    ----------
    data : str or path
        A directory or a CSV file, as for :func:`load_dataset`.
    recipe : str or ImageClassifier
        A name for :func:`make_classifier`, or a classifier, which is cloned.
    pattern, include
        As for :func:`load_dataset`.
    image_size : int, (height, width) or None
        The size at which images are read and encoded.
    random_state : int
        Seeds the folds, and a recipe that is given by name.
    n_jobs : int or None
        Threads; -1 uses every core. A classifier keeps its own setting.
    verbose : bool
        Print the classes, the groups, the resize and the progress to standard error.

    Returns
    -------
    TrainingResult

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from PIL import Image
    >>> import fvrepro
    >>> demo, photos = fvrepro.load_dataset("demo"), pathlib.Path(tempfile.mkdtemp())
    >>> for index in range(24):
    ...     directory = photos / demo.class_names[index % 3].split()[1]
    ...     directory.mkdir(exist_ok=True)
    ...     Image.fromarray(demo.train_images[index]).save(directory / f"{index}.png")
    >>> result = fvrepro.train_classifier(photos)
    >>> result.summary["classes"]
    {'bands': 8, 'spots': 8, 'stripes': 8}
    """
    check_integer("random_state", random_state, 0, 2**32 - 1)
    is_estimator = isinstance(recipe, ImageClassifier)
    model: Any = (
        clone(recipe) if is_estimator else make_classifier(str(recipe), random_state, n_jobs=n_jobs)
    )
    if image_size is not None:
        model.set_params(image_size=image_size)
    model.check_parameters()
    progress = Progress(verbose)
    with progress.show_stage("Listing images"):
        table = read_table(data, pattern=pattern, include=include)
    progress.print_line(_describe_table(table))
    candidates = _load_candidates(model, table, n_jobs, progress)
    with progress.show_stage("Encoding images"):
        samples, trainers = sort_samples(candidates[0][1]), list[Trainer]()
        for candidate, loaded in candidates:
            images = loaded.images[samples.rows["position"]] if trainers else samples.images
            n_training = len(samples.training_images)
            trainers.append(Trainer(candidate, loaded.preparation, images, n_training))
    with progress.show_stage("Finding related images"):
        samples, targets = assign_samples(samples, trainers[0], random_state, n_jobs)
    n_groups = samples.rows["related"].nunique()
    progress.print_line(f"The {len(samples.rows):,} images form {format_count(n_groups, 'group')}.")
    folds = samples.rows["fold"].to_numpy()
    validation = run_validation(trainers, targets, samples.labels, folds, random_state, progress)
    model.copy_fitted_state(validation.model)
    loaded = next(each for _, each in candidates if each.preparation == model.preparation_)
    return TrainingResult(model, table, loaded, samples.rows, validation)
