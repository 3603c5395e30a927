"""Describe where a result came from: commit, libraries, processor, time and memory."""

import json
import os
import platform
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Self

import pandas as pd
import psutil
from threadpoolctl import threadpool_info

from fvrepro.runtime.threads import count_threads

RECORDED_LIBRARIES = "numpy", "scipy", "scikit-learn", "numba"
_REPOSITORY = Path(__file__).parents[2]
_CODE_DIRECTORIES = "fvrepro", "notebooks"
_POLL_INTERVAL_SECONDS = 0.05


class PeakMemory:
    """Polls resident memory into `peak`, in bytes: this process's, or `pid`'s with its children."""

    def __init__(self, pid: int | None = None) -> None:
        self.peak = 0
        self._process = psutil.Process(pid)
        self._includes_children = pid is not None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._poll_memory, daemon=True)

    def _poll_memory(self) -> None:
        while True:
            with suppress(psutil.NoSuchProcess):
                children = self._process.children(recursive=True) if self._includes_children else []
                resident = sum(process.memory_info().rss for process in [self._process, *children])
                self.peak = max(self.peak, resident)
            if self._stop_event.wait(_POLL_INTERVAL_SECONDS):
                return

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_event.set()
        self._thread.join()


@cache
def _get_library_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in RECORDED_LIBRARIES}


def _run_git(*arguments: str) -> str:
    command = ["git", "-C", str(_REPOSITORY), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()


@cache
def _get_commit() -> str | None:
    """Return the code's commit, with "-dirty" if the code differs from it; None if unknown."""
    if (_REPOSITORY / ".git").exists() and shutil.which("git"):
        is_dirty = _run_git("status", "--porcelain", *_CODE_DIRECTORIES)
        return _run_git("rev-parse", "HEAD") + ("-dirty" if is_dirty else "")
    direct_url = metadata.distribution("fvrepro").read_text("direct_url.json") or "{}"
    commit: str | None = json.loads(direct_url).get("vcs_info", {}).get("commit_id")
    return commit


def require_committed_code() -> None:
    commit = _get_commit()
    if not commit or commit.endswith("-dirty"):
        raise ValueError("The record must come from committed code. Commit first.")


def _get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


def describe_environment(model: Any = None) -> dict[str, Any]:
    """Describe the code and the machine that runs `model`, with no path or host name."""
    blas = {
        f"{library['internal_api']} {library['version']} {library.get('architecture', '')}".strip()
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }
    processor = _get_processor_name()
    threads = count_threads(getattr(getattr(model, "encoder", model), "n_jobs", -1))
    return {
        "commit": _get_commit(),
        "date": datetime.now(UTC).date().isoformat(),
        "versions": {"python": platform.python_version(), **_get_library_versions()},
        "processor": processor,
        "cores": os.cpu_count(),
        "threads": threads,
        "blas": sorted(blas),
        "machine": f"{processor}, {threads} thread{'s' * (threads > 1)}, {min(blas, default='')}",
    }


def describe_results(results: pd.DataFrame) -> dict[str, Any]:
    """Describe the machines that computed `evaluate`'s `results`, with total time and memory."""
    fits = results.drop_duplicates(["model", "fold"])
    return {
        **fits["origin"].iloc[0],
        "commit": _get_commit(),  # a cached fold has the same code digest as this commit
        "machine": "; ".join(sorted(set(fits["machine"]))),
        "seconds": round(float(fits["seconds"].sum()), 1),
        "peak_bytes": max(environment["peak_bytes"] for environment in fits["origin"]),
    }
