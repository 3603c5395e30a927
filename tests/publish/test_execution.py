"""Executing a notebook: its parameters, its outputs, and failures and signals."""

import json
import signal
import subprocess
import sys
import time

import nbformat
import psutil
import pytest

from fvrepro.publish import execution


def write_notebook(path, parameters, *sources):
    cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})]
    cells += map(nbformat.v4.new_code_cell, sources)
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return path


def test_a_notebook_ignores_the_users_jupyter_settings(tmp_path, monkeypatch, capfd):
    kernel_directory = tmp_path / "kernels" / "python3"
    kernel_directory.mkdir(parents=True)
    (kernel_directory / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setenv("MPLBACKEND", "Agg")
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # ipykernel treats stderr differently under pytest
    source = write_notebook(
        tmp_path / "{a}.ipynb",
        "text = None  # as in text='a'",
        "print(ascii(text), 'undeclared' in dir())",
        "from matplotlib import pyplot\npyplot.plot([1, 2]);",
        "import sys, time\nprint('50%', file=sys.__stderr__, flush=True)\ntime.sleep(0.2)",
        "import warnings\nwarnings.warn('going soon', FutureWarning)",
    )
    text = "a\"b' \\n {c} $d\n猫"
    with pytest.warns(UserWarning, match="warned in cell 6: .*going soon") as caught:
        notebook = execution.execute_notebook(source, {"text": text, "undeclared": 1})
    printed, figure, progress, warning = (cell.outputs for cell in notebook.cells[2:])
    assert printed[0].text == f"{text!a} False\n"
    assert "image/png" in figure[0].data
    assert progress == warning == [] and capfd.readouterr().err == "50%\n"
    assert sum("warned" in str(entry.message) for entry in caught) == 1


def test_without_parameters_only_the_outputs_change(tmp_path):
    source = write_notebook(tmp_path / "a.ipynb", "n = 2", "open('table.csv', 'w').close()\nn + 1")
    expected = nbformat.read(source, 4).cells
    execution.execute_notebooks(tmp_path, {}, [source])
    cells = nbformat.read(source, 4).cells
    assert [(c.source, c.metadata) for c in cells] == [(c.source, c.metadata) for c in expected]
    assert cells[1].outputs[0].data["text/plain"] == "3"
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise ValueError('too few')", "a.ipynb failed in cell 2: ValueError: too few"),
        ("import os\nos._exit(9)", "a.ipynb was killed, perhaps for lack of memory."),
    ],
)
def test_a_failure_is_one_message(tmp_path, capfd, code, message):
    with pytest.raises(execution.BuildError) as caught:
        execution.execute_notebook(write_notebook(tmp_path / "a.ipynb", "n = 2", code), {})
    assert str(caught.value) == message and capfd.readouterr() == ("", "")


INTERRUPTIBLE_SCRIPT = """
import signal, sys
from pathlib import Path
from fvrepro.publish import execution
from fvrepro.runtime.output import OutputDirectory
from fvrepro.runtime.console import handle_sigterm

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
root, stage = Path(sys.argv[1]), sys.argv[2]
output = OutputDirectory(root)
try:
    with handle_sigterm(), output.claim(print):
        if stage == "book":
            from fvrepro.publish.book import build_book
            (output.staging / "notebooks").mkdir()
            build_book(output.staging)
        notebooks, n_workers = [root / "a.ipynb"] * 3, 1 + (stage == "two cells")
        execution.execute_notebooks(root, {"started": str(root / "started")}, notebooks, n_workers)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize(
    ("stage", "signal_number"),
    [
        ("start-up", signal.SIGTERM),
        ("cell", signal.SIGTERM),
        ("cell", signal.SIGINT),
        ("two cells", signal.SIGINT),
        ("book", signal.SIGTERM),
    ],
)
def test_an_interrupted_run_leaves_no_process_or_staging_directory(tmp_path, stage, signal_number):
    ignore_sigint = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    write_notebook(
        tmp_path / "a.ipynb", "started = ''", ignore_sigint + "open(started, 'w')\ntime.sleep(100)"
    )
    run = psutil.Popen(
        [sys.executable, "-c", INTERRUPTIBLE_SCRIPT, tmp_path, stage], stderr=subprocess.PIPE
    )
    child_name = "jupyter_book" if stage == "book" else "ipykernel"
    children = []
    while not children or ("cell" in stage and not (tmp_path / "started").exists()):
        assert run.poll() is None, run.stderr.read()
        time.sleep(0.1)
        children = [p for p in run.children() if child_name in " ".join(p.cmdline())]
    run.send_signal(signal_number)
    assert run.wait(60) == 128 + signal_number
    n_started = {"book": 0, "two cells": 2}.get(stage, 1)
    printed = sorted(run.communicate(timeout=10)[1].decode().splitlines())
    assert printed == [f"Notebook {i + 1} of 3: a" for i in range(n_started)]
    assert not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in children)
    assert not (tmp_path / ".fvrepro" / "staging").exists()
