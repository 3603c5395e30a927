"""Find image files, skipping system files, symbolic link cycles and fvrepro's own output."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from fvrepro.images.decoding import REFUSED_SUFFIXES, get_image_suffixes
from fvrepro.images.errors import normalize_filename

EVIDENCE_SUFFIX = ".evidence.png"  # of the images that `predict --explain` writes
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_EDITED_COPY_INFIX = re.compile(r"\.edited-[0-9a-f]{8}")


def list_visible_names(directory: Path) -> list[str]:
    """Return the sorted entry names of `directory`, without hidden and system entries."""
    names = os.listdir(directory)  # noqa: PTH208 (a Path per entry takes too much memory)
    visible_names = (name for name in names if name[0] != "." and name.lower() not in _SYSTEM_NAMES)
    return sorted(visible_names, key=normalize_filename)


def read_output_manifest(*directories: Path) -> set[Path]:
    """Return the files that fvrepro wrote with one of `directories` as its output directory."""
    paths = set()
    for directory in directories:
        with suppress(OSError, ValueError, TypeError, RecursionError):  # absent or corrupt
            names = json.loads((directory / ".fvrepro" / "manifest.json").read_bytes())
            paths |= {directory / name for name in names}
    return paths


def is_output_directory(directory: Path) -> bool:
    """Return whether a directory without images is, or contains, an output directory."""
    is_published = directory.name in ("html", "notebooks", "results")
    return (is_published and (directory.parent / ".fvrepro").exists()) or any(
        any(directory.rglob(glob)) for glob in (".fvrepro", f"*{EVIDENCE_SUFFIX}")
    )


def is_output_file(directory: Path, name: str, manifest: set[Path]) -> bool:
    """Return whether fvrepro wrote the entry `name` of `directory`."""
    is_book_asset = directory.name == "html" and name.startswith("_")  # needs no manifest
    is_listed = bool(manifest) and directory / _EDITED_COPY_INFIX.sub("", name) in manifest
    return is_book_asset or is_listed or name.endswith(EVIDENCE_SUFFIX)


def _drop_exported_originals(names: list[str]) -> list[str]:
    """Drop each unsupported file, such as camera raw, whose stem a supported file shares."""
    originals = {name for name in names if name.lower().endswith(tuple(REFUSED_SUFFIXES))}
    if not originals:
        return names
    others = (Path(name.lower()) for name in names if name not in originals)
    exported = {path.stem for path in others if path.suffix in get_image_suffixes()}
    dropped = {name for name in originals if Path(name.lower()).stem in exported}
    return [name for name in names if name not in dropped]


def iter_image_files(path: str | os.PathLike[str], siblings: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield the image files under `path` in sorted order, listing directories lazily.

    A symbolic link is followed unless its target is an ancestor, has been visited, or is inside
    `siblings`. A `path` that is not a directory, and any directory that cannot be listed, is
    yielded so that the image reader reports it.
    """
    top = Path(path).expanduser()
    roots = {directory.resolve() for directory in (top, *siblings)}
    ancestors = {
        parent for root in (top.parent.resolve() / top.name, *roots) for parent in root.parents
    }

    def claim_directory(directory: Path) -> bool:
        """Return whether to visit `directory`, and record the target of a symbolic link."""
        target = directory.resolve()
        if not directory.is_symlink():
            return target not in roots
        if target in ancestors or not roots.isdisjoint([target, *target.parents]):
            return False
        roots.add(target)
        return True

    def walk_directory(directory: Path, manifest: set[Path]) -> Iterator[Path]:
        try:
            names = _drop_exported_originals(list_visible_names(directory))
        except OSError:
            yield directory
            return
        manifest = manifest | read_output_manifest(directory)
        for name in names:
            entry = directory / name
            if is_output_file(directory, name, manifest):
                continue
            if os.path.isdir(entry):  # noqa: PTH112 (Path.is_dir raises if access is denied)
                if claim_directory(entry):
                    yield from walk_directory(entry, manifest)
            elif entry.suffix.lower() in get_image_suffixes():
                yield entry

    return walk_directory(top, read_output_manifest(top.parent))
