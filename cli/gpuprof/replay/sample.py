"""The part of a trace that is replayed: each process's steady steps, or a typical run of them."""

from dataclasses import dataclass, replace

from gpuprof.measure.overhead import NEVER
from gpuprof.measure.rank import Rank
from gpuprof.replay.loading import find_loading, measure_per_step
from gpuprof.trace.arrays import Ints, Mask, np, split_by
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.model import Trace

_FEWEST_STEPS = 2  # beside the one that leads into them


@dataclass(frozen=True)
class Sample:
    """One process's events."""

    trace: Trace
    rank: int | None
    pid: int
    steps: int  # that it was chosen from
    kernels: list[str]  # the names in the whole trace
    loading_ns: float | None  # in the mean of those steps, unless it has them all
    overhead: Union = NEVER  # the profiler's
    is_overhead_whole: bool = False  # if not, a replay takes out only as much as it must

    @property
    def events(self) -> int:
        return self.trace.calls.height + self.trace.activities.height


def sample_rank(rank: Rank, most_events: int, *, is_alone: bool) -> list[Sample]:
    samples = take_samples(rank.index, rank.steps, most_events, rank.number, is_alone=is_alone)
    whole = rank.whole_overhead
    overhead = rank.overhead if whole is None else whole
    return [replace(s, overhead=overhead, is_overhead_whole=whole is not None) for s in samples]


def take_samples(
    index: Index, steps: Events, most_events: int, rank: int | None = None, *, is_alone: bool = True
) -> list[Sample]:
    """Beside other ranks, which must choose alike, a long trace gives its middle steps."""
    processes, work, samples = _find_processes(index), index.work, []
    for process in processes:
        every = chosen = steps[steps.process == process]
        masks = {
            "calls": index.calls.process == process,
            "activities": work.process == process,
            "spans": index.all_spans.process == process,
        }
        kernels, loading_ns = work[masks["activities"] & work.has_kind("kernel", "graph")], None
        if len(every):
            calls, activities, spans = (int(mask.sum()) for mask in masks.values())
            count = int((index.steps.process == process).sum())
            room = most_events // len(processes) * count // max(calls + activities, spans // 4, 1)
            chosen = every[_choose_steps(every, room, is_alone and len(processes) == 1)]
            for mask, is_during in zip(masks.values(), _find_during(index, chosen), strict=True):
                mask &= is_during
        if len(chosen) < len(every):
            home = int(index.find_home(every.thread[:1])[0])
            loading_ns = measure_per_step(find_loading(index, home).during, every)
        trace = index.filter_rows(masks | {"steps": np.isin(index.steps.rows, chosen.rows)}).trace
        trace = replace(trace, samples=trace.samples.clear(), paging=trace.paging.clear())
        pid = next(pid for pid, number in index.threads.pids.items() if number == process)
        names = [kernels.names[name] for name in kernels.used_names]
        samples.append(Sample(trace, rank, pid, len(every), names, loading_ns))
    return samples


def _find_processes(index: Index) -> list[int]:
    """The processes that have steps, or else GPU work, or else anything: not a loader's workers."""
    spans = index.spans("op", "module", "range", "python")
    for events in (index.steps, index.work, index.calls, spans):
        if len(events):
            return [process for process, _ in split_by(events.process)]
    return []


def _choose_steps(steps: Events, room: int, is_typical: bool) -> Ints:
    """The first only leads into the others, so that the queues are as full as they were."""
    # A power of two, so that ranks of about one size agree, and steps that alternate even out.
    count = max(1 << max(room.bit_length() - 1, 0), _FEWEST_STEPS)
    if max(room, count + 1) >= len(steps):
        return np.arange(len(steps))
    first = (len(steps) - count - 1) // 2
    if is_typical:
        sums = np.cumsum(steps.length)
        means = (sums[count:] - sums[:-count]) / count
        first = int(np.abs(means - steps.length.mean()).argmin())
    return np.arange(first, first + count + 1)


def _find_during(index: Index, steps: Events) -> tuple[Mask, Mask, Mask]:
    """Calls, work and spans. Work that was already queued stays, without its launch."""
    since = min(steps.column("host_start").min(), steps.start.min())
    until = steps.column("host_end").max()
    calls, work, spans = index.calls, index.work, index.all_spans
    is_asked = np.where(work.is_launched, work.launch_start < until, work.start < steps.end.max())
    return (
        (calls.start >= since) & (calls.start < until),
        is_asked & (work.end >= since),
        (spans.end >= since) & (spans.start < until),
    )
