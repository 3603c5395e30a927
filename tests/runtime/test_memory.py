"""The memory check, on simulated cgroup hierarchies."""

from types import SimpleNamespace

import pytest

from fvrepro.runtime import memory

GB = 10**9


def make_v2_files(limit, used=0, cache=0):
    statistics = f"anon {used}\nfile {3 * cache}\nactive_file {cache}\ninactive_file {cache}\n"
    return {"memory.max": limit, "memory.current": used + 2 * cache, "memory.stat": statistics}


def make_v1_files(limit=2**63 - 4096, used=0, cache=0):
    return {
        "memory.limit_in_bytes": limit,
        "memory.usage_in_bytes": used + 2 * cache,
        "memory.stat": f"active_file 0\ntotal_active_file {cache}\ntotal_inactive_file {cache}\n",
    }


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Simulate 100 GB of available memory, and return a function that writes the cgroup files."""
    monkeypatch.setattr(memory, "_PROC_SELF", tmp_path)
    monkeypatch.setattr(
        memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB)
    )

    def write_files(membership, fs_type, root, groups):
        (tmp_path / "cgroup").write_text(membership + "\n")
        (tmp_path / "mountinfo").write_text(
            "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 20 0:30 {root} {tmp_path}/mount rw shared:9 - {fs_type} cgroup rw\n"
        )
        for group, files in groups.items():
            (tmp_path / "mount" / group).mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (tmp_path / "mount" / group / name).write_text(f"{text}\n".replace("\n\n", "\n"))

    return write_files


CASES = {
    "container": ("0::/", "cgroup2", "/", {".": make_v2_files(4 * GB, GB)}, 3),
    "no limit": ("0::/user", "cgroup2", "/", {"user": make_v2_files("max", GB)}, 100),
    "page cache": ("0::/", "cgroup2", "/", {".": make_v2_files(5 * GB, GB, 2 * GB)}, 4),
    "over the limit": ("0::/", "cgroup2", "/", {".": make_v2_files(GB, 2 * GB)}, 0),
    "a job's limit, shared with other steps": (
        "0::/job/step/task",
        "cgroup2",
        "/",
        {
            "job": make_v2_files(8 * GB, 6 * GB),
            "job/step": make_v2_files(4 * GB, GB),
            "job/step/task": make_v2_files("max", GB),
            "other": make_v2_files(GB),
        },
        2,
    ),
    "version 1": (
        "5:cpu,cpuacct:/\n4:memory:/job/step\n3:pids:/\n0::/",
        "cgroup",
        "/",
        {
            ".": make_v1_files(),
            "job": make_v1_files(8 * GB, GB, 3 * GB),
            "job/step": make_v1_files(),
        },
        7,
    ),
    "version 1, nested in a container": (
        "4:memory:/docker/abc/inner",
        "cgroup",
        "/docker/abc",
        {".": make_v1_files(8 * GB), "inner": make_v1_files(2 * GB)},
        2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_lowest_limit_applies(write_cgroups, case):
    *layout, available_gb = CASES[case]
    write_cgroups(*layout)
    memory.require_memory(available_gb * GB, "This", "")
    with pytest.raises(MemoryError, match=f"and {available_gb}.0 GB is free. Use less."):
        memory.require_memory((available_gb + 0.5) * GB, "This", "Use less.")


def test_a_system_without_cgroups(write_cgroups):
    assert memory.get_available_memory() == 100 * GB
