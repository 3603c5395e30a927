"""Raise MemoryError before an allocation that exceeds the available memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from fvrepro._typing import Float32Array

_PROC_SELF = Path("/proc/self")
_MIN_CHECKED_BYTES = 2**27  # smaller allocations skip the check, which reads several files
# For each cgroup file system type: the limit file, the usage file and memory.stat's key prefix.
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


def _iter_memory_cgroups() -> Iterator[tuple[str, Path]]:
    """Yield (file system type, directory) of this process's memory cgroup and its ancestors."""
    paths = {}
    for line in (_PROC_SELF / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in (_PROC_SELF / "mountinfo").read_text(errors="replace").splitlines():
        _, _, _, root, mount, *_, fs_type, _, _ = line.split(" ")
        if fs_type in paths and paths[fs_type].is_relative_to(root):
            relative = paths[fs_type].relative_to(root)
            yield from ((fs_type, mount / group) for group in (relative, *relative.parents))


def _get_cgroup_available_memory(fs_type: str, directory: Path) -> int:
    limit_file, usage_file, prefix = _CGROUP_FILES[fs_type]
    statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
    page_cache = sum(int(statistics[prefix + name]) for name in ("active_file", "inactive_file"))
    used = int((directory / usage_file).read_text()) - page_cache  # the cache is reclaimable
    return max(0, int((directory / limit_file).read_text()) - used)


def get_available_memory() -> int:
    """Return the bytes available within the machine's memory and all enclosing cgroup limits."""
    available: int = psutil.virtual_memory().available
    with suppress(OSError):  # only Linux has cgroups
        for fs_type, directory in _iter_memory_cgroups():
            with suppress(OSError, ValueError, KeyError):  # this group has no memory limit
                available = min(available, _get_cgroup_available_memory(fs_type, directory))
    return available


def require_memory(n_bytes: float, purpose: str, advice: str) -> None:
    """Raise MemoryError, naming `purpose` and `advice`, unless `n_bytes` are available."""
    if n_bytes < _MIN_CHECKED_BYTES:
        return
    available = get_available_memory()
    if n_bytes > available:
        raise MemoryError(
            f"{purpose} needs about {n_bytes / 1e9:.1f} GB of memory, and "
            f"{available / 1e9:.1f} GB is free. {advice}"
        )


def require_vector_memory(n_images: int, n_features: int) -> None:
    """Raise MemoryError unless a float32 array (n_images, n_features) fits in memory."""
    advice = "Lower n_components, or encode fewer images at a time."
    require_memory(4 * n_images * n_features, f"Encoding {n_images:,} images", advice)


def require_fisher_vector_memory(n_images: int, n_gaussians: int, patch_length: int) -> None:
    """Check before the PCA is fitted: on photographs it keeps over a fifth of `patch_length`."""
    require_vector_memory(n_images, 2 * n_gaussians * (patch_length // 5))


def allocate_vectors(n_images: int, n_features: int) -> Float32Array:
    """Return an uninitialised float32 array (n_images, n_features), after checking memory."""
    require_vector_memory(n_images, n_features)
    return np.empty((n_images, n_features), np.float32)
