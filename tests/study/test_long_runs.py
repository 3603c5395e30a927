"""Real processes that are killed, run out of disk space, share a cache or form a cluster."""

import os
import pickle
import subprocess
import sys
import threading
import time

import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal, assert_series_equal

import fvrepro

CLUSTER_OPTIONS = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}


@pytest.fixture
def study(write_image_directory, tmp_path):
    """The arguments of `evaluate`, also saved for other processes."""
    encoder = fvrepro.PatchFisherEncoder(levels=0, n_components=4, n_jobs=1)
    arguments = {
        "models": {"paper": fvrepro.ImageClassifier(encoder, fvrepro.SoftmaxClassifier())},
        "data": fvrepro.load_dataset(write_image_directory({"a": 20, "b": 20, "c": 20})),
        "cache": tmp_path / "cache",
    }
    (tmp_path / "study").write_bytes(pickle.dumps(arguments))
    return arguments


def start_process(tmp_path, prelude="", extra_arguments=""):
    call = f"fvrepro.evaluate(**pickle.load(open('study', 'rb')), {extra_arguments})"
    command = [sys.executable, "-c", f"import fvrepro, pickle\n{prelude}\n{call}"]
    return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)


def list_cache_entries(tmp_path):
    return list(tmp_path.glob("cache/*.gz"))


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_matches_uncached_run(study, **options):
    actual, expected = (
        fvrepro.evaluate(**study, **options),
        fvrepro.evaluate(**study | {"cache": None}),
    )
    assert_frame_equal(actual.loc[:, :"correct"], expected.loc[:, :"correct"], check_exact=True)
    # A worker's BLAS has one thread, and may round the classifier's products differently.
    assert_series_equal(actual["confidence"], expected["confidence"], atol=1e-5)


def test_a_run_killed_repeatedly_resumes(study, tmp_path, computed_jobs):
    for folds, delay in (1, 0), (3, 0.01), (5, 0.05):
        process = start_process(tmp_path)
        wait_until(lambda folds=folds: len(list_cache_entries(tmp_path)) >= folds)
        time.sleep(delay)
        process.kill()
        assert "fit" in process.communicate()[1]  # its progress bar
    n_remaining = 10 - len(list_cache_entries(tmp_path))
    assert_matches_uncached_run(study)
    assert len(computed_jobs) == n_remaining + 10


def test_two_runs_share_a_cache(study, tmp_path):
    assert [process.wait() for process in [start_process(tmp_path), start_process(tmp_path)]] == [
        0,
        0,
    ]
    assert_matches_uncached_run(study)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file size")
def test_a_partial_write_leaves_no_cache_entry(study, tmp_path):
    fvrepro.evaluate(study["models"], study["data"], 1)  # fills Numba's cache beforehand
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    assert "If the disk is full" in start_process(tmp_path, limit).communicate()[1]
    assert not list(tmp_path.glob("cache/*"))


def test_a_cluster_gives_the_same_numbers_though_a_worker_is_killed(study, tmp_path):
    with LocalCluster(n_workers=2, threads_per_worker=1, **CLUSTER_OPTIONS) as cluster:
        worker, entry_counts_at_kill = cluster.workers[0].process.process, []

        def kill_worker():
            wait_until(lambda: list_cache_entries(tmp_path))
            entry_counts_at_kill.append(len(list_cache_entries(tmp_path)))
            os.kill(worker.pid, 9)

        threading.Thread(target=kill_worker).start()
        assert_matches_uncached_run(study, scheduler=cluster.scheduler_address)
        assert entry_counts_at_kill[0] < 10 and not worker.is_alive()
        assert cluster.scheduler.n_tasks > 10


def test_a_scheduler_with_no_workers_and_a_lost_scheduler_are_reported(study, tmp_path):
    prelude = (
        "import dask, sys\ndask.config.set({'distributed.comm.timeouts.connect': '2s'})\n"
        "sys.excepthook = lambda kind, error, _: print(error, file=sys.stderr)"
    )
    with LocalCluster(n_workers=0, **CLUSTER_OPTIONS) as cluster:
        process = start_process(tmp_path, prelude, f"scheduler={cluster.scheduler_address!r}")
        assert any("Waiting for a worker" in line for line in process.stderr)
    stderr = process.stderr.read()
    assert process.wait() == 1 and "does not answer" in stderr and "Traceback" not in stderr
