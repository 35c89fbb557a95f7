"""What this process may use of the machine."""

import ctypes
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def cores() -> int:
    """In a SLURM job, only its own."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory_gb() -> float:
    """In a SLURM job or a container, only its own."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or cores() * int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", file).read_text()))
    return min(filter(None, [*limits, megabytes * 2**20])) / 1e9


def keep_freed_memory() -> None:
    """glibc would hand each large array back to the kernel, which must then zero it again for the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never
