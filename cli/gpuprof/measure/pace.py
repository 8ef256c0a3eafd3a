"""How long a job's step takes, and which ranks wait for which. Every command asks here."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median_low

import msgspec
import polars as pl

from gpuprof.measure.collectives import has_collectives, place_in_job
from gpuprof.measure.meetings import pair_collectives
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import LARGE_SHARE, THRESHOLD
from gpuprof.measure.whole_run import NOTICEABLE, WholeRun
from gpuprof.protocol.settings import Settings
from gpuprof.trace import intervals
from gpuprof.trace.arrays import np, split_by
from gpuprof.trace.names import without_parameters

_HARDLY_WAITS = 0.15  # of the longest wait
_CLEAR_MAJORITY = 0.6  # of all waiting; below that, the ranks merely take turns
_WAITS = ("rank", "late_rank", "wait_ns", "exposed_ns", "skew_ns", "calls")


@dataclass(frozen=True)
class Timing:
    """What the pace needs of one of a rank's files."""

    rank: int | None
    steps: list[list[int]]  # the steady ones' durations, for each process
    analysed_ns: int
    compute_ns: int
    sending_ns: int  # in sends and receives that no compute hides
    collectives: pl.DataFrame | None
    run: WholeRun | None
    real_steps: list[int]  # with a run: the steady ones without the profiler's overhead
    is_selected: bool
    settings: Settings


class CollectiveWait(msgspec.Struct, frozen=True):
    name: str
    wait_ns: int
    calls: int


class Straggler(msgspec.Struct, frozen=True):
    """Times are the other ranks' mean. A pipeline's slow stage has no collectives."""

    rank: int
    ranks: list[int]
    wait_ns: int
    exposed_ns: int  # with no compute beside it
    collectives: list[CollectiveWait]


def measure_timing(rank: Rank) -> Timing:
    steps, gpu = rank.steps, rank.busiest_gpu
    is_in_job = rank.number is not None and has_collectives(rank.trace)
    return Timing(
        rank.number,
        [steps.length[rows].tolist() for _, rows in split_by(steps.process)],
        rank.analysed_ns,
        gpu.times["compute_ns"] if gpu else 0,
        gpu.measure(gpu.communication[1], gpu.parts.compute) if gpu else 0,
        _list_collectives(rank) if is_in_job else None,
        rank.run,
        rank.real_steps.tolist() if rank.run else [],
        rank.trace.is_cut_to_steps,
        rank.settings,
    )


def _list_collectives(rank: Rank) -> pl.DataFrame:
    """All are paired, but only those count that its busiest GPU ran in the analysed time."""
    index, gpu = rank.index, rank.busiest_gpu
    calls = place_in_job(index, rank.number, 0)
    rows = calls["row"].to_numpy()
    events = (index.work if len(index.work) else index.all_spans)[rows]
    if gpu:
        counts = np.isin(rows, gpu.work.rows)
        exposed = events.length - gpu.parts.compute.within(events.start, events.end)
    else:  # gloo's overlap each other on its worker threads
        counts = rank.is_analysed(events)
        exposed = events.end - events.on_processes.compute(intervals.fresh_starts)
    # The captures of a job's ranks begin with its first step, but not at one time.
    opening = rank.steps[rank.steps.column("index") == 0]
    is_opening = events.start < opening.end.min() if len(opening) else counts & False
    since = events.end - (opening.start.min() if len(opening) else 0)
    return calls.with_columns(counts=counts, exposed_ns=exposed, is_opening=is_opening, since=since)


