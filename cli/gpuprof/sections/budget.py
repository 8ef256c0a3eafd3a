"""The analysed time of each GPU, or else of each rank's host, in parts that add up exactly."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpuprof.measure.breakdown import COMPUTE, TITLES
from gpuprof.measure.claims import SET_UP, Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.sections.base import PACE, Conclusions, Section, add_up, derive, sort_by_rank
from gpuprof.trace.arrays import np
from gpuprof.trace.names import REPEAT

UNEXPLAINED, LOST_RECORDS, IDLE_IN_SET_UP = "unexplained", "lost records", f"idle: {SET_UP}"
OVERHEAD = Cause.PROFILER, f"idle: {Cause.PROFILER}"
_UNCLAIMED = {Cause.LATENCY: "idle: launch latency", Cause.LOST_RECORDS: LOST_RECORDS}


class Portion(msgspec.Struct, frozen=True):
    name: str
    ns: int


class Budget(msgspec.Struct, frozen=True):
    rank: int | None
    device: int | None  # None for the host
    total_ns: int
    steps: int
    outside_ns: int  # of the trace, before and after the analysed time
    parts: list[Portion]
    set_up_ns: int = 0  # before the analysed time, and what is paid once within it
    after_ns: int = 0  # that follows the analysed time
    misses_most_work: bool = False  # which lies outside the ranges that were taken for steps
    set_up_busy_ns: int = 0  # the GPU's work before the analysed time,
    after_busy_ns: int = 0  # and after it
    profiler_ns: int = 0  # its part of the total, where the step without it is known

    @property
    def real_ns(self) -> int:
        return self.total_ns - self.profiler_ns

    @property
    def leaves_out_a_phase(self) -> bool:
        is_long = self.after_ns > self.total_ns / 2
        return is_long and self.after_busy_ns > LARGE_SHARE * self.add(COMPUTE)

    def add(self, *names: str) -> int:
        return sum(part.ns for part in self.parts if part.name in names)

    def share_of(self, *names: str) -> float:
        return self.add(*names) / (self.real_ns or 1)


def _observe(rank: Rank) -> Iterator[Budget]:
    (first, last), every = rank.trace.extent or (0, 0), rank.index.steps
    is_whole = not rank.trace.is_cut_in_time
    is_marked = is_whole and bool(len(every)) and not every.are_named(REPEAT).any()
    for gpu in rank.gpus:
        before, after, busy = max(gpu.start - first, 0), max(last - gpu.end, 0), gpu.parts.busy
        set_up = before * is_whole + gpu.idle.claims.get(SET_UP, Claim()).ns
        misses = is_marked and busy.total > 2 * int(busy.within(every.start, every.end).sum())
        figures = gpu.analysed_ns, gpu.scale.steps, before + after, _list_parts(_split(gpu))
        outside = busy.within(
            np.array([gpu.start - before, gpu.end]), np.array([gpu.start, gpu.end + after])
        )
        yield Budget(rank.number, gpu.device, *figures, set_up, after, misses, *outside.tolist())
    if rank.trace.replays and rank.trace.extent is None:
        total = int(rank.trace.totals["total_ns"].sum())
        yield Budget(rank.number, None, total, 0, 0, _list_parts(Counter(kernels=total)))
    elif not rank.gpus:
        (start, end), times = rank.host_bounds, rank.host_time.split()
        before, after = max(start - first, 0), max(last - end, 0)
        figures = times.total(), len(rank.steps), before + after, _list_parts(times)
        set_up = before * is_whole + times[Cause.COMPILATION]
        yield Budget(rank.number, None, *figures, set_up, after)


def _split(gpu: Gpu) -> Counter[str]:
    parts = Counter({title: gpu.times[key] for key, title in TITLES.items()})
    parts.update({f"idle: {part}": claim.ns for part, claim in gpu.idle.claims.items()})
    for cause, ns in gpu.idle.unclaimed.items():
        parts[_UNCLAIMED.get(cause, UNEXPLAINED)] += ns
    return parts


def _list_parts(times: Counter[str]) -> list[Portion]:
    return [
        Portion(*part) for part in sorted(times.items(), key=lambda p: (-p[1], p[0])) if part[1]
    ]


def _conclude(rows: list[Budget], job: Conclusions) -> list[Budget]:
    """A rank's wait for the others' captures to begin is set-up, and no part of its steps."""
    sums = (
        "total_ns",
        "steps",
        "outside_ns",
        "set_up_ns",
        "after_ns",
        "set_up_busy_ns",
        "after_busy_ns",
    )
    budgets, times = [], {(row.rank, row.device): Counter[str]() for row in rows}
    for row in rows:
        times[row.rank, row.device].update({part.name: part.ns for part in row.parts})
    for row in sort_by_rank(add_up(rows, ("rank", "device"), sums=sums)):
        parts = times[row.rank, row.device]
        name = "communication" if row.device is None else TITLES["exposed_comm_ns"]
        parts[name] -= (skew := min(job[PACE].skews[row.rank], parts[name]))
        row = replace(row, outside_ns=row.outside_ns + skew, set_up_ns=row.set_up_ns + skew)
        row = replace(row, profiler_ns=row.add(*OVERHEAD) if job[PACE].run else 0)
        budgets.append(replace(row, total_ns=row.total_ns - skew, parts=_list_parts(parts)))
    return budgets


SECTION = Section("budget", _observe, _conclude)
SET_UP_TIME = derive("set_up_ns", lambda job: max(row.set_up_ns for row in job[SECTION]))
