"""Cutting a trace down to some steps, a stretch of time, a range, a device or a rank."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl

from gpuprof import units
from gpuprof.errors import GpuprofError
from gpuprof.trace import markers, steps
from gpuprof.trace.arrays import UNKNOWN, Ints, Mask, np, split_by, to_array
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.model import Notice, Part, Trace
from gpuprof.trace.names import list_spellings
from gpuprof.trace.tracks import Layer, Moments
from gpuprof.wording import counted, spell


class NotInTraceError(GpuprofError):
    """The trace lacks what was selected. Among several, another may have it."""


@dataclass(frozen=True)
class Selection:
    steps: tuple[int, int | None] | None = None  # the first and the last, counted from 0
    range: str | None = None
    device: int | None = None
    step_marker: str | None = None
    times: tuple[int, int | None] | None = None  # on the timeline's clock

    @property
    def parts(self) -> Part:
        """What must be read to apply it."""
        if self.times:
            return Part.EVENTS  # any of which may be the first, where the clock starts
        if self.steps or self.range or self.step_marker:
            return Part.ATTRIBUTION | Part.PLACES
        return Part(0) if self.device is None else Part.ACTIVITIES | Part.PLACES

    def apply(self, index: Index) -> Index:
        trace = index.trace
        if self.parts and trace.extent is None and trace.totals.height:
            raise NotInTraceError(
                trace.explain_summary(
                    "so nothing can be selected from it",
                    f"Leave out {spell('--step, --from, --range and the like')}.",
                )
            )
        if Part.SPANS in self.parts:
            index = steps.add_steps(index, self.step_marker)
            if self.step_marker or index.trace.all_steps.is_empty():
                index = Index(replace(index.trace, all_steps=index.trace.steps))
        if self.steps:
            index = select_steps(index, *self.steps)
        if self.times:
            index = _select_times(index, *self.times)
        if self.range:
            index = _select_range(index, self.range)
        return index if self.device is None else _select_device(index, self.device)


def may_be_front_end(trace: Trace) -> bool:
    """A server may profile its process that takes requests, which is none of the job's ranks."""
    has_gpu_work = trace.activities.height or "gpu" in trace.totals["table"]
    return not has_gpu_work and trace.rank is None and not trace.process_ranks


def split_by_rank(index: Index, position: int) -> Iterator[tuple[int | None, Index]]:
    """One file can hold a whole job. `position` is the rank if none is known.

    Beside several ranks, the processes that use a GPU without a rank come last, as rank None.
    """
    trace = index.trace
    ranks = sorted(set(trace.process_ranks.values()))
    if len(ranks) < 2:
        yield next(iter([*ranks, position if trace.rank is None else trace.rank])), index
        return
    pids = {rank: [p for p, r in trace.process_ranks.items() if r == rank] for rank in ranks}
    others = list(
        set(to_array(trace.activities["pid"].unique()).tolist()) - set(trace.process_ranks)
    )
    tables = {**trace.timed_tables, "samples": trace.samples, "steps": trace.steps}
    tables |= {"stacks": trace.stacks, "allocations": trace.allocations}
    columns = {name: to_array(table["pid"]) for name, table in tables.items()}
    for rank, own in (*pids.items(), (None, others)):
        if own:
            masks = {name: np.isin(pid, own) for name, pid in columns.items()}
            yield rank, index.filter_rows(masks)


