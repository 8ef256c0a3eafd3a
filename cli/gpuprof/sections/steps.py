"""Each step and its parts, the statistics of the steady ones, and a language model's stages."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, median
from typing import Literal

import msgspec

from gpuprof.measure.host_time import HostTime
from gpuprof.measure.rank import Rank
from gpuprof.sections.base import PACE, Conclusions, Section, derive, sort_by_rank
from gpuprof.trace.arrays import Ints, np


class StepOnDevice(msgspec.Struct, frozen=True):
    device: int
    busy_ns: int
    compute_ns: int
    exposed_comm_ns: int
    exposed_memory_ns: int
    idle_ns: int


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    rank: int | None
    index: int
    duration_ns: int
    host_ns: int
    name: str
    pid: int | None
    start_ns: int
    kind: Literal["prefill", "decode", "mixed"] | None
    steady: bool
    devices: list[StepOnDevice]
    phases: dict[str, int] = {}  # without a GPU, the budget's parts


class Outlier(msgspec.Struct, frozen=True):
    rank: int | None
    index: int
    duration_ns: int


class StepTime(msgspec.Struct, frozen=True):
    """The steady steps. The mean is the slowest rank's, and the rest is of all the ranks."""

    count: int
    mean_ns: float
    unprofiled_ns: float | None  # the mean ordinary step outside the capture
    median_ns: float
    min_ns: int
    max_ns: int
    stddev_ns: float
    outliers: list[Outlier]


class Stage(msgspec.Struct, frozen=True):
    kind: str
    steps: int  # of one rank
    median_ns: float
    mean_ns: float
    per_token_ns: float | None  # a decode step gives each request one token. It is the median


def find_outliers(durations: Ints) -> list[int]:
    """The steps over 3.5 robust deviations, and a fifth, from the median; the furthest first."""
    middle = float(np.median(durations))
    distance = np.abs(durations - middle)
    allowed = max(3.5 * 1.4826 * float(np.median(distance)), middle / 5)
    rows = np.flatnonzero((distance > allowed) & (len(durations) >= 4)).tolist()
    return sorted(rows, key=lambda row: -distance[row])


def _observe(rank: Rank) -> Iterator[tuple[str, Step]]:
    every, devices = rank.index.steps, defaultdict[int, list[StepOnDevice]](list)
    for gpu in rank.gpus:
        steps = every[np.isin(every.process, gpu.steps.process)]
        for row, parts in zip(steps.rows, gpu.parts.split(steps.start, steps.end), strict=True):
            devices[int(row)].append(StepOnDevice(gpu.device, **parts))
    phases = {}
    if not rank.gpus:
        time = (
            rank.host_time
            if len(every) == len(rank.steps)
            else HostTime(rank.index, every, rank.overhead)
        )
        phases = time.split_by_step()
    for row, step in enumerate(rank.trace.steps.iter_rows(named=True)):
        times = step["end"] - step["start"], step["host_end"] - step["host_start"]
        facts = step["name"], step["pid"], step["start"], step["kind"], step["is_steady"]
        found = Step(rank.number, step["index"], *times, *facts, devices[row], phases.get(row, {}))
        yield rank.trace.source, found


def _conclude(rows: list[tuple[str, Step]], job: Conclusions) -> list[Step]:
    return sort_by_rank([job.place(*row) for row in rows])


def _measure_time(job: Conclusions) -> StepTime | None:
    if (mean := job[PACE].step_ns) is None:
        return None
    steady, odd = [step for step in job[SECTION] if step.steady], []
    skews = job[PACE].skews
    durations = np.array([s.duration_ns - (0 if s.index else skews[s.rank]) for s in steady])
    for kind in dict.fromkeys(step.kind for step in steady):
        alike = [step for step in steady if step.kind == kind]
        odd += [alike[row] for row in find_outliers(np.array([s.duration_ns for s in alike]))]
    return StepTime(
        count=len(steady),
        mean_ns=mean,
        unprofiled_ns=run.step_ns if (run := job[PACE].run) else None,
        median_ns=float(np.median(durations)),
        min_ns=int(durations.min()),
        max_ns=int(durations.max()),
        stddev_ns=float(durations.std(ddof=1)) if len(steady) > 1 else 0.0,
        outliers=[Outlier(step.rank, step.index, step.duration_ns) for step in odd],
    )


def _list_stages(job: Conclusions) -> list[Stage]:
    stages = []
    for kind in ("prefill", "mixed", "decode"):
        if steps := [step for step in job[SECTION] if step.kind == kind and step.steady]:
            times, ranks = [step.duration_ns for step in steps], len({step.rank for step in steps})
            per_token = median(times) if kind == "decode" else None
            stages.append(
                Stage(kind, round(len(steps) / ranks), median(times), fmean(times), per_token)
            )
    return stages


SECTION = Section("steps", _observe, _conclude)
TIME, STAGES = derive("step_time", _measure_time), derive("inference", _list_stages)
