"""A digest of the source files and library versions that can change a fold's result."""

import hashlib
from importlib import metadata
from pathlib import Path

from fvrepro.study.provenance import RECORDED_LIBRARIES

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# `evaluate` imports none of these. Everything else is covered, so a new module is too.
_EXCLUDED_ENTRIES = {"publish", "training", "cli.py", "notebook.py", "__main__.py", "_sources"}
_LIBRARIES = *RECORDED_LIBRARIES, "pillow", "scikit-image"


def list_digested_files(package_directory: Path = PACKAGE_DIRECTORY) -> list[Path]:
    return sorted(
        path
        for path in package_directory.rglob("[!.]*.py")  # an editor's lock file starts with "."
        if path.relative_to(package_directory).parts[0] not in _EXCLUDED_ENTRIES
    )


def compute_code_digest(package_directory: Path = PACKAGE_DIRECTORY) -> str:
    sources = {
        path.relative_to(package_directory).as_posix(): path.read_text("utf-8")
        for path in list_digested_files(package_directory)
    }
    versions = [metadata.version(name) for name in _LIBRARIES]
    return hashlib.sha256(ascii((sorted(sources.items()), versions)).encode()).hexdigest()


CODE_DIGEST = compute_code_digest()
