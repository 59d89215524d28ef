"""How much of this machine a job may use. A scheduler or a container gives it less than the machine has."""

import ctypes
import math
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from .errors import UserError

PROCESS = Path("/proc/self")
WORKER_BYTES = 2**29  # A worker's libraries, and the audio that it holds.
WORKING_BYTES = 2**30  # A network's activations, the libraries and a CUDA context, beyond its weights.
M_TOP_PAD, M_MMAP_THRESHOLD = -2, -3  # From glibc's malloc.h.


def check_platform() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise UserError(f"noisemill runs on Linux and macOS, and this is {sys.platform}. On Windows, use WSL 2.")


def usable_cpus() -> int:
    """Those that this process may run on, or fewer under a quota of CPU time."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups("cpu"):
        match _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():
                counts.append(math.ceil(int(quota) / int(period)))
    return min(counts)


def free_memory_bytes() -> int:
    """Cached files count as free, since the kernel drops them before it ends a job."""
    import psutil

    amounts = [psutil.virtual_memory().available]
    for group in _cgroups("memory"):
        words = _words(group / "memory.stat")
        statistics = dict(zip(words[::2], words[1::2], strict=True))
        held = sum(int(statistics.get(key, 0)) for key in ("anon", "shmem", "total_rss", "total_shmem"))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            amounts += [int(limit) - held for limit in _words(group / name) if limit.isdecimal()]
    return max(min(amounts), 0)


def default_workers() -> int:
    """One for each CPU, as far as half of the memory goes. Models and Ray's object store need the rest."""
    return max(min(usable_cpus(), free_memory_bytes() // (2 * WORKER_BYTES)), 1)


def keep_freed_memory() -> None:
    """Or glibc would hand each batch's memory back to the system, and fault it in again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in ((M_TOP_PAD, 2**28), (M_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(parameter, size)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits bind it too."""
    memberships = [line.split(":", 2) for line in _text(PROCESS / "cgroup").splitlines()]
    # Version 1 names its controllers. Version 2 has one hierarchy, without a name.
    paths = {name: PurePosixPath(path) for _, names, path in memberships for name in names.split(",")}
    mounts = re.findall(r"^\S+ \S+ \S+ (\S+) (\S+) .*- (cgroup2?) \S+ (\S+)$", _text(PROCESS / "mountinfo"), re.M)
    for root, mount_point, kind, options in mounts:
        if kind == "cgroup" and controller not in options.split(","):
            continue
        group_path = paths.get(controller if kind == "cgroup" else "")
        if group_path and group_path.is_relative_to(root):  # A container sees only its own part of the tree.
            below = group_path.relative_to(root)
            yield from (Path(mount_point, group) for group in (below, *below.parents))


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:  # Each version has only its own files, and macOS has none.
        return ""
