"""How many CPUs this process may use. It imports little, so a command can ask before BLAS loads."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""Where versions 2 and 1 of cgroups keep a container's CPU time, and the period that it is for."""


def cpu_count() -> int:
    """Obeys the affinity and a container's CPU limit. Python's own counts ignore that limit."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        # With no limit, the quota is "max" or -1.
        with suppress(OSError, ValueError):
            words = " ".join((CGROUP / name).read_text() for name in names).split()
            quota, period = map(int, words)
            if quota > 0:
                return min(cpus, math.ceil(quota / period))
    return cpus
