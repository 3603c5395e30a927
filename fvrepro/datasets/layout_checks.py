"""Reject a directory tree whose subdirectories are not its classes, and say what to pass."""

import re
import shlex
import zipfile
from collections import Counter
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from fvrepro.datasets.names import is_generic_name, parse_split
from fvrepro.datasets.scanner import Scanner
from fvrepro.images.decoding import get_image_suffixes
from fvrepro.images.errors import DataError, normalize_filename

MIN_GROUP_COUNT = 4  # one group for each cross-validation fold
ARCHIVE_SUFFIXES = ".zip", ".7z", ".rar", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"
# `fvrepro reproduce` prints these messages too, and has no --pattern.
LABEL_SOURCES = "a CSV file with the columns path and label, or give `fvrepro train`"
_CLASS_WORD = re.compile(r"(class|label|category|type|grade|stage|level|[a-z])?")
_CAMERA_PREFIX = re.compile(r"dsc[a-z]?|pxl|photo|pic|screenshot|[a-z]")
_FILE_NAME_PATTERNS = (
    r"(?P<label>[^/\d]+?)[ _.(-]*\d[^/]*$",  # heron_12.jpg
    r"\d[^/]*?[ _.-](?P<label>[^/\d]+)\.\w+$",  # 12_heron.jpg
)


def _is_numbered_series(names: Collection[str]) -> bool:
    """Return whether `names` are dates, or differ only by a counter, as day1 and day2 do.

    Class indices, such as 0 and 1 or class0 and class1, are not a series.
    """
    if all(re.fullmatch(r"\d[\d_.-]{3,}", name) for name in names):
        return True
    stems = {re.sub(r"[ _-]*\d+|[ _-][a-z]$", "", name.lower()) for name in names}
    return len(names) > 1 and len(stems) == 1 and not _CLASS_WORD.fullmatch(stems.pop())


def _format_names(names: Collection[str]) -> str:
    return ", ".join(map(normalize_filename, sorted(names)[:5])) + ", ..." * (len(names) > 5)


def _format_pattern_advice(cause: str, labels: Collection[str], pattern: str) -> str:
    return (
        f"The {cause} look like the classes ({_format_names(labels)}). Pass {LABEL_SOURCES} "
        f"this option: --pattern {shlex.quote(pattern)}"
    )


def suggest_pattern(scanner: Scanner, directory: Path, prefix: str) -> str | None:
    """Return advice with a pattern that reads labels from the file names, if they have any.

    `prefix` is a regular expression for the path from the root to `directory`.
    """
    paths = [scanner.format_path(path) for path in scanner.iter_images(directory)]
    names = [path.name for path in scanner.list_image_directories(directory)]
    splits = set(map(parse_split, names))
    if "(?P<split>" not in prefix and "train" in splits and None not in splits:
        prefix += "(?P<split>[^/]+)/"
    for name_pattern in _FILE_NAME_PATTERNS:
        pattern = f"{prefix}(?:.*/)?{name_pattern}"
        counts = Counter(match["label"] for path in paths if (match := re.search(pattern, path)))
        is_plausible = 2 <= len(counts) <= counts.total() / 2 and counts.total() > len(paths) / 3
        if is_plausible and not any(
            is_generic_name(label) or _CAMERA_PREFIX.fullmatch(label.lower()) for label in counts
        ):
            return _format_pattern_advice("file names", counts, pattern)
    return None


def _find_nested_data_set(scanner: Scanner, children: dict[Path, set[str]]) -> Path | None:
    """Return the directory that looks like a whole data set, given each one's subdirectories."""
    nested = [path for path, names in children.items() if len(names) > 1]
    if not nested:
        return None
    counts = {path: scanner.count_images(path) for path in children}
    largest = max(nested, key=lambda path: (is_generic_name(path.name), counts[path]))
    others = [path for path in children if path != largest]
    has_generic_name = is_generic_name(largest.name) or all(
        is_generic_name(path.name) for path in others
    )
    repeats_siblings = len(children[largest] & {path.name for path in others}) > 1
    has_own_split = any(parse_split(name, exact=True) == "train" for name in children[largest])
    dominates = 5 * sum(counts[path] for path in others) < counts[largest]
    holds_groups = _is_numbered_series(children[largest])
    is_alone = len(nested) == 1 and (has_own_split or dominates)
    is_data_set = (has_generic_name or repeats_siblings or is_alone) and not holds_groups
    return largest if is_data_set else None


def check_class_directories(scanner: Scanner, parent: Path, prefix: str) -> None:
    """Raise DataError if the subdirectories of `parent` are evidently not classes.

    `prefix` is a regular expression for the path from the root to `parent`.
    """
    directories = scanner.list_image_directories(parent)
    if len(directories) < 2:
        return
    children = {
        directory: {path.name for path in scanner.list_image_directories(directory)}
        for directory in directories
    }
    occurrences = Counter(name for names in children.values() for name in names)
    recurring = [
        name for name, count in occurrences.items() if count > 1 and not is_generic_name(name)
    ]
    names = [directory.name for directory in directories]
    are_generic, are_series = all(map(is_generic_name, names)), _is_numbered_series(names)
    are_splits = all(map(parse_split, names)) and len(names) <= 3

    advice = None
    if are_series and len(recurring) > 1 and not _is_numbered_series(recurring):
        level = "(?P<group>[^/]+)" if len(directories) >= MIN_GROUP_COUNT else "[^/]+"
        pattern = f"{prefix}{level}/(?P<label>[^/]+)/"
        advice = _format_pattern_advice("directories inside them", occurrences, pattern)
    elif nested := _find_nested_data_set(scanner, children):
        advice = f"Those inside {nested.name} do. Pass this directory instead: {nested}"
    elif are_generic or are_splits:
        advice = suggest_pattern(scanner, parent, prefix) or (
            f"Give each class a subdirectory, pass {LABEL_SOURCES} a --pattern."
        )
    elif are_series and all(suggest_pattern(scanner, directory, "^") for directory in directories):
        advice = suggest_pattern(scanner, parent, prefix)
    if advice:
        description = "look like splits, not" if are_splits else "do not look like"
        raise DataError(
            f"The subdirectories of {parent} ({_format_names(names)}) {description} classes. "
            f"{advice}\nIf the subdirectories are the classes, confirm it with --include '*'."
        )


def _may_contain_unread_class(archive: Path, known_names: set[str]) -> bool:
    """Return whether `archive` may hold images of a directory that is not in `known_names`."""
    if re.sub(r"(\.tar)?\.\w+$", "", normalize_filename(archive.name)) in known_names:
        return False
    try:
        with zipfile.ZipFile(archive) as zip_file:
            members = [PurePosixPath(name) for name in zip_file.namelist()]
    except (OSError, zipfile.BadZipFile, ValueError, NotImplementedError):
        return True  # other formats cannot be listed without decompressing them
    return any(
        member.suffix.lower() in get_image_suffixes() and known_names.isdisjoint(member.parts)
        for member in members
    )


def check_archives(scanner: Scanner, parent: Path) -> None:
    """Raise DataError for an archive of unread images in `parent` or in an imageless child."""
    class_directories = scanner.list_image_directories(parent)
    known_names = {normalize_filename(path.name) for path in class_directories}
    others = [path for path in scanner.list_subdirectories(parent) if path not in class_directories]
    for directory in parent, *others:
        for archive in scanner.list_files(directory, ARCHIVE_SUFFIXES):
            if _may_contain_unread_class(archive, known_names):
                raise DataError(
                    f"{archive} is an archive, so any class in it would be missed. Extract it, "
                    f"or ignore it with --include '!{archive.name}'."
                )
