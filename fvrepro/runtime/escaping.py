"""Escape user-supplied names and paths for a terminal or a CSV file."""

import os
import re
from pathlib import Path

_FORMULA_PREFIX = re.compile(r"\s*[=+@-]|['\t]")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]")


def escape_control_characters(text: object) -> str:
    r"""Replace control characters, and file name bytes that are not UTF-8, with \xNN."""
    return _UNPRINTABLE.sub(lambda match: f"\\x{ord(match[0]) & 255:02x}", str(text))


def escape_csv_text(value: object) -> str:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    prefix = "'" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else ""
    return prefix + escape_control_characters(value)


def escape_csv_path(path: Path) -> str:
    """Prefix "./" to a path that a spreadsheet would evaluate as a formula."""
    prefix = f".{os.sep}" if _FORMULA_PREFIX.match(str(path)) else ""
    return prefix + escape_control_characters(path)
