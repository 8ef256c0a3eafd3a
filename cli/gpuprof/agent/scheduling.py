"""What Linux says of a process's turns on the CPU. Where it says nothing, each figure is 0."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path


def read_thread(native_id: int) -> tuple[int, int]:
    """For how long it has run, and for how long it has waited in the run queue."""
    with suppress(OSError, ValueError):
        file = os.open(f"/proc/self/task/{native_id}/schedstat", os.O_RDONLY)
        try:
            running, queued, _ = map(int, os.read(file, 100).split())
            return running, queued
        finally:
            os.close(file)
    return 0, 0


def read_throttling() -> int:
    """For how long the process's control group has been held to its quota."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root = Path("/sys/fs/cgroup", controllers)
            # A container sees its own group as the root.
            for folder in (root / group.lstrip("/"), root):
                with suppress(OSError):
                    text = (folder / "cpu.stat").read_text()
                    if found := re.search(r"throttled_(usec|time) (\d+)", text):
                        return int(found[2]) * (1000 if found[1] == "usec" else 1)
    return 0


def read_age() -> int:
    """The time since the process started."""
    with suppress(OSError, ValueError, AttributeError):
        ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) - ticks * 10**9 // os.sysconf(
            "SC_CLK_TCK"
        )
    return 0


def read_idle_time() -> tuple[int, int]:
    """In ticks, of the cores that the process may use: how long they have idled, and in all."""
    with suppress(OSError, AttributeError):
        own = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        ticks = [list(map(int, row[1:9])) for row in rows if row and row[0] in own]
        return sum(row[3] + row[4] for row in ticks), sum(map(sum, ticks))
    return 0, 0


def count_free_cores(before: tuple[int, int]) -> float | None:
    """The mean since `read_idle_time`, within any quota, and shared among the machine's ranks."""
    idle, whole = (new - old for new, old in zip(read_idle_time(), before))
    if not whole:
        return None
    free = len(os.sched_getaffinity(0)) * idle / whole
    with suppress(OSError, ValueError):  # without a quota, it says `max`
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        free = min(free, max(quota / period - 1, 0))
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return round(free / (int(ranks) or 1 if ranks.isdecimal() else 1), 1)
