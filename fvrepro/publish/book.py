"""Render the executed notebooks and the book's pages with Jupyter Book."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import click
import yaml

from fvrepro.publish.downloads import add_download_links
from fvrepro.publish.execution import BuildError
from fvrepro.publish.front_matter import write_front_matter
from fvrepro.study.record import SOURCE_DIRECTORY


def _load_configuration() -> dict[str, Any]:
    """Read `_config.yml`. Under GitHub Actions, add a link to the repository."""
    configuration: dict[str, Any] = yaml.safe_load((SOURCE_DIRECTORY / "_config.yml").read_bytes())
    if repository := os.environ.get("GITHUB_REPOSITORY"):
        server = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
        configuration["sphinx"]["config"]["html_theme_options"] |= {
            "repository_url": f"{server}/{repository}",
            "repository_provider": "github",
            "use_repository_button": True,
        }
    return configuration


def _assemble_sources(staging: Path, book_directory: Path) -> None:
    shutil.copytree(
        SOURCE_DIRECTORY / "book",
        book_directory,
        ignore=shutil.ignore_patterns("results", ".*"),
        copy_function=shutil.copyfile,
    )
    for directory in book_directory, *book_directory.glob("**/"):
        directory.chmod(0o755)  # copytree keeps the modes of a read-only package
    shutil.copytree(staging / "notebooks", book_directory / "notebooks")
    add_download_links(book_directory, staging / "results")
    shutil.copyfile(SOURCE_DIRECTORY / "_toc.yml", book_directory / "_toc.yml")
    (book_directory / "_config.yml").write_text(yaml.safe_dump(_load_configuration()), "utf-8")
    write_front_matter(book_directory / "generated")


def build_book(staging: Path) -> None:
    """Render `staging/notebooks` and the book's pages to `staging/html`. Warnings are errors."""
    book_directory = staging / "source"
    _assemble_sources(staging, book_directory)
    # At the default threshold, garbage collection takes a fifth of the build's time.
    script = "import gc; gc.set_threshold(100_000); from jupyter_book.cli.main import main; main()"
    command = [sys.executable, "-c", script]
    command += ["build", ".", "--warningiserror", "--keep-going", "-q"]
    process = subprocess.run(command, cwd=book_directory, capture_output=True, text=True)
    stderr = click.unstyle(process.stderr).strip()
    if process.returncode:
        lines, markers = stderr.splitlines(), ("WARNING", "ERROR", "Errno")
        error_lines = [line for line in lines if any(marker in line for marker in markers)]
        raise BuildError("The book did not build:\n" + "\n".join((error_lines or lines)[-10:]))
    if stderr:
        warnings.warn(f"Jupyter Book warned: {stderr}", stacklevel=2)
    (book_directory / "_build" / "html").replace(staging / "html")