def select_steps(index: Index, first: int = 0, last: int | None = None) -> Index:
    """What the host did from the end of the step before these, and all that it launched.

    A selection is taken as given, so all its steps count as steady.
    """
    trace, every = index.trace, index.steps
    number, host_end = every.column("index"), every.column("host_end")
    is_chosen = (number >= first) & (True if last is None else number <= last)
    if not is_chosen.any():
        count, least = len(np.unique(number)), number.min() if len(number) else 0
        has = f"has {counted(count, 'step')}, numbered from {least}. Choose one of those."
        none = f"has no steps. Name the range that is one with {spell('--step-marker')}."
        raise NotInTraceError(f"{trace.source} {has if count else none}")
    since = every.column("host_start").copy()
    for _, own in split_by(every.process):
        since[own[1:]] = np.minimum(np.maximum.accumulate(host_end[own])[:-1], since[own[1:]])
    chosen, work, spans = every[is_chosen], index.work, index.all_spans
    on_host = Layer(chosen.process, since[is_chosen], host_end[is_chosen])
    is_work = on_host.covers(work.process, work.launch_start)
    if not work.is_launched.all():  # work with no launch goes by when it ran
        is_work |= ~work.is_launched & chosen.on_processes.covers(work.process, work.start)
    # An epoch that starts with the first chosen step would bring all its time along.
    is_span = on_host.covers(spans.process, spans.start)
    other_ends = Moments(every.process[~is_chosen], host_end[~is_chosen] - 1)
    inside = spans[is_span]
    is_span[is_span] = other_ends.count_within(inside.process, inside.start, inside.end) == 0
    samples, paging = index.wrap(trace.samples), index.wrap(trace.paging)
    masks = {
        "activities": is_work,
        "calls": on_host.covers(index.calls.process, index.calls.start),
        "spans": is_span,
        "samples": on_host.covers(samples.process, samples.column("time")),
        "paging": chosen.on_processes.covers(paging.process, paging.start),
        "steps": is_chosen,
    }
    stacks = _clip_stacks(index, chosen.process, since[is_chosen], host_end[is_chosen])
    masks["allocations"] = _choose_allocations(index, on_host)
    chosen_index = _drop_summaries(index).filter_rows(masks, is_cut_to_steps=True, stacks=stacks)
    return chosen_index.with_steps(chosen_index.trace.steps.with_columns(is_steady=True))


def _select_times(index: Index, since: int, until: int | None) -> Index:
    """The GPU work that ran then, and what the host did from the first launch of that work on."""
    trace, work = index.trace, index.work
    trace.require_start_times("choosing a stretch of time")
    first, last = trace.extent or (0, 0)
    start, end = since - trace.offset_ns, last + 1 if until is None else until - trace.offset_ns

    def is_during(events: Events, start: int) -> Mask:
        return np.asarray((events.start < end) & ((events.end > start) | (events.start == start)))

    if start > last or end <= first:
        bounds = (units.moment(time + trace.offset_ns) for time in (first, last))
        raise NotInTraceError(
            f"{trace.source} runs from {' to '.join(bounds)}. Choose a time in that."
        )
    is_work = is_during(work, start)
    launches = work.launch[is_work & work.is_launched]
    opening = int(index.calls.start[launches].min(initial=start))
    masks = {
        "activities": is_work,
        "calls": is_during(index.calls, opening) | np.isin(index.calls.rows, launches),
        "spans": is_during(index.all_spans, opening),
        "stacks": is_during(index.wrap(trace.stacks), opening),
        "paging": is_during(index.wrap(trace.paging), start),
        "samples": trace.samples["time"].is_between(start, end, "left").to_numpy(),
        "allocations": (
            trace.allocations["time"].is_between(start, end, "left")
            | (trace.allocations["event"] == "resident")
        ).to_numpy(),
        "steps": (index.steps.start >= start) & (index.steps.end <= end),
    }
    part = _drop_summaries(index).filter_rows(masks).trace
    edges = pl.col("start", "end").clip(max(opening, first), min(end, last))
    if len(work) and not is_work.any():
        bounds = (
            units.moment(int(t) + trace.offset_ns) for t in (work.start.min(), work.end.max())
        )
        told = f"no GPU work ran in that time. It all lies between {' and '.join(bounds)}."
        part = part.noting(Notice("no-work-then", 1, told))
    return Index(
        replace(
            part,
            is_cut_in_time=start > first,
            spans=part.spans.with_columns(edges),
            stacks=part.stacks.with_columns(edges),
            steps=part.steps.with_columns(pl.col("is_steady") | ~pl.col("is_steady").any()),
        )
    )


def _clip_stacks(index: Index, process: Ints, start: Ints, end: Ints) -> pl.DataFrame:
    frames, stacks = [index.trace.stacks.clear()], index.wrap(index.trace.stacks)
    for number, own in split_by(process) if len(stacks) else ():
        mine = stacks[stacks.process == number]
        rows, first, last = Union(start[own], end[own]).clip(mine.start, mine.end)
        frames.append(index.trace.stacks[mine.rows[rows]].with_columns(start=first, end=last))
    return pl.concat(frames)


