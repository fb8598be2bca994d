"""The cores that this process may compute on."""

import os
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cores() -> int:
    """Two threads of one core share its matrix units, so they count once."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores = min(allowed, psutil.cpu_count(logical=False) or allowed)
    for paths in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", path).read_text() for path in paths).split())
            if quota > 0:
                return min(cores, -(-quota // period))
    return cores
