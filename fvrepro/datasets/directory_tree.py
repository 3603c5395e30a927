"""Read labels and the split from a directory tree with one subdirectory per class."""

import re
from collections.abc import Collection
from pathlib import Path

from fvrepro.datasets import layout_checks
from fvrepro.datasets.names import is_generic_name, parse_split
from fvrepro.datasets.scanner import Row, Scanner, list_entries
from fvrepro.datasets.walking import is_output_directory
from fvrepro.images.errors import DataError, normalize_filename


def _skip_wrappers(scanner: Scanner, directory: Path, class_names: Collection[str] = ()) -> Path:
    """Descend while a directory has only one subdirectory, which itself has subdirectories."""
    while (
        len(children := scanner.list_image_directories(directory)) == 1
        and normalize_filename(children[0].name) not in class_names
        and scanner.list_image_directories(children[0])
    ):
        directory = children[0]
    return directory


def _select_split_directories(directories: list[Path], split: str) -> list[Path]:
    """Return the directories named for `split`; "train" takes priority over "train_masks"."""
    named = [path for path in directories if parse_split(path.name) == split]
    return [path for path in named if parse_split(path.name, exact=True)] or named


def _find_splits(scanner: Scanner, top: Path) -> dict[str, Path]:
    """Return the parent of the class directories for "train" and, if it has labels, for "test"."""
    directories = scanner.list_image_directories(top)
    train_candidates = _select_split_directories(directories, "train")
    train_candidates = list(filter(scanner.list_image_directories, train_candidates))
    test_candidates = [
        *_select_split_directories(directories, "test"),
        *_select_split_directories(directories, "validation"),
    ]
    if len(train_candidates) != 1 or not test_candidates:
        is_named_train = train_candidates and parse_split(train_candidates[0].name, exact=True)
        if is_named_train and scanner.checks_enabled:
            raise DataError(
                f"{train_candidates[0]} looks like a training split, but there is no test "
                'directory beside it. Name the held-out directory "test", or pass the training '
                "directory itself."
            )
        return {"train": top}
    train = _skip_wrappers(scanner, train_candidates[0])
    class_names = [normalize_filename(path.name) for path in scanner.list_image_directories(train)]
    for candidate in test_candidates:
        test = _skip_wrappers(scanner, candidate, class_names)
        names = [normalize_filename(path.name) for path in scanner.list_image_directories(test)]
        if any(name in class_names or not is_generic_name(name) for name in names):
            scanner.notes.append(f"{scanner.format_path(test)} is held out.")
            return {"train": train, "test": test}
        scanner.notes.append(f"{scanner.format_path(test)} has no labels, so it is not used.")
    return {"train": train}


def _build_pattern_prefix(scanner: Scanner, top: Path, parents: dict[str, Path]) -> str:
    """Return a regular expression for the path from the root to the class directories."""
    levels = ["[^/]+"] * len(parents["train"].relative_to(scanner.root).parts)
    if parents["train"] != top:
        names = "|".join(re.escape(path.relative_to(top).parts[0]) for path in parents.values())
        levels[len(top.relative_to(scanner.root).parts)] = f"(?P<split>{names})"
    return "^" + "".join(f"{level}/" for level in levels)


def _read_class_rows(scanner: Scanner, parent: Path, split: str) -> list[Row]:
    """Return a row for each image of each class directory in `parent`."""
    rows = []
    directories = scanner.list_subdirectories(parent)
    for directory in directories:
        if paths := list(scanner.iter_images(directory, directories)):
            label = normalize_filename(directory.name)
            rows += [Row(path, label, "", split) for path in paths]
        elif not is_output_directory(directory):
            if not list_entries(directory):
                raise DataError(f"The class {directory} holds no images. Add some, or remove it.")
            name = scanner.format_path(directory)
            scanner.notes.append(f"{name} has no images to use, so it is not a class.")
    return rows


def read_tree_rows(scanner: Scanner) -> list[Row]:
    """Return a row for each image in a class directory under the root."""
    top = _skip_wrappers(scanner, scanner.root)
    parents = _find_splits(scanner, top)
    train, prefix = parents["train"], _build_pattern_prefix(scanner, top, parents)
    if scanner.checks_enabled:
        for parent in parents.values():
            layout_checks.check_archives(scanner, parent)
        layout_checks.check_class_directories(scanner, train, prefix)
    has_classes = len(scanner.list_image_directories(train)) > 1
    if not has_classes and (advice := layout_checks.suggest_pattern(scanner, train, prefix)):
        raise DataError(f"{train} has no subdirectory for each class. {advice}")
    rows = [row for split in parents for row in _read_class_rows(scanner, parents[split], split)]
    unused_count = scanner.count_images(scanner.root) - len(rows)
    if not rows:
        raise DataError(
            f"{top} has no class subdirectories. Put each class's images in a subdirectory, "
            + (
                f"pass {layout_checks.LABEL_SOURCES} a --pattern."
                if unused_count
                else f'or download STL-10 with: fvrepro fetch --data "{top}"'
            )
        )
    if top != scanner.root and train == top:
        scanner.notes.append(f"The classes are the subdirectories of {scanner.format_path(top)}.")
    if unused_count > 0:
        scanner.notes.append(f"{unused_count:,} images outside the classes are not used.")
    return rows
