"""Run work on a thread pool, with BLAS limited to one thread in each worker.

`count_threads` and `make_slices` replace `joblib.effective_n_jobs` and scikit-learn's
`gen_batches`, whose overhead of tens of microseconds a call would slow a single Fisher vector.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so the controller finds it)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_count_cores = cache(joblib.cpu_count)
_get_empty_limit = cache(lambda: ThreadpoolController().select(user_api=[]).limit())
_thread_state = threading.local()
_blas_lock = threading.RLock()
_limiting_threads: list[int] = []  # the identifiers of the threads inside `limit_blas_threads`
_saved_process_counts: dict[Any, int] = {}  # restored when the last of those threads exits


class _AccelerateController:
    """Apple's BLAS, which threadpoolctl does not support, with its controllers' interface.

    From macOS 15, each thread can select single-threaded or multithreaded BLAS, but not a count.
    """

    internal_api = "accelerate"
    _MULTI_THREADED, _SINGLE_THREADED = 0, 1  # enum BLAS_THREADING, in vecLib's thread_api.h

    def __init__(self) -> None:
        library = ctypes.CDLL("/System/Library/Frameworks/Accelerate.framework/Accelerate")
        self._get_mode, self._set_mode = library.BLASGetThreading, library.BLASSetThreading

    @property
    def num_threads(self) -> int:
        return 1 if self._get_mode() == self._SINGLE_THREADED else -1

    def set_num_threads(self, count: int) -> None:
        self._set_mode(self._SINGLE_THREADED if count == 1 else self._MULTI_THREADED)


@cache
def _get_blas_controllers() -> list[Any]:
    controllers = list(ThreadpoolController().select(user_api="blas").lib_controllers)
    if sys.platform == "darwin":
        with suppress(OSError, AttributeError):  # before macOS 15, the functions do not exist
            controllers.append(_AccelerateController())
    return controllers


def count_threads(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as scikit-learn does: None is 1, -1 is every core, -2 all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a non-zero integer or None, not {n_jobs!r}")
    return int(n_jobs) if n_jobs > 0 else max(1, _count_cores() + 1 + int(n_jobs))


def _is_process_wide(blas: Any) -> bool:
    """Return whether the thread count of `blas` is global rather than thread-local."""
    return bool(blas.internal_api == "openblas" and blas.threading_layer != "openmp")


def _set_thread_counts(counts: dict[Any, int]) -> None:
    if counts:
        # Setting a count makes this thread threadpoolctl's "controlling thread". Exiting a limit,
        # even an empty one, releases that role, unless the user has a limit open in this thread.
        with _get_empty_limit():
            for blas, count in counts.items():
                blas.set_num_threads(count)


def _restore_process_counts_if_idle() -> None:
    if not _limiting_threads:
        _set_thread_counts(_saved_process_counts)
        _saved_process_counts.clear()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, unless the user has a threadpoolctl limit open in another thread.

    Unlike `threadpool_limits`, this restores the count when blocks in two threads overlap.
    """
    thread_id = threading.get_ident()
    saved_local_counts: dict[Any, int] = {}
    with _blas_lock:
        counts = {blas: n for blas in _get_blas_controllers() if (n := blas.num_threads) != 1}
        _set_thread_counts(dict.fromkeys(counts, 1))
        for blas, count in counts.items():
            if blas.num_threads == 1:  # otherwise the user's limit took precedence
                saved = _saved_process_counts if _is_process_wide(blas) else saved_local_counts
                saved[blas] = count
        _limiting_threads.append(thread_id)
    try:
        yield
    finally:
        with _blas_lock:
            _limiting_threads.remove(thread_id)
            _set_thread_counts(saved_local_counts)
            _restore_process_counts_if_idle()


def _initialize_worker() -> None:
    _thread_state.is_worker = True
    _set_thread_counts({blas: 1 for blas in _get_blas_controllers() if not _is_process_wide(blas)})


@cache  # starting the threads takes as long as computing a Fisher vector
def _get_pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads, initializer=_initialize_worker)


def _reset_after_fork() -> None:
    """Discard the state of the parent's other threads, which do not exist in the child."""
    _get_pool.cache_clear()
    thread_id = threading.get_ident()
    _limiting_threads[:] = [thread_id] * _limiting_threads.count(thread_id)
    _restore_process_counts_if_idle()
    _blas_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_lock.acquire,
        after_in_parent=_blas_lock.release,
        after_in_child=_reset_after_fork,
    )


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None
) -> Iterator[Result]:
    """Yield `function(item)` in order, so that sums do not depend on the thread count.

    A nested call runs serially on its worker, since waiting for its own pool would deadlock.
    """
    items = list(items)
    n_threads = min(count_threads(n_jobs), len(items))
    with limit_blas_threads():
        if n_threads <= 1 or hasattr(_thread_state, "is_worker"):
            yield from map(function, items)
        elif len(items) == n_threads:  # this thread computes one item, which saves a wake-up
            other_results = _get_pool(count_threads(n_jobs)).map(function, items[1:])
            yield function(items[0])
            yield from other_results
        else:
            yield from _get_pool(n_threads).map(function, items)


def compute_image_batch_size(*sizes: tuple[int, ...]) -> int:
    """Return a batch size that amortises Python's overhead but fits in cache at all `sizes`."""
    return max(1, 75_000 // max(int(height * width) for height, width in sizes))


def make_slices(length: int, size: int) -> list[slice]:
    """Split `range(length)` into slices of at most `size` elements."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def make_thread_slices(n_rows: int, batch_size: int, n_jobs: int | None) -> list[slice]:
    """Split `range(n_rows)` into slices of at most `batch_size`, small enough for every thread."""
    rows_per_thread = -(-n_rows // count_threads(n_jobs))
    return make_slices(n_rows, max(1, min(batch_size, rows_per_thread)))


def run_in_batches(
    function: Callable[[slice], object], n_rows: int, batch_size: int, n_jobs: int | None
) -> None:
    """Call `function` in parallel on each slice from `make_thread_slices`."""
    for _ in map_in_threads(function, make_thread_slices(n_rows, batch_size, n_jobs), n_jobs):
        pass
