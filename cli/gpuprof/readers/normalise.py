"""What is done to every trace after it is read: doubtful records are put right or left out."""

from dataclasses import replace

import polars as pl

from gpuprof.readers.agent_marks import with_agent_marks_read
from gpuprof.readers.agent_notes import read_notes
from gpuprof.readers.kernel_names import demangle_kernels
from gpuprof.readers.lost_launches import find_lost_launches
from gpuprof.readers.overruns import cut_overruns
from gpuprof.readers.python_stacks import add_traced_stacks
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.readers.values import check_values
from gpuprof.trace.launches import link_launches
from gpuprof.trace.model import SPANS, Notice, Part, Trace, conform
from gpuprof.trace.names import ALL_STEPS, classify_spans, find_direction, renamed
from gpuprof.wording import counted

_SECOND_NS = 10**9
_HOUR_NS = 3600 * _SECOND_NS


def normalise(trace: Trace, source: Source, parts: Part) -> Trace:
    trace = read_notes(demangle_kernels(check_values(trace, source)))
    trace = add_traced_stacks(trace) if Part.STACKS in parts else trace
    trace = with_agent_marks_read(replace(trace, spans=classify_spans(trace.spans)))
    trace = replace(trace, totals=_with_ranges_classified(trace.totals))
    trace = _with_launches_checked(link_launches(_with_directions(trace)))
    trace = _with_opaque_graphs_noted(cut_overruns(trace))
    trace = _with_ranges_closed(trace).clip_stacks()
    trace = trace if source.window else trace.move_origin(_choose_origin(trace, parts))
    notices = {n.code: n for n in (*source.notices, *trace.notices) if n.count}
    if "unreadable" in notices and not (
        trace.extent or trace.totals.height or trace.counters.height
    ):
        raise BadProfileError(
            source,
            f"has nothing that could be read: gpuprof {notices['unreadable'].message} "
            "Give it the file as the profiler wrote it.",
        )
    return replace(trace, source=source.name, notices=tuple(notices.values()))


def _with_ranges_classified(totals: pl.DataFrame) -> pl.DataFrame:
    """A summary's ranges are operators, modules and steps too."""
    if "ranges" not in totals["table"]:
        return totals
    is_range = pl.col("table") == "ranges"
    ranges = totals.filter(is_range)
    spans = classify_spans(conform(SPANS, [ranges.select("name")]))
    kind, name = spans["kind"].cast(pl.String), spans["name"].cast(pl.String)
    ranges = ranges.with_columns(
        table=kind.replace_strict({"op": "ops", "module": "modules"}, default="ranges"),
        name=pl.when(kind == "step").then(pl.lit(ALL_STEPS)).otherwise(name),
    )
    return pl.concat([totals.filter(~is_range), ranges])


def _with_directions(trace: Trace) -> Trace:
    work = trace.activities
    is_copy = work["kind"] == "memcpy"
    if not is_copy.any():
        return trace
    copies = is_copy.arg_true()
    found = renamed(work["name"].gather(copies), find_direction)
    return replace(trace, activities=work.with_columns(work["direction"].scatter(copies, found)))


def _with_launches_checked(trace: Trace) -> Trace:
    if trace.activities.is_empty() or trace.calls["correlation"].is_null().all():
        return trace
    lost = len(rows := find_lost_launches(trace))
    unlinked = (
        trace.activities.filter(pl.col("correlation").is_null(), kind="kernel").height
        if rows
        else 0
    )
    if unlinked >= lost > 0:
        message = (
            f"could not link {counted(lost, 'launch', 'launches')} to GPU work that has no "
            "correlation id, so operators and ranges lack its time."
        )
        trace, lost = trace.noting(Notice("unlinked", lost, message, loss=True)), 0
    elif rows:
        is_lost = pl.int_range(pl.len()).is_in(rows)
        trace = replace(trace, calls=trace.calls.with_columns(is_lost=is_lost))
    message = (
        f"the profiler lost the GPU's record of {counted(lost, 'launch', 'launches')}, so GPU time "
        "is too low and idle time too high. Capture fewer steps, or update the profiler."
    )
    trace = trace.noting(Notice("lost-launches", lost, message, loss=True))
    launched = trace.calls["start"].gather(trace.activities["launch"])
    work = trace.activities.select("start", "kind", launch_start=launched)
    # In an nsys export zero is an ordinary time, except for work that was launched well after it.
    unstarted = ((work["start"] == 0) & (work["launch_start"] > _SECOND_NS // 1000)).fill_null(
        False
    )
    if unstarted.any():
        trace = replace(trace, activities=trace.activities.filter(~unstarted))
        work = work.filter(~unstarted)
    message = f"left out {counted(int(unstarted.sum()), 'GPU record')} with a zero start."
    trace = trace.noting(Notice("zero-start", int(unstarted.sum()), message, loss=True))
    orphans = work.filter(pl.col("launch_start").is_null(), pl.col("kind") == "kernel").height
    message = (
        f"found no launch call for {counted(orphans, 'kernel')}. "
        "They count as GPU work, but belong to no operator or range."
    )
    trace = trace.noting(Notice("no-launch", orphans, message))

    # Work cannot start before its launch; and if even the promptest waited a minute, the clocks
    # differ. The true offset is unknown, so the promptest is made to start with its launch.
    delays = work["start"] - work["launch_start"]
    least, usual = delays.min(), delays.median()
    if not isinstance(least, int) or not isinstance(usual, float):
        return trace
    if least < 60 * _SECOND_NS and usual > -_SECOND_NS:
        return trace
    shift = pl.col("start", "end") - least
    trace = replace(
        trace,
        activities=trace.activities.with_columns(shift),
        paging=trace.paging.with_columns(shift),
    )
    side = "ahead of" if least > 0 else "behind"
    message = (
        f"the GPU's clock is {abs(least) / _SECOND_NS:,.0f} s {side} the CPU's. GPU work was "
        "moved to follow its launches: durations are exact, but launch delays are approximate."
    )
    return trace.noting(Notice("clock-offset", 1, message))


def _with_opaque_graphs_noted(trace: Trace) -> Trace:
    count = int((trace.activities["kind"] == "graph").sum())
    message = (
        f"CUDA graphs were recorded whole ({counted(count, 'launch', 'launches')}), without their "
        "kernels. To see into them, give nsys --cuda-graph-trace=node, as `gpuprof run` does for "
        "a window of steps."
    )
    return trace.noting(Notice("opaque-graphs", count, message))


def _with_ranges_closed(trace: Trace) -> Trace:
    count = trace.spans["end"].null_count()
    last = trace.extent[1] if count and trace.extent else 0
    end = pl.col("end")
    spans = trace.spans.with_columns(end.fill_null(last) if count else end, unclosed=end.is_null())
    message = (
        f"left {counted(count, 'unclosed range')} out of the tables. "
        "In a timeline, they run to the end of the trace."
    )
    return replace(trace, spans=spans).noting(Notice("unclosed-range", count, message, loss=True))


def _choose_origin(trace: Trace, parts: Part) -> int:
    """A question that prints no time reads only some parts, and is spared moving them all."""
    first = trace.extent[0] if trace.extent else 0
    may_stay = trace.keeps_clock or Part.EVENTS not in parts
    return 0 if may_stay and 0 <= first < _HOUR_NS else first
