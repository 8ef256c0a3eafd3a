"""How much more memory this process may take."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuprof import units
from gpuprof.errors import GpuprofError

_VARIABLE = "GPUPROF_MEMORY_MIB"
_NEGLIGIBLE_BYTES = 128 << 20
_WORKER_BYTES = 150 << 20  # Python, Polars and a stretch of text
# A control group's limit, and its statistic of the memory that cannot be reclaimed.
_VERSIONS = {"memory.max": "anon", "memory.limit_in_bytes": "total_rss"}


def require_room(needed: int, name: str, fix: str) -> None:
    """The kernel gives no warning: it kills."""
    if needed < _NEGLIGIBLE_BYTES and _VARIABLE not in os.environ:
        return
    if needed > (available := measure_available()):
        raise GpuprofError(
            f"{name} needs about {units.size(needed)} of memory for this, and "
            f"{units.size(max(available, 0))} is available. {fix} To try anyway, set {_VARIABLE} "
            "to a larger number."
        )


def measure_available() -> int:
    import psutil

    if (given := os.environ.get(_VARIABLE, "")).isdecimal():
        return int(given) << 20
    rooms = [psutil.virtual_memory().available + psutil.swap_memory().free]
    rooms += [limit - taken for limit, taken in _list_groups()]
    used = psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            rooms.append(most - taken)
    return int(min(rooms))


def count_affordable_workers(bytes_each: int, kept_bytes: int = 0) -> int:
    return max(measure_available() - kept_bytes, 0) // (_WORKER_BYTES + bytes_each)


def find_limit() -> int | None:
    """The tightest that was set for this process, if that is below the machine's own."""
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [limit for limit, _ in _list_groups()]
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min((limit for limit in limits if 0 <= limit < whole), default=None)


def _list_groups() -> Iterator[tuple[int, int]]:
    """Each limit and its use. Containers and Slurm set one on a job's control group, or above."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            own = Path("/sys/fs/cgroup", controller, group.lstrip("/"))
            for folder in (own, *own.parents):
                for limit, statistic in _VERSIONS.items():
                    with suppress(OSError, ValueError, KeyError):
                        figures = dict(
                            map(str.split, (folder / "memory.stat").read_text().splitlines())
                        )
                        yield int((folder / limit).read_text()), int(figures[statistic])
