"""The work of `fvrepro reproduce` and `fvrepro record`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import nbformat

from fvrepro.datasets.stl10 import find_stl10_directory
from fvrepro.publish.book import build_book
from fvrepro.publish.execution import (
    NOTEBOOKS,
    execute_notebook,
    execute_notebooks,
    find_parameter_names,
)
from fvrepro.publish.summary import summarize_run
from fvrepro.runtime.output import OutputDirectory
from fvrepro.runtime.threads import count_threads
from fvrepro.study.feasibility import check_feasibility
from fvrepro.study.provenance import require_committed_code
from fvrepro.study.record import RECORD_DIRECTORY
from fvrepro.study.run import Run
from fvrepro.study.settings import Settings


def _count_concurrent_notebooks(run: Run) -> int:
    """A small run is bound by the Python interpreter, on one core. A large one uses every core."""
    is_small = run.n_components <= 16 and len(run.data.train_labels) <= 500
    return min(count_threads(run.settings.jobs), 4) if is_small else 1


def reproduce_study(settings: Settings, output: OutputDirectory, log: Callable[[str], None]) -> str:
    """Execute every chapter, publish the book and the tables in `output`, and return a summary."""
    run = Run(settings)
    check_feasibility(run)
    log(f"{run.data!r} {run.data.preparation}")
    with output.claim(log):
        output.check_no_conflicts(
            ["html/index.html", "results/provenance.json"]
            + [f"results/{name}.csv" for name in run.record]
            + [f"notebooks/{path.name}" for path in NOTEBOOKS]
        )
        n_workers = _count_concurrent_notebooks(run)
        execute_notebooks(output.staging / "notebooks", asdict(settings), NOTEBOOKS, n_workers)
        summary = summarize_run(run, Path(settings.tables))
        log("Building the book")
        build_book(output.staging)
        output.publish(log)
    return summary


def find_experiments() -> dict[str, Path]:
    """Return the chapters that write tables, by name."""
    return {
        path.stem: path
        for path in NOTEBOOKS
        if "tables" in find_parameter_names(nbformat.read(path, 4))
    }


def record_experiments(
    notebooks: Sequence[Path], data: Path, cache: Path, log: Callable[[str], None]
) -> None:
    """Execute `notebooks` with the extended profile on STL-10, and write into the record."""
    data, cache = data.expanduser().resolve(), cache.expanduser().resolve()
    if not find_stl10_directory(data):
        raise ValueError(f"The record is of STL-10, which {data} is not.")
    require_committed_code()
    settings = Settings("extended", str(data), cache=str(cache), tables=str(RECORD_DIRECTORY))
    for path in notebooks:
        log(f"Recording {path.stem}")
        execute_notebook(path, asdict(settings))
