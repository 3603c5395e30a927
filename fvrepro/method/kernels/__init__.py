"""Compiled inner loops. They check no bounds, so their callers must pass valid shapes."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

# Every `kernels` directory of the package, not only this one.
_SOURCE_PATHS = sorted(Path(__file__).parents[2].glob("*/kernels/*.py"))
_SOURCE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCE_PATHS))).hexdigest()[:8]

if hasattr(os, "register_at_fork"):  # a child forked during a compilation would deadlock
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call, release the GIL, and cache the machine code on disk."""
    # Numba does not invalidate its cache when a callee in another file changes, so the name of
    # the cache entry includes the digest of all kernel sources.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no cache directory is writable, so each process compiles again
        return numba.njit(**options)(function)
