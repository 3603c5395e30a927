"""The exception for unreadable input, and the formatting of its messages."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path


class DataError(ValueError):
    """Images or a data set cannot be read. The message names the file and the cause.

    Examples
    --------
    >>> import fvrepro
    >>> try:
    ...     fvrepro.load_dataset("missing_directory")
    ... except fvrepro.DataError as error:
    ...     print("missing_directory" in str(error))
    True
    """


def format_truncated_list(lines: Sequence[str], limit: int) -> str:
    """Join the first `limit` lines, followed by the count of those omitted."""
    omitted = [f"... and {len(lines) - limit:,} more."] if len(lines) > limit else []
    return "\n".join([*lines[:limit], *omitted])


def normalize_filename(name: str | os.PathLike[str]) -> str:
    """Return `name` in Unicode NFC (macOS stores NFD), with undecodable bytes escaped."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def format_relative_path(path: Path, root: Path) -> str:
    """Return `path` as printable POSIX text, relative to `root` if it is under `root`."""
    relative_path = path.relative_to(root) if path.is_relative_to(root) else path
    return normalize_filename(relative_path.as_posix())


def format_read_error(name: str | os.PathLike[str], reason: str) -> str:
    return f"{normalize_filename(name)} cannot be read: {reason}."
