"""A data set as a table of path, label, group and split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fvrepro.datasets.csv_discovery import TABLE_SUFFIXES, read_discovered_rows
from fvrepro.datasets.csv_table import CsvTable
from fvrepro.datasets.directory_tree import read_tree_rows
from fvrepro.datasets.layout_checks import ARCHIVE_SUFFIXES, MIN_GROUP_COUNT
from fvrepro.datasets.names import is_generic_name
from fvrepro.datasets.path_pattern import read_pattern_rows
from fvrepro.datasets.scanner import Row, Scanner
from fvrepro.images.errors import DataError


@dataclass(frozen=True, repr=False, eq=False)
class ImageTable:
    """The files of a data set, before any is decoded.

    Attributes
    ----------
    rows : DataFrame
        `path` (Path), `label` (str), `group` (str; "" for none; shared across labels) and
        `split` ("train" or "test").
    root : Path
        The directory that was read, or that holds the CSV file.
    notes : list of str
        Sentences on how the table was made.
    may_contain_masks : bool
        False if the user listed or confirmed every file, so that masks are not looked for.
    """

    rows: pd.DataFrame
    root: Path
    notes: list[str]
    may_contain_masks: bool


def _read_rows(scanner: Scanner, source: Path, pattern: str | None) -> tuple[list[Row], bool]:
    """Return the rows from the reader that suits `source`, and whether a CSV file listed them."""
    if source.is_dir():
        if pattern:
            return read_pattern_rows(scanner, pattern), False
        if (rows := read_discovered_rows(scanner)) is not None:
            return rows, True
        unused_table_notes = list(scanner.notes)
        try:
            return read_tree_rows(scanner), False
        except DataError as error:
            raise DataError("\n".join([str(error), *unused_table_notes])) from error
    if pattern:
        raise DataError(f"pattern applies to a directory, but {source} is a file.")
    if source.name.lower().endswith(ARCHIVE_SUFFIXES):
        raise DataError(f"{source} is an archive. Extract it, and pass the directory.")
    if source.suffix.lower() not in (*TABLE_SUFFIXES, ".txt", ".tab"):
        raise DataError(f'{source} is not a CSV file. Save a spreadsheet as "CSV UTF-8".')
    return CsvTable(source, scanner).read_rows(), True


def _find_directory_groups(scanner: Scanner, rows: pd.DataFrame) -> list[str]:
    """Return each row's directory at the first level below the classes where one has several.

    All are "" unless a class has at least MIN_GROUP_COUNT there. Names are global, so a patient
    with a directory in two classes is one group: if they are two patients with the same number,
    merging them only widens the interval, while separating one patient would leak.
    """
    levels = []
    for path, label in zip(rows["path"], rows["label"], strict=True):
        names = scanner.format_path(path).split("/")[:-1]
        levels.append(
            [
                name
                for name in (names[names.index(label) :] if label in names else [])
                if name != label and (re.search(r"\d", name) or not is_generic_name(name))
            ]
        )
    for depth in range(max(map(len, levels))):
        groups = [names[depth] if depth < len(names) else "" for names in levels]
        pairs = {pair for pair in zip(rows["label"], groups, strict=True) if pair[1]}
        largest_count = max(Counter(label for label, _ in pairs).values())
        if largest_count >= MIN_GROUP_COUNT:
            is_shared = len({group for _, group in pairs}) < len(pairs)
            scanner.notes.append(
                f"The groups are the subdirectories of the classes, such as {min(pairs)[1]}."
                + (" A name that recurs in several classes is one group." if is_shared else "")
            )
            return groups
        if largest_count > 1:
            reason = f"since no class has {MIN_GROUP_COUNT} of them"
            scanner.notes.append(f"The subdirectories of the classes are not groups, {reason}.")
            break
    return [""] * len(rows)


def _check_rows(rows: pd.DataFrame, source: Path) -> None:
    """Require two classes in the training split, and no class only in the test split."""
    train_labels = set(rows["label"][rows["split"] == "train"])
    if not train_labels:
        raise DataError(f"{source} has no labelled training images.")
    if unseen_labels := sorted(set(rows["label"]) - train_labels):
        raise DataError(
            f'The class "{unseen_labels[0]}" is in the test split of {source}, but not in the '
            "training split."
        )
    if len(train_labels) < 2:
        raise DataError(
            f'{source} has only the class "{train_labels.pop()}"; at least two are needed.'
        )
    if (repeated_paths := rows["path"][rows["path"].duplicated()]).size:
        raise DataError(f"{repeated_paths.iloc[0]} is listed in more than one table of {source}.")


def read_table(
    source: str | os.PathLike[str],
    *,
    pattern: str | None = None,
    include: str | Sequence[str] | None = None,
) -> ImageTable:
    """List the images of `source`, a directory or a CSV file, without decoding them.

    A directory is read by `pattern` if there is one, else from a table in it that lists its
    images, else by its subdirectories. `include` holds globs that select files; one that starts
    with "!" excludes files.
    """
    source = Path(source).expanduser()
    if not source.exists():
        raise DataError(f"{source} does not exist.")
    globs = [include] if isinstance(include, str) else list(include or ())
    scanner = Scanner(source if source.is_dir() else source.parent, globs)
    if globs and source.is_dir() and not any(scanner.iter_images(source)):
        raise DataError(f"No image under {source} matches {', '.join(globs)}.")
    records, is_listed = _read_rows(scanner, source, pattern)
    rows = pd.DataFrame(records, columns=Row._fields)
    is_validation = rows["split"] == "validation"
    if is_validation.any() and (rows["split"] == "test").any():
        scanner.notes.append(f"Validation images, which are not used: {is_validation.sum():,}.")
        rows = rows[~is_validation].reset_index(drop=True)
    elif is_validation.any():
        scanner.notes.append("The validation images are the test split.")
        rows.loc[is_validation, "split"] = "test"
    _check_rows(rows, source)
    if (rows["group"] == "").all():
        rows["group"] = _find_directory_groups(scanner, rows)
    return ImageTable(rows, scanner.root, scanner.notes, scanner.checks_enabled and not is_listed)
