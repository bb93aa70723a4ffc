"""The cores and memory that this process may use, which in a container are fewer than the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kinfold.store.settings import Settings

CGROUP = Path("/sys/fs/cgroup")
_UNIFIED = ""
"""The one tree of version 2 has no controller's name."""
_MEMORY_SHARE = 0.8
_ONE_SMALL_JOB = 2**30


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits(_UNIFIED, "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_for_jobs(settings: Settings) -> int:
    return int(settings.memory_limit or _MEMORY_SHARE * _memory())


def spare_memory(settings: Settings) -> int:
    """What small jobs may use on top of `memory_for_jobs`, as far as the machine has it."""
    limit = memory_for_jobs(settings)
    return max(0, min(max(limit // 8, _ONE_SMALL_JOB), _memory() - limit))


def _memory() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [*_limits(_UNIFIED, "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([physical, *(limit for (limit,) in limits)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each one above it that sets a limit."""
    own = _own_group(controller)
    for group in (own, *own.parents):
        folder = CGROUP / controller / group
        with suppress(OSError, ValueError):  # Without a limit, a file is absent or says "max" or -1.
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if numbers[0] > 0:
                yield numbers


def _own_group(controller: str) -> Path:
    """Version 1 has a tree for each controller, on lines like `4:cpu,cpuacct:/slurm/uid_7/job_12`."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controller in controllers.split(","):
                return Path(group.lstrip("/"))
    return Path()
