import os
import sys
from types import SimpleNamespace

import psutil
import pytest

from noisemill.common import limits
from noisemill.common.errors import UserError

GIB = 2**30


@pytest.fixture
def job(monkeypatch, tmp_path):
    """On a machine of 128 CPUs and 500 GiB, of which the job may run on 64."""

    def make(cgroup, mounts, files):
        lines = [f"30 20 0:30 {root} {tmp_path / folder} rw shared:4 - {kind}" for root, folder, kind in mounts]
        for name, text in {"cgroup": cgroup, "mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "PROCESS", tmp_path)
        monkeypatch.setattr(os, "cpu_count", lambda: 128)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GIB))
        return limits.usable_cpus(), limits.free_memory_bytes() / GIB, limits.default_workers()

    return make


def test_without_limits_the_affinity_counts(job):
    files = {"fs/cpu.max": "max 100000", "fs/memory.max": "max"}
    assert job("0::/", [("/", "fs", "cgroup2 cgroup2 rw")], files) == (64, 500, 64)


def test_version_2_limits_of_a_group_above_the_jobs_own(job):
    files = {
        "fs/slurm/job/step/memory.max": "max",
        "fs/slurm/job/memory.max": 8 * GIB,
        "fs/slurm/job/memory.stat": f"anon {GIB}\nfile {5 * GIB}\nshmem {GIB}",
        "fs/slurm/cpu.max": "750000 100000",
        "fs/slurm/other/cpu.max": "100000 100000",
    }
    assert job("0::/slurm/job/step", [("/", "fs", "cgroup2 cgroup2 rw")], files) == (8, 6, 6)


def test_version_1_limits_in_a_container_that_sees_only_its_own_groups(job):
    mounts = [("/pod", "cpu", "cgroup cgroup rw,cpu,cpuacct"), ("/pod", "memory", "cgroup cgroup rw,memory")]
    files = {
        "cpu/cpu.cfs_quota_us": 400000,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/app/cpu.cfs_quota_us": -1,
        "cpu/app/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/app/memory.limit_in_bytes": 16 * GIB,
        "memory/app/memory.stat": f"rss 5\ntotal_cache {9 * GIB}\ntotal_rss {GIB}",
    }
    assert job("4:memory:/pod/app\n2:cpu,cpuacct:/pod/app\n0::/", mounts, files) == (4, 15, 4)


def test_windows_is_refused(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="use WSL 2"):
        patch.setattr(sys, "platform", "win32")
        limits.check_platform()
