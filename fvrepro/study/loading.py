"""Load STL-10, the demo set or a user's images as a `Dataset`, with a test split and folds."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fvrepro._typing import BoolArray, ImageSize, IndexArray
from fvrepro.datasets.dataset import Dataset
from fvrepro.datasets.demo import make_demo_dataset
from fvrepro.datasets.folds import add_missing_classes, assign_folds, list_group_members
from fvrepro.datasets.loading import LabeledImages, load_images, make_unreadable_error
from fvrepro.datasets.stl10 import find_stl10_directory, read_stl10
from fvrepro.datasets.table import ImageTable, read_table
from fvrepro.images.errors import DataError, format_relative_path
from fvrepro.pipeline.grouping import find_groups, select_scored_rows
from fvrepro.runtime.checks import check_image_size, check_integer

_TEST_FOLD_COUNT = 4  # one of them is the test split
_TRAIN_FOLD_COUNT, _REPEAT_COUNT = 5, 2  # ten folds, each of which omits a fifth


def _select_test_rows(labels: IndexArray, groups: IndexArray, seed: int) -> BoolArray:
    """Hold out a quarter of the groups, with every class on both sides where that is possible."""
    folds = assign_folds(labels, groups, _TEST_FOLD_COUNT, seed)
    is_test = add_missing_classes(folds == 0, labels, groups, folds)
    return ~add_missing_classes(~is_test, labels, groups, folds)


def _make_folds(
    labels: IndexArray, groups: IndexArray, is_pinned: BoolArray, seed: int
) -> list[IndexArray]:
    """Return ten folds of 80% of the groups. Each has every class, and the `is_pinned` rows."""
    training_folds = []
    for repeat_seed in np.random.SeedSequence(seed).generate_state(_REPEAT_COUNT):
        folds = assign_folds(labels, groups, _TRAIN_FOLD_COUNT, int(repeat_seed))
        for omitted_fold in np.arange(_TRAIN_FOLD_COUNT) % (folds.max() + 1):  # if groups are few
            is_used = (folds != omitted_fold) | is_pinned
            training_folds.append(
                np.flatnonzero(add_missing_classes(is_used, labels, groups, folds))
            )
    return training_folds


def _list_findings(
    loaded: LabeledImages, root: Path, duplicates: IndexArray, is_test: BoolArray
) -> list[str]:
    """Return a line for each leaked test image, each set of conflicting labels and each blank."""
    names = [format_relative_path(path, root) for path in loaded.rows["path"]]
    labels = loaded.rows["label"].to_numpy()
    leaks, conflicts = [], []
    for rows in list_group_members(duplicates):
        if (train_rows := rows[~is_test[rows]]).size:
            original = names[train_rows[0]]
            leaks += [
                f"Left out: {names[row]}, a copy of {original}" for row in rows[is_test[rows]]
            ]
        if len(set(labels[rows])) > 1:
            conflicts.append(f"Conflicting labels: {', '.join(names[row] for row in rows)}")
    blanks = [f"Blank: {format_relative_path(path, root)}" for path in loaded.blank]
    return [*sorted(leaks), *sorted(conflicts), *blanks]


def _split_images(
    table: ImageTable, loaded: LabeledImages, seed: int, n_jobs: int | None
) -> Dataset:
    """Group the images, keep or draw the test split, and draw the folds."""
    rows, notes = loaded.rows, list(table.notes)
    class_names, labels = np.unique(rows["label"].to_numpy(), return_inverse=True)
    grouping = find_groups(loaded.images, labels, rows["group"], n_jobs=n_jobs)
    duplicates, groups, related = grouping.duplicates, grouping.groups, grouping.related
    is_test = (rows["split"] == "test").to_numpy()
    is_train = ~is_test
    findings = _list_findings(loaded, table.root, duplicates, is_test)
    is_scored = select_scored_rows(labels, duplicates, is_test)
    # Duplicates with conflicting labels are in every fold, so that no validation scores them.
    is_pinned = np.isin(groups, groups[is_train & ~is_scored])
    if is_test.any() and not (is_test & is_scored).any():
        notes.append("No test image can be scored, so the training images are split instead.")
    is_test = is_test & is_scored
    if not is_test.any():
        is_free = is_train & ~is_pinned
        if is_free.any():
            is_test[is_free] = _select_test_rows(labels[is_free], groups[is_free], seed)
        if (untested_labels := np.setdiff1d(labels, labels[is_test])).size:
            raise DataError(
                f'The class "{class_names[untested_labels[0]]}" in {table.root} needs two '
                "unrelated images, to train and to test. Its images are all in one group, or "
                "are related to duplicates with conflicting labels."
            )
        is_train &= ~is_test
        loaded = loaded.relearn_scale(is_train)
        notes.append("A seeded quarter of each class's groups is held out for testing.")
    if related_count := np.isin(related[is_test], related[is_train]).sum():
        notes.append(
            f"Test images that share a group with a training image: {related_count:,}. Their "
            "score does not measure the accuracy on new objects."
        )
    notes.append(
        f"The {len(labels):,} images form {len(set(related)):,} groups. Each fold is a seeded 80% "
        "of each class's training groups."
    )
    return Dataset(
        train_images=loaded.images[is_train],
        train_labels=labels[is_train],
        test_images=loaded.images[is_test],
        test_labels=labels[is_test],
        folds=_make_folds(labels[is_train], groups[is_train], is_pinned[is_train], seed),
        class_names=class_names.tolist(),
        kind="folder",
        preparation="\n".join([" ".join([loaded.resize_note, *loaded.notes, *notes]), *findings]),
        train_paths=rows["path"][is_train].tolist(),
        test_paths=rows["path"][is_test].tolist(),
        train_groups=related[is_train],
        test_groups=related[is_test],
    )


def load_dataset(
    path: str | os.PathLike[str] = "demo",
    *,
    pattern: str | None = None,
    image_size: int | ImageSize | None = None,
    random_state: int = 0,
    include: str | Sequence[str] | None = None,
    n_jobs: int | None = -1,
) -> Dataset:
    r"""Read a data set. Nothing is downloaded.

    Parameters
    ----------
    path : str or path
        ``"demo"``; STL-10's ``stl10_binary`` directory or its parent; a directory with one
        subdirectory per class, directly or under ``train`` and ``test``; or a CSV file with the
        columns ``path`` and ``label``, and optionally ``group`` and ``split``. The other
        parameters apply to the last two.
    pattern : str or None
        A regular expression that is searched in each path relative to the directory, such as
        ``r"(?P<label>[a-z]+)_(?P<group>\d+)"``. Its named groups are ``label``, and optionally
        ``group`` and ``split``.
    image_size : int, (height, width) or None
        Resize every image to this. By default, images that all have one size, from 32 to 128
        pixels a side, keep it; others become 96 x 96.
    random_state : int
        Seeds the test split and the folds. A group of related images stays on one side of each.
    include : str, list of str, or None
        Globs such as ``"*.jpg"`` or ``"images/*"`` that select the files. One that starts with
        ``!`` excludes files.
    n_jobs : int or None
        The number of threads. -1 is one per core.

    Raises
    ------
    DataError
        Names each file, directory or row at fault, and the remedy.

    Examples
    --------
    >>> import fvrepro
    >>> fvrepro.load_dataset("demo")
    <demo data set: 9 classes, 288 training and 405 test images of 96 x 96, 3 folds>
    """
    source = Path(path).expanduser()
    stl10_directory = None if path == "demo" else find_stl10_directory(source)
    if path == "demo" or stl10_directory:
        if image_size is not None and check_image_size(image_size) != (96, 96):
            raise DataError(f"image_size={image_size!r} applies to image files; {path} is 96 x 96.")
        if include or pattern:
            raise DataError(f"include and pattern apply to image files; {path} has none.")
        return read_stl10(stl10_directory) if stl10_directory else make_demo_dataset()
    if not source.exists() and not source.suffix:
        raise DataError(
            f'{source} does not exist. To download STL-10 there: fvrepro fetch --data "{source}"'
        )
    check_integer("random_state", random_state, 0)
    table = read_table(source, pattern=pattern, include=include)
    loaded = load_images(table, image_size=image_size, n_jobs=n_jobs)
    if loaded.unreadable:
        raise make_unreadable_error(loaded.unreadable)
    return _split_images(table, loaded, random_state, n_jobs)
