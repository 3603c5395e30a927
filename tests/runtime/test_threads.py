"""BLAS is limited to one thread during parallel work, and restored afterwards."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import fvrepro
from fvrepro.runtime import threads
from fvrepro.runtime.threads import limit_blas_threads, map_in_threads

requires_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="no fork"
)


def get_blas_thread_counts(_=None):
    return {lib["num_threads"] for lib in threadpool_info() if lib["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def three_blas_threads_without_controlling_thread():
    if not any(lib.get("threading_layer") == "pthreads" for lib in threadpool_info()):
        pytest.skip("BLAS has no process-wide pool")
    limit = threadpool_limits(3, "blas")
    OpenBLASController.clear_controlling_thread()
    yield
    limit.restore_original_limits()
    OpenBLASController.clear_controlling_thread()


@contextmanager
def enter_in_another_thread(context):
    with ThreadPoolExecutor(1) as other:
        other.submit(context.__enter__).result()
        try:
            yield
        finally:
            other.submit(context.__exit__, None, None, None).result()


def get_counts_under_limit_of_two():
    with threadpool_limits(2, "blas"):
        return get_blas_thread_counts()


def test_the_users_limits_work_in_any_thread_afterwards():
    def get_worker_counts():
        return list(map_in_threads(get_blas_thread_counts, range(3), 2))

    with ThreadPoolExecutor(1) as other:
        assert other.submit(get_worker_counts).result() == [{1}] * 3
        assert get_counts_under_limit_of_two() == {2}
        assert get_worker_counts() == [{1}] * 3
        assert other.submit(get_counts_under_limit_of_two).result() == {2}
    assert get_blas_thread_counts() == {3}


def test_last_thread_to_exit_restores_blas():
    first = limit_blas_threads()
    first.__enter__()
    with enter_in_another_thread(limit_blas_threads()):
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {3}


def test_user_limit_in_another_thread_takes_precedence():
    with ThreadPoolExecutor(1) as other:
        overlapping = limit_blas_threads()
        with threadpool_limits(2, "blas"):
            with limit_blas_threads():
                assert get_blas_thread_counts() == {1}
            other.submit(overlapping.__enter__).result()
            assert get_blas_thread_counts() == {2}
        other.submit(overlapping.__exit__, None, None, None).result()
    assert get_blas_thread_counts() == {3}


def test_thread_local_limit_is_set_and_restored_in_each_thread(monkeypatch):
    class FakeMKL(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, n):
            self.num_threads = n

    blas = FakeMKL()
    monkeypatch.setattr(threads, "_get_blas_controllers", lambda: [blas])
    with enter_in_another_thread(limit_blas_threads()):
        assert set(map_in_threads(lambda _: blas.num_threads, range(13), 13)) == {1}
        assert blas.num_threads == 4


@pytest.mark.parametrize("has_threading_api", [True, False], ids=["macOS 15", "macOS 14"])
def test_accelerate_is_single_threaded_in_each_worker(monkeypatch, has_threading_api):
    modes = {}  # by thread; Accelerate's default is 0, multithreaded
    library = SimpleNamespace(
        BLASGetThreading=lambda: modes.get(threading.get_ident(), 0),
        BLASSetThreading=lambda mode: modes.update({threading.get_ident(): mode}),
    )
    loaded = library if has_threading_api else SimpleNamespace()
    monkeypatch.setattr(threads, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(threads, "ctypes", SimpleNamespace(CDLL=lambda path: loaded))
    for name in "_get_blas_controllers", "_get_pool":
        monkeypatch.setattr(threads, name, cache(getattr(threads, name).__wrapped__))
    observed = set(map_in_threads(lambda _: library.BLASGetThreading(), range(3), 3))
    assert observed == {int(has_threading_api)}
    assert library.BLASGetThreading() == 0


def run_in_fork(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


@requires_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "lock", [threads._blas_lock, global_compiler_lock], ids=["ours", "numba's"]
)
def test_a_fork_while_another_thread_encodes(lock):
    points = np.random.default_rng(0).normal(size=(2000, 8))
    gmm = fvrepro.DiagonalGMM(4).fit(points)
    expected = fvrepro.fisher_vector(points, gmm, n_jobs=2)
    locked = threading.Event()

    def hold_lock():
        with lock:
            locked.set()
            threading.Event().wait(0.3)

    def check_child():
        with lock:
            assert get_blas_thread_counts() == {3}
        assert np.array_equal(fvrepro.fisher_vector(points, gmm, n_jobs=2), expected)
        assert get_counts_under_limit_of_two() == {2}

    with enter_in_another_thread(limit_blas_threads()):
        threading.Thread(target=hold_lock).start()
        locked.wait()
        assert run_in_fork(check_child) == 0


def test_a_nested_call_runs_on_the_worker_that_makes_it():
    def is_on_calling_thread(_):
        thread_ids = set(map_in_threads(lambda _: threading.get_ident(), range(3), 3))
        return thread_ids == {threading.get_ident()}

    # Pools of two sizes, so that a failure is a wrong answer and not a deadlock.
    assert list(map_in_threads(is_on_calling_thread, range(4), 2)) == [True] * 4
