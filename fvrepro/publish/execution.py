"""Execute notebooks with papermill, each in an isolated kernel."""

import ast
import atexit
import logging
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import nbformat
import papermill
import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from fvrepro.study.record import SOURCE_DIRECTORY

NOTEBOOKS = sorted((SOURCE_DIRECTORY / "notebooks").glob("*.ipynb"))
# Concurrent runs start the slowest chapters first, so that the workers finish at about the same
# time, and start last those that read the folds that 07_selection caches. The default rank is 0.
_START_RANKS = {
    "11_beyond": -2,
    "09b_rivals": -2,
    "06_sampling": -1,
    "07_selection": -1,
    "10_readings": -1,
    "08_spatial_levels": 1,
    "09_comparison": 1,
}
_INLINE_BACKEND = "module://matplotlib_inline.backend_inline"
_KERNEL_OPTIONS = [
    "--log-level=CRITICAL",
    "--HistoryManager.enabled=False",
    "--IPKernelApp.capture_fd_output=False",  # progress goes to the terminal, not into the cells
]


class BuildError(RuntimeError):
    """A notebook or the book failed."""


@cache
def _create_fallback_home() -> dict[str, str]:
    """If HOME is read-only, return variables that give the kernels a shared Numba cache."""
    if os.access(os.environ.get("HOME", ""), os.W_OK):
        return {}
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return {"XDG_CACHE_HOME": directory, "XDG_CONFIG_HOME": directory}


class _IsolatedKernelManager(AsyncKernelManager):
    """Runs `sys.executable`, whatever the user's Jupyter, IPython and backend settings."""

    extra_environment: ClassVar[dict[str, str]] = {}

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])  # the native kernel only
        work_directory = options["cwd"]
        self.connection_file = str(Path(work_directory, "kernel.json"))
        overrides = {
            "MPLBACKEND": _INLINE_BACKEND,
            "IPYTHONDIR": work_directory,
            "TMPDIR": work_directory,
        }
        environment = _create_fallback_home() | os.environ | overrides | self.extra_environment
        await super().start_kernel(**options, env=environment)


class _ConcurrentKernelManager(_IsolatedKernelManager):
    """One of several: idle BLAS threads would busy-wait, and progress bars would overlap."""

    extra_environment: ClassVar[dict[str, str]] = {"OPENBLAS_NUM_THREADS": "1", "TQDM_DELAY": "1e9"}


def _kill_kernels(work_directory: str = "") -> None:
    """Kill the kernel in `work_directory`, or all. nbclient misses one that is still starting."""
    connection_file = str(Path(work_directory, "kernel.json"))
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(argument.endswith(connection_file) for argument in child.cmdline()):
                child.kill()
                child.wait()


def find_parameter_names(notebook: NotebookNode) -> set[str]:
    """Return the names that the notebook's parameters cell assigns."""
    return {
        node.id
        for cell in notebook.cells
        if "parameters" in cell.metadata.get("tags", ())
        for node in ast.walk(ast.parse(cell.source))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }


def _clean_notebook(notebook: NotebookNode, name: str) -> None:
    """Remove the run's paths and timings, and convert each stderr output to a warning."""
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python", "pygments_lexer": "ipython3"},
    }
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        if "injected-parameters" in cell.metadata.get("tags", ()):
            cell.metadata.tags.append("remove-cell")
        if not cell.metadata.get("tags"):
            cell.metadata.pop("tags", None)
        for output in [o for o in cell.get("outputs", ()) if o.get("name") == "stderr"]:
            cell.outputs.remove(output)
            message = f"{name} warned in cell {cell.execution_count}: {output.text.strip()}"
            warnings.warn(message, stacklevel=3)


def execute_notebook(
    source: Path, parameters: Mapping[str, Any], is_concurrent: bool = False
) -> NotebookNode:
    """Run a notebook with those of the `parameters` that it declares, and return it.

    It runs in a temporary directory, so paths must be absolute. A failure raises BuildError.
    """
    notebook = nbformat.read(source, as_version=4)
    declared_names = find_parameter_names(notebook)
    manager_class = _ConcurrentKernelManager if is_concurrent else _IsolatedKernelManager
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as work_directory:
        try:
            notebook = papermill.execute_notebook(
                notebook,
                None,
                {name: value for name, value in parameters.items() if name in declared_names},
                kernel_name="python3",
                language="python",
                progress_bar=False,
                kernel_manager_class=manager_class,
                extra_arguments=list(_KERNEL_OPTIONS),
                resources={"metadata": {"path": work_directory}},
                shutdown_kernel="immediate",
                record_timing=False,
                coalesce_streams=True,
            )
        except papermill.PapermillExecutionError as error:
            cause = f"{error.ename}: {error.evalue}"
            raise BuildError(f"{source.name} failed in cell {error.exec_count}: {cause}") from error
        except DeadKernelError as error:
            raise BuildError(f"{source.name} was killed, perhaps for lack of memory.") from error
        finally:
            _kill_kernels(work_directory)
    _clean_notebook(notebook, source.name)
    return notebook


def execute_notebooks(
    output_directory: Path,
    parameters: Mapping[str, Any],
    notebooks: Sequence[Path],
    n_workers: int = 1,
) -> None:
    """Run the notebooks, up to `n_workers` at a time, and save them in `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)

    def execute_and_save(number: int, source: Path) -> None:
        # Not a progress bar, since the kernel draws its own on this terminal.
        sys.stderr.write(f"Notebook {number} of {len(notebooks)}: {source.stem}\n")
        notebook = execute_notebook(source, parameters, is_concurrent=n_workers > 1)
        nbformat.write(notebook, output_directory / source.name)

    if n_workers == 1:
        for number, source in enumerate(notebooks, 1):
            execute_and_save(number, source)
        return
    ordered = sorted(notebooks, key=lambda path: _START_RANKS.get(path.stem, 0))
    pool = ThreadPoolExecutor(n_workers)
    futures = [
        pool.submit(execute_and_save, number, path) for number, path in enumerate(ordered, 1)
    ]
    try:
        for future in as_completed(futures):
            future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        while wait([future for future in futures if not future.cancelled()], 0.1).not_done:
            _kill_kernels()
