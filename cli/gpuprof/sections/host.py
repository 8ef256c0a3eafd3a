"""What the host did: its phases, operators, modules and waits, and what launching costs it."""

from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from gpuprof.measure.rank import Rank
from gpuprof.measure.span_costs import Costs, measure_modules, measure_operators
from gpuprof.protocol.labels import RECOMPUTE
from gpuprof.sections.base import Section, add_up, make_sums, sort_by_rank
from gpuprof.trace.arrays import NONE, find_median, split_by
from gpuprof.trace.classify import stem
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Source
from gpuprof.trace.phases import find_phases
from gpuprof.trace.tracks import Moments


class Phase(msgspec.Struct, frozen=True):
    name: str
    gpu_ns: int
    calls: int
    total_ns: int


class SelfTime(msgspec.Struct, frozen=True):
    name: str
    self_ns: int
    gpu_ns: int
    calls: int
    total_ns: int
    analysed_ns: int  # of its self time


class Sync(msgspec.Struct, frozen=True):
    name: str
    source: Source | None
    calls: int
    total_ns: int


class HostOverhead(msgspec.Struct, frozen=True):
    """These are medians, since a few calls that block swamp a mean."""

    rank: int | None
    launching_operators: int
    dispatch_ns: float | None
    launched_kernels: int
    launch_call_ns: float | None
    launch_delay_ns: float | None
    short_kernel_share: float | None


def _observe_overhead(rank: Rank) -> Iterator[HostOverhead]:
    index, work = rank.index, rank.index.work
    if not work.is_launched.any():
        return
    kernels, ops = work[work.has_kind("kernel") & work.is_launched], index.outermost_ops
    launches = Moments(kernels.thread, kernels.launch_start)
    launching = ops[launches.count_within(ops.thread, ops.start, ops.end) > 0]
    # One graph launch serves many kernels, so it is not theirs to be compared with.
    single = kernels[~index.calls.matches("Graph")[kernels.launch]]
    call_ns = index.calls[single.launch].length
    has_one_clock = all(notice.code != "clock-offset" for notice in rank.trace.notices)
    yield HostOverhead(
        rank=rank.number,
        launching_operators=len(launching),
        dispatch_ns=find_median(launching.length),
        launched_kernels=len(kernels),
        launch_call_ns=find_median(call_ns),
        launch_delay_ns=find_median(kernels.start - kernels.launch_start)
        if has_one_clock
        else None,
        short_kernel_share=float((single.length < call_ns).mean()) if len(single) else None,
    )


def measure_phases(rank: Rank) -> list[Phase]:
    index, phases = rank.index, find_phases(rank.index)
    phases = phases[rank.is_analysed(phases)]
    calls, totals = phases.sum_by_name(), phases.sum_by_name(phases.length)
    on_gpu = phases.sum_by_name(phases.sum_within(index.launches_in_ranges))
    rows = [Phase(stem(name), on_gpu[name], calls[name], totals[name]) for name in calls]
    return add_up([*rows, *_move_to_recompute(index, phases)], ["name"], "total_ns")


def _move_to_recompute(index: Index, phases: Events) -> Iterator[Phase]:
    """Rows that take recomputation out of the phases around it, on whichever thread it ran."""
    ranges = index.spans("range")
    again = ranges[ranges.has_name(RECOMPUTE.__eq__)]
    around = phases.name_at(
        phases.on_threads.find_innermost(index.find_home(again.thread), again.start)
    )
    costs = zip(
        around, again.sum_within(index.launches).tolist(), again.length.tolist(), strict=True
    )
    for name, gpu_ns, total_ns in costs:
        if name not in (None, RECOMPUTE):
            yield Phase(RECOMPUTE, gpu_ns, 1, total_ns)
            yield Phase(stem(name or ""), -gpu_ns, 0, -total_ns)


def _observe_self_times(
    measure: Callable[[Index], tuple[Events, Costs]], rank: Rank
) -> list[SelfTime]:
    spans, costs = measure(rank.index)
    analysed = costs["self_ns"] * rank.is_analysed(spans)
    columns = costs["self_ns"], costs["gpu_ns"], None, spans.length, analysed
    sums = list(map(spans.sum_by_name, columns))
    return [SelfTime(name, *(column[name] for column in sums)) for name in sums[0]]


def find_waits(rank: Rank) -> Events:
    waits = rank.index.calls[rank.index.blocks]
    return waits[rank.is_analysed(waits)]


def _observe_syncs(rank: Rank) -> Iterator[Sync]:
    every, lines = find_waits(rank), rank.lines
    for line, positions in split_by(lines.find(every.thread, every.start + every.length // 2)):
        waits, source = every[positions], None if line == NONE else lines.sources[line]
        times = waits.sum_by_name(waits.length)
        yield from (Sync(name, source, n, times[name]) for name, n in waits.sum_by_name().items())


OVERHEAD = Section("host_overhead", _observe_overhead, sort_by_rank, is_slow=True)
PHASES = make_sums("phases", measure_phases, ["name"], "total_ns", is_slow=True)
SYNCS = make_sums("syncs", _observe_syncs, ["name", "source"], "total_ns")
OPERATORS, MODULES = (
    make_sums(name, partial(_observe_self_times, measure), ["name"], "self_ns", is_slow=True)
    for name, measure in (("operators", measure_operators), ("modules", measure_modules))
)
