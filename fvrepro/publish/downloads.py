"""Append download links for its notebook and its tables to each chapter."""

import re
import shutil
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from fvrepro.study.record import RECORD_DIRECTORY


def _format_links(paths: list[Path], book_directory: Path) -> str:
    return ", ".join(
        f"{{download}}`{path.name} </{path.relative_to(book_directory).as_posix()}>`"
        for path in paths
    )


def _copy_tables(notebook: NotebookNode, source: Path, target: Path) -> list[Path]:
    """Copy those CSV files in `source` whose names the notebook reads from the record."""
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    names = sorted(set(re.findall(r'record\["(\w+)"\]', code)))
    paths = [source / f"{name}.csv" for name in names]
    target.mkdir(exist_ok=True)
    return [shutil.copyfile(path, target / path.name) for path in paths if path.exists()]


def add_download_links(book_directory: Path, results_directory: Path) -> None:
    """Edit each notebook in `book_directory/notebooks`, and copy its downloads to `files`."""
    downloads = book_directory / "files"
    (downloads / "notebooks").mkdir(parents=True)
    for path in sorted((book_directory / "notebooks").glob("*.ipynb")):
        notebook = nbformat.read(path, 4)
        notebook.cells = [  # the injected parameters include the build machine's paths
            cell
            for cell in notebook.cells
            if "injected-parameters" not in cell.metadata.get("tags", ())
        ]
        nbformat.write(notebook, downloads / "notebooks" / path.name)
        paths_by_title = {
            "This notebook": [downloads / "notebooks" / path.name],
            "Our record": _copy_tables(notebook, RECORD_DIRECTORY, downloads / "record"),
            "This run": _copy_tables(notebook, results_directory, downloads / "run"),
        }
        lines = [
            f"- {title}: {_format_links(paths, book_directory)}"
            for title, paths in paths_by_title.items()
            if paths
        ]
        notebook.cells.append(nbformat.v4.new_markdown_cell("## Downloads\n\n" + "\n".join(lines)))
        nbformat.write(notebook, path)
