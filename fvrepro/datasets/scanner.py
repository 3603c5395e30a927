"""The files and directories of one data set, filtered by the user's `include` globs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from fvrepro.datasets import walking
from fvrepro.images.errors import DataError, format_relative_path, normalize_filename


class Row(NamedTuple):
    path: Path
    label: str
    group: str  # "" for none
    split: str  # "train", "test" or "validation"


def list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden and system entries."""
    try:
        return [directory / name for name in walking.list_visible_names(directory)]
    except OSError as error:
        raise DataError(f"{directory} cannot be listed: {error.strerror}.") from error


class Scanner:
    """Lists the files under `root` for a table reader, and collects the reader's `notes`.

    `checks_enabled` is false if `include` contains "*", by which the user confirms the layout.
    """

    def __init__(self, root: Path, include: Sequence[str]) -> None:
        self.root = root
        self.notes: list[str] = []
        self.checks_enabled = "*" not in include
        globs = [normalize_filename(glob).lower() for glob in include]
        self._positive_globs = [glob for glob in globs if not glob.startswith("!")]
        self._negative_globs = [glob[1:] for glob in globs if glob.startswith("!")]

    def format_path(self, path: Path) -> str:
        return format_relative_path(path, self.root)

    def _matches_any(self, path: Path, globs: list[str]) -> bool:
        """Match a glob with a slash against the end of the path, and any other against the name."""
        if not globs:
            return False
        relative_path = f"/{self.format_path(path).lower()}"
        name = relative_path[relative_path.rindex("/") :]
        return any(
            fnmatchcase(relative_path if "/" in glob else name, f"*/{glob}") for glob in globs
        )

    def is_included(self, path: Path) -> bool:
        is_selected = not self._positive_globs or self._matches_any(path, self._positive_globs)
        return is_selected and not self._matches_any(path, self._negative_globs)

    def iter_images(self, directory: Path, siblings: Iterable[Path] = ()) -> Iterator[Path]:
        return filter(self.is_included, walking.iter_image_files(directory, siblings))

    def count_images(self, directory: Path) -> int:
        return sum(1 for _ in self.iter_images(directory))

    def list_files(self, directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
        """Return the user's files directly in `directory` that no negative glob matches."""
        manifest = walking.read_output_manifest(directory, directory.parent)
        return [
            path
            for path in list_entries(directory)
            if path.name.lower().endswith(suffixes)
            and path.is_file()
            and not walking.is_output_file(directory, path.name, manifest)
            and not self._matches_any(path, self._negative_globs)
        ]

    def list_subdirectories(self, directory: Path) -> list[Path]:
        """Return the subdirectories, without symbolic links to an ancestor or to a sibling."""
        ancestors = [path.resolve() for path in (directory, *directory.parents)]
        subdirectories = filter(os.path.isdir, list_entries(directory))
        paths_by_target: dict[Path, Path] = {}
        for path in sorted(subdirectories, key=Path.is_symlink):
            target = path.resolve()
            if not any(ancestor.is_relative_to(target) for ancestor in ancestors):
                paths_by_target.setdefault(target, path)
        return sorted(paths_by_target.values(), key=normalize_filename)

    def list_image_directories(self, directory: Path) -> list[Path]:
        """Return the subdirectories that contain an included image, at any depth."""
        return [path for path in self.list_subdirectories(directory) if any(self.iter_images(path))]
