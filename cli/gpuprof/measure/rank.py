"""One rank of a job, and each of its GPUs: what sections and findings look at.

The analysed time is that of the steady steps where there are any, and otherwise the whole span.
"""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import TypeVar

from gpuprof.measure.breakdown import Breakdown
from gpuprof.measure.claims import IdleTally, tally_idle
from gpuprof.measure.collectives import SEND_RECEIVE, list_collectives
from gpuprof.measure.host_activity import HostActivity
from gpuprof.measure.host_time import HostTime
from gpuprof.measure.idle import Gaps, IdlePieces
from gpuprof.measure.overhead import NEVER, find_overhead, find_whole_overhead
from gpuprof.measure.scale import Scale
from gpuprof.measure.settings import find_settings
from gpuprof.measure.whole_run import WholeRun, read_run
from gpuprof.protocol.labels import STEP_PREFIX
from gpuprof.protocol.settings import Settings
from gpuprof.trace.arrays import Ints, Mask, np, split_by
from gpuprof.trace.events import Events, Work
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.lines import Lines, Source
from gpuprof.trace.selection import split_by_rank
from gpuprof.trace.steps import find_first_record
from gpuprof.trace.tracks import Layer

_NEARLY = 0.9  # of a step

# By the name of the budget's part: which pieces of idle time belong to it. The first claim wins.
Claimants = Mapping[str, Callable[[IdlePieces, "Gpu"], Mask]]


_Result = TypeVar("_Result")


class Rank:
    def __init__(
        self, index: Index, number: int | None, claimants: Claimants, position: int = 0
    ) -> None:
        """`position` is its place among the ranks that were given."""
        self.index, self.trace, self.steps = index, index.trace, index.steady_steps
        self.number, self.claimants, self.position = number, claimants, position
        self.scale = Scale.of(self.steps)

    @property
    def lines(self) -> Lines:
        return self.index.once(Lines)

    @property
    def settings(self) -> Settings:
        return self.index.once(find_settings)

    def close(self) -> None:
        """Drop the GPUs, whose references to the rank would keep its trace in memory."""
        for name in ("gpus", "all_gpus", "idlest_gpu"):
            vars(self).pop(name, None)

    @cached_property
    def host(self) -> HostActivity:
        return HostActivity(self.index)

    @cached_property
    def run(self) -> WholeRun | None:
        """What the agent saw of the same steps outside the capture."""
        pids = set(self.steps.column("pid").tolist())
        are_its = self.steps.matches(f"^{STEP_PREFIX}")
        if len(pids) != 1 or not (are_its.all() and self.trace.is_continuous):
            return None
        journal = next((own for own in self.trace.journals if own.pid in pids), None)
        return read_run(journal, self.number) if journal else None

    @cached_property
    def overhead(self) -> Union:
        if not self.run:
            return NEVER
        busy = self.idlest_gpu.parts.busy if self.idlest_gpu else NEVER
        return find_overhead(self.index, self.steps, self.run.typical_ns, busy)

    @cached_property
    def whole_overhead(self) -> Union | None:
        """With the part that the GPU hides, in a job whose host is known to run ahead.

        That part changes no step, but a quicker GPU would lay it bare.
        """
        if not (self.run and self.run.host_ns and self.idlest_gpu):
            return None
        real, steps = self.run.typical_ns, self.steps
        busy = np.median(self.idlest_gpu.parts.busy.within(steps.start, steps.end))
        if not self.run.host_ns < _NEARLY * real <= busy:
            return None
        return find_whole_overhead(self.index, steps, self.run.host_ns)

    @cached_property
    def real_steps(self) -> Ints:
        """The steps' durations without the profiler's overhead."""
        bounds = self.steps.start, self.steps.end
        busy = self.idlest_gpu.parts.busy if self.idlest_gpu else NEVER
        return self.steps.length - (busy | self.overhead).within(*bounds) + busy.within(*bounds)

    @cached_property
    def host_time(self) -> HostTime:
        return HostTime(self.index, self.steps, self.overhead)

    @cached_property
    def all_gpus(self) -> list["Gpu"]:
        work = self.index.work
        return [Gpu(self, device, work[own]) for device, own in split_by(work.column("device"))]

    @cached_property
    def gpus(self) -> list["Gpu"]:
        """The GPUs that have work in the analysed time."""
        return [gpu for gpu in self.all_gpus if len(gpu.work)]

    @cached_property
    def idlest_gpu(self) -> "Gpu | None":
        """One host starves all its GPUs at once. A GPU that is hardly used is not starved."""
        most = max((gpu.times["busy_ns"] for gpu in self.gpus), default=0)
        used = (gpu for gpu in self.gpus if gpu.times["busy_ns"] >= most / 10)
        return max(used, key=lambda gpu: gpu.times["idle_ns"], default=None)

    @cached_property
    def host_bounds(self) -> tuple[int, int]:
        steps = self.steps
        if len(steps):
            return int(steps.start.min()), int(steps.end.max())
        return self.trace.extent or (0, 0)

    @property
    def analysed_ns(self) -> int:
        start, end = self.host_bounds
        return max((gpu.end - gpu.start for gpu in self.gpus), default=end - start)

    @cached_property
    def is_work_analysed(self) -> Mask:
        """For each row of GPU work, whether it ran in the analysed time."""
        found = np.zeros(len(self.index.work), dtype=bool)
        for gpu in self.gpus:
            found[gpu.work.rows] = True
        return found

    @property
    def busiest_gpu(self) -> "Gpu | None":
        return max(self.gpus, key=lambda gpu: len(gpu.work), default=None)

    def measure_on_host(self, during: Union) -> int:
        """How much of the analysed time lies in these stretches, without the profiler's own."""
        return int((during - self.overhead).within(*map(np.atleast_1d, self.host_bounds)).sum())

    def is_analysed(self, spans: Events) -> Mask:
        """Which of the host's events belong to the steps, if there are any."""
        steps = self.steps
        if not len(steps):
            return np.ones(len(spans), dtype=bool)
        first, last = steps.column("host_start").min(), steps.column("host_end").max()
        return np.asarray((spans.start >= first) & (spans.start < last))