def _choose_allocations(index: Index, times: Layer) -> Mask:
    events = index.wrap(index.trace.allocations)
    is_resident = (events.series("event") == "resident").to_numpy()
    return np.asarray(times.covers(events.process, events.column("time")) | is_resident)


def select_kernels(index: Index, pattern: re.Pattern[str]) -> Index:
    """The GPU work whose name matches, with its launches, beside all the spans."""

    def matches(name: str) -> bool:
        return any(map(pattern.search, list_spellings(name)))

    is_chosen = index.work.has_name(matches)
    is_launch = np.isin(index.calls.rows, index.work.launch[is_chosen])
    trace = index.trace
    is_kept = [t == "gpu" and matches(n) for t, n in trace.totals["table", "name"].rows()]
    return index.filter_rows(
        {"activities": is_chosen, "calls": is_launch, "totals": np.array(is_kept, dtype=bool)},
        paging=trace.paging.clear(),
        counters=trace.counters.clear(),
    )


def _select_range(index: Index, name: str) -> Index:
    trace, spans = index.trace, index.all_spans
    chosen = spans[markers.match_name(spans, name)]
    if not len(chosen):
        raise NotInTraceError(
            f"{trace.source} has no range, operator or module called {name!r}. "
            f"{spell('summary --format csv')} lists their whole names."
        )
    ranges = chosen[chosen.has_kind("range", "step")]

    def is_inside(thread: Ints, time: Ints) -> Mask:
        inside = chosen.on_threads.covers(thread, time)
        positions, threads = index.lend_to_home(thread, time)
        inside[positions[ranges.on_threads.covers(threads, time[positions])]] = True
        return inside

    last_instants = np.maximum(spans.end - 1, spans.start)
    is_span = is_inside(spans.thread, spans.start) & is_inside(spans.thread, last_instants)
    bounds = trace.spans.filter(is_span).select("pid", host_start="start", host_end="end")
    samples = index.wrap(trace.samples)
    masks = {
        "activities": is_inside(index.work.thread, index.work.launch_start),
        "calls": is_inside(index.calls.thread, index.calls.start),
        "spans": is_span,
        "samples": chosen.on_processes.covers(samples.process, samples.column("time")),
        "allocations": _choose_allocations(index, chosen.on_processes),
    }
    occurs_once = len(chosen.keep_outermost()) == len(np.unique(chosen.process))
    return _drop_summaries(index).filter_rows(
        masks,
        paging=trace.paging.clear(),
        stacks=_clip_stacks(index, chosen.process, chosen.start, chosen.end),
        steps=trace.steps.join(bounds, on=bounds.columns, how="semi", maintain_order="left"),
        is_continuous=trace.is_continuous and occurs_once,
    )


def _select_device(index: Index, device: int) -> Index:
    trace = index.trace
    used = trace.activities["device"].drop_nulls().unique().sort().to_list()
    if device not in used:
        others = (
            f"It used {', '.join(map(str, used))}." if used else f"Leave out {spell('--device')}."
        )
        raise NotInTraceError(f"{trace.source} has no work on GPU {device}. {others}")
    masks = {
        name: to_array(getattr(trace, name)["device"]) == device
        for name in ("activities", "paging", "allocations")
    }
    masks["samples"] = np.isin(to_array(trace.samples["device"]), [device, UNKNOWN])
    return Index(_drop_totals(trace, pl.col("table").is_in(["gpu", "unified"]))).filter_rows(masks)


def _drop_summaries(index: Index) -> Index:
    trace = _drop_totals(index.trace, pl.lit(True))
    return Index(replace(trace, counters=trace.counters.clear()))


def _drop_totals(trace: Trace, which: pl.Expr) -> Trace:
    """A log's summary rows do not say when or where their work ran."""
    if trace.totals.is_empty():
        return trace
    count = trace.totals.filter(which).height
    message = f"left out {counted(count, 'summary row')}, from which nothing can be selected."
    notices = (*trace.notices, Notice("summary-rows", count, message)) if count else trace.notices
    return replace(trace, totals=trace.totals.filter(~which), notices=notices)
