"""The cores and memory that this process may use, which in a container are fewer than the machine's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kinfold.store.settings import Settings

CGROUP = Path("/sys/fs/cgroup")
_MEMORY_SHARE = 0.8


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu.max"), *_limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_for_jobs(settings: Settings) -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = [limit for (limit,) in (*_limits("memory.max"), *_limits("memory/memory.limit_in_bytes"))]
    return int(settings.memory_limit or _MEMORY_SHARE * min([physical, *limits]))


def _limits(*names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each one above it that sets a limit."""
    for group in _groups():
        with suppress(OSError, ValueError):  # Without a limit, a file is absent or says "max" or -1.
            numbers = [int(word) for name in names for word in (group / name).read_text().split()]
            if numbers[0] > 0:
                yield numbers


def _groups() -> list[Path]:
    own = Path()
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip())
    return [CGROUP / group for group in (own, *own.parents)]