class Gpu:
    def __init__(self, rank: Rank, device: int, all_work: Work) -> None:
        self.rank, self.device, self.all_work = rank, device, all_work
        self.known = rank.trace.devices.get(device)
        self.parts = Breakdown(rank.index, all_work)
        steps = rank.steps
        self.steps = steps[np.isin(steps.process, np.flatnonzero(np.bincount(all_work.process)))]
        self.span = self.start, self.end = self.parts.start, self.parts.end
        if len(self.steps):
            self.start, self.end = int(self.steps.start.min()), int(self.steps.end.max())
        else:
            self.start = max(self.start, find_first_record(rank.index, all_work))
        if rank.trace.is_cut_to_steps:
            self.span = min(self.span[0], self.start), self.span[1]
        self.work = self.keep_analysed(all_work)
        self.times = self.parts.split_one(self.start, self.end)
        self.scale = Scale.of(self.steps)

    @property
    def analysed_ns(self) -> int:
        return self.end - self.start if self.rank.trace.is_continuous else self.times["busy_ns"]

    @property
    def busy_share(self) -> float:
        return self.times["busy_ns"] / max(self.analysed_ns, 1)

    def keep_analysed(self, work: Work) -> Work:
        if not len(self.steps) and self.start == self.parts.start:
            return work
        return work[(work.start < self.end) & (work.end > self.start)]

    def measure(self, work: Work, hidden_by: Union | None = None) -> int:
        """The analysed time for which some of this work ran, and nothing hid it."""
        during = work.unite()
        start, end = (times.clip(self.start, self.end) for times in (during.start, during.end))
        hidden = int(hidden_by.within(start, end).sum()) if hidden_by else 0
        return int((end - start).sum()) - hidden

    def locate(self, work: Work) -> Source | None:
        return self.rank.lines.locate_launches(work)

    @cached_property
    def step_markers(self) -> Layer:
        """By process, when the host was inside a step's range."""
        steps = self.steps
        return Layer(steps.process, steps.column("host_start"), steps.column("host_end"))

    @cached_property
    def median_work_ns(self) -> float:
        return float(np.median(self.work.length))

    @cached_property
    def communication(self) -> tuple[Work, Work]:
        """The GPU's collectives, and its sends and receives."""
        kernels = self.keep_analysed(self.parts.communication)
        if not len(kernels):
            return kernels, kernels
        direct = self.rank.index.once(list_collectives).filter(kind=SEND_RECEIVE)
        is_direct = np.isin(kernels.rows, direct["row"].to_numpy())
        return kernels[~is_direct], kernels[is_direct]

    @cached_property
    def gaps(self) -> Gaps:
        index, host = self.rank.index, self.rank.host
        return Gaps(
            index, host, self.work, self.parts.busy, (self.start, self.end), self.rank.overhead
        )

    @cached_property
    def idle(self) -> IdleTally:
        """Stretches that a selection cut out are not idle."""
        if not self.rank.trace.is_continuous:
            return IdleTally()
        rules = {part: partial(_ask, claims, self) for part, claims in self.rank.claimants.items()}
        return tally_idle(self.gaps, rules, self.steps, self.span, self.rank.lines)


def _ask(claims: Callable[[IdlePieces, Gpu], Mask], gpu: Gpu, pieces: IdlePieces) -> Mask:
    return claims(pieces, gpu)


def visit_ranks(
    index: Index,
    position: int,
    visit: Callable[[Rank], _Result],
    claimants: Claimants | None = None,
) -> list[_Result]:
    """Call a function on each of a file's ranks. `position` is the rank if it gives none."""
    results: list[_Result] = []
    for number, part in split_by_rank(index, position):
        with closing(Rank(part, number, claimants or {}, position + len(results))) as rank:
            results.append(visit(rank))
    return results