class Pace:
    def __init__(self, timings: Sequence[Timing]) -> None:
        self.timings = timings

    @cached_property
    def steps(self) -> list[float]:
        """The steady steps of the slowest process, which sets the job's pace."""
        by_process: defaultdict[tuple[int | None, int], list[float]] = defaultdict(list)
        for timing in self.timings:
            for number, durations in enumerate(timing.steps):
                by_process[timing.rank, number] += durations
        for (rank, _), steps in by_process.items():
            steps[0] -= self.skews[rank]
        return max(by_process.values(), key=fmean, default=[])

    @property
    def step_ns(self) -> float | None:
        return fmean(self.steps) if self.steps else None

    @cached_property
    def _slowest_run(self) -> Timing | None:
        timings = [timing for timing in self.timings if timing.steps]
        if not all(timing.run for timing in timings):
            return None
        return max(
            timings, key=lambda timing: (timing.run and timing.run.step_ns) or 0, default=None
        )

    @property
    def run(self) -> WholeRun | None:
        """That of the slowest rank, if every rank's is known."""
        return self._slowest_run.run if self._slowest_run else None

    @property
    def settings(self) -> Settings:
        return self.timings[0].settings

    @property
    def captured_ns(self) -> float | None:
        """What the mean captured step would have taken without the profiler, if that is known."""
        own = self._slowest_run
        return fmean(own.real_steps) - self.skews[own.rank] / len(own.real_steps) if own else None

    @property
    def has_ordinary_steps(self) -> bool:
        """Whether the captured steps stand for the run's: they are not chosen, and none is rare."""
        own = self._slowest_run
        if not own or not own.run or own.is_selected:
            return False
        return (
            max(own.real_steps[0] - self.skews[own.rank], *own.real_steps[1:], 0) <= own.run.slow_ns
        )

    @property
    def real_ns(self) -> float | None:
        """The step that predictions start from."""
        if self.run and self.has_ordinary_steps:
            return self.run.step_ns
        return self.captured_ns or self.step_ns

    @property
    def unseen_loading_ns(self) -> float:
        """The wait for data by which an ordinary step is slower than the captured ones."""
        if not (self.run and self.captured_ns and self.has_ordinary_steps):
            return 0
        missed = min(self.run.step_ns - self.captured_ns, self.run.loading_ns)
        return missed if missed > NOTICEABLE * self.run.step_ns else 0

    @cached_property
    def skews(self) -> Counter[int | None]:
        """How long each rank waited in its first collective for others to begin capturing."""
        return self.add_waits("rank", "skew_ns")

    @cached_property
    def waits(self) -> pl.DataFrame:
        """By the `rank` that waited, the `late_rank` that it waited for, and the kernel's
        `name`."""
        frames = [t.collectives for t in self.timings if t.collectives is not None]
        if len(frames) < 2:
            return pl.DataFrame(schema={"name": pl.String} | dict.fromkeys(_WAITS, pl.Int64))
        # Without a clock, a rank's files follow each other as they were given.
        frames = [frame.with_columns(pl.col("file") + n) for n, frame in enumerate(frames)]
        wait, since = pl.col("wait_ns"), pl.col("since")
        is_first = pl.col("is_opening") & (pl.int_range(pl.len()).over("member") == 0)
        later_wait = wait.filter(~pl.col("is_opening")).mean().over("member", "kernel").fill_null(0)
        skew = pl.min_horizontal(since - since.min().over("meeting"), wait - later_wait).clip(0)
        paired = (
            pair_collectives(pl.concat(frames))
            .filter(wait.is_not_null())
            .sort("file", pl.col("start") + pl.col("epoch_ns").fill_null(0))
            .with_columns(is_first=is_first)
            .with_columns(skew_ns=(skew * pl.col("is_first").all().over("meeting")).cast(pl.Int64))
            .with_columns(wait - pl.col("skew_ns"))
            .filter("counts", pl.col("rank") != pl.col("late_rank"))
        )
        names = {name: without_parameters(name) for name in paired["kernel"].unique()}
        return paired.group_by("rank", "late_rank", name=pl.col("kernel").replace(names)).agg(
            pl.col("wait_ns", "skew_ns").sum(),
            exposed_ns=pl.min_horizontal(wait, "exposed_ns").sum(),
            calls=pl.len().cast(pl.Int64),
        )

    def add_waits(self, by: str, column: str = "wait_ns") -> Counter[int | None]:
        return Counter(dict(self.waits.group_by(by).agg(pl.col(column).sum()).rows()))

    @cached_property
    def straggler(self) -> Straggler | None:
        """The rank that is last most, with any that are about as late."""
        analysed, compute, sending = (Counter[int | None]() for _ in range(3))
        for timing in self.timings:
            analysed[timing.rank] += timing.analysed_ns
            compute[timing.rank] += timing.compute_ns
            sending[timing.rank] += timing.sending_ns
        stages = [rank for rank, ns in analysed.items() if sending[rank] >= THRESHOLD * ns > 0]
        late = None
        if len(stages) >= len(analysed) / 2:
            late = _find_slow_stage({r: compute[r] for r in +sending if r is not None})
        late = late or self._find_late_ranks()
        return late if late and late.exposed_ns >= THRESHOLD * max(analysed.values()) else None

    def split_ranks(self) -> tuple[list[int], list[int]]:
        """The late ranks, the latest first, and the early ones."""
        waited, caused = (self.add_waits(by, "exposed_ns") for by in ("rank", "late_rank"))
        ranks = sorted(rank for rank in {*waited, *caused} if rank is not None)
        latest, longest = max(reversed(ranks), key=caused.__getitem__), max(waited.values())
        early = [r for r in ranks if waited[r] > _HARDLY_WAITS * longest and r != latest]
        late = [r for r in ranks if (caused[r] or r in waited) and r not in (*early, latest)]
        return [latest, *late], early

    def _find_late_ranks(self) -> Straggler | None:
        if not (everyone_ns := int(self.waits["exposed_ns"].sum())):
            return None
        late, early = self.split_ranks()
        waits = self.waits.filter(pl.col("late_rank").is_in(late), pl.col("rank").is_in(early))
        if (exposed := int(waits["exposed_ns"].sum())) <= _CLEAR_MAJORITY * everyone_ns:
            return None
        means = waits.group_by("name").agg(pl.col("wait_ns", "calls").sum() // len(early))
        rows = [
            CollectiveWait(*row) for row in means.sort("wait_ns", "name", descending=True).rows()
        ]
        wait = sum(row.wait_ns for row in rows)
        return Straggler(late[0], sorted(late), wait, exposed // len(early), rows)


def _find_slow_stage(compute: dict[int, int]) -> Straggler | None:
    """In a pipeline every stage waits, so the waits do not say which is slow. Its compute does."""
    if len(compute) < 2:
        return None
    (most, slowest), usual = max((ns, r) for r, ns in compute.items()), median_low(compute.values())
    if most <= (1 + LARGE_SHARE) * usual:
        return None
    alike = sorted(r for r, ns in compute.items() if ns >= most - (most - usual) * _HARDLY_WAITS)
    return Straggler(slowest, alike, most - usual, most - usual, [])
