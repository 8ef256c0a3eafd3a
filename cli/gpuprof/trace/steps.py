"""The true bounds of a trace's steps, since the host often runs far ahead of the GPU, and which
of them are steady. Every command takes its steps from here."""

import re
from pathlib import Path

import polars as pl

from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, UNKNOWN, Mask, look_up, np, split_by
from gpuprof.trace.events import Events, Work, number_rows
from gpuprof.trace.index import Index
from gpuprof.trace.markers import find_markers, trim_ends
from gpuprof.trace.model import STEPS, StepKind
from gpuprof.trace.set_up import count_set_up_steps
from gpuprof.trace.tracks import Moments

# SGLang can write a file for each stage.
_STAGES = {"prefill": r"-(EXTEND|PREFILL)\b", "decode": r"-DECODE\b"}
_UNRECORDED_NS = 1_000_000


def add_steps(index: Index, marker: str | None = None) -> Index:
    """The index with its `steps` filled in. `marker` names the range that is a step."""
    if index.trace.has_sought_steps and not marker:
        return index
    return bound_steps(index, find_markers(index, marker))


def bound_steps(index: Index, markers: Events) -> Index:
    if not len(markers):
        return index.with_steps(STEPS.to_frame())
    markers, work = _drop_stubs(index, markers), index.work
    start, end = markers.start.copy(), np.append(markers.end, UNKNOWN)
    owner = index.find_owner(markers, markers.start, markers.end, work.thread, work.launch_start)
    np.maximum.at(end, owner, work.end)
    number, unowned = np.zeros(len(markers), dtype=np.int64), work[owner == NONE]
    kinds, is_steady = _find_kinds(index, markers), np.ones(len(markers), dtype=bool)
    for process, own in split_by(markers.process):
        number[own], first = np.arange(len(own)), own[0]
        if _are_concurrent(markers[own]):
            continue
        end[own] = np.maximum.accumulate(end[own])
        start[own[1:]] = end[own[:-1]]
        earlier = unowned[(unowned.process == process) & (unowned.end < end[first])]
        is_backlog = _was_queued_before(earlier, work, int(start[first]))
        start[first] = earlier.end[is_backlog].max(initial=start[first])
        if (recorded := find_first_record(index, work[work.process == process])) < end[first]:
            start[first] = max(start[first], recorded)
        if kinds[int(first)] not in ("prefill", "mixed"):  # which is slow for its own reason
            is_steady[own[: count_set_up_steps(index, markers[own], start[own], end[own])]] = False
    bounds = {"start": start, "end": end[:-1], "host_start": markers.start, "host_end": markers.end}
    places = {column: markers.series(column) for column in ("pid", "tid")}
    columns = {**bounds, **places, "index": number, "name": markers.series("name")}
    return index.with_steps(pl.DataFrame(columns | {"kind": kinds, "is_steady": is_steady}))


def find_first_record(index: Index, work: Work) -> int:
    """When the trace begins to know what the GPU did, if that is later than its own start.

    If the busiest stream's first work waits far longer than any other, with nothing on record
    ahead of it, it was queued behind work from before the capture. Otherwise this is UNKNOWN.
    """
    if work.is_launched.sum() < 2:
        return UNKNOWN
    busy, work = work.unite(), work[work.is_launched]
    piece = np.searchsorted(busy.start, work.start, side="right") - 1
    ready = np.maximum(look_up(busy.end, piece - 1, UNKNOWN), index.calls.end[work.launch])
    waited = (busy.start[piece] - ready).clip(0)
    stream = number_rows(
        work.table.frame.select("device", "stream")[work.rows], ["device", "stream"]
    )
    on_busiest = np.flatnonzero(stream == np.bincount(stream, work.length).argmax())
    first = on_busiest[work.start[on_busiest].argmin()]
    usual = waited[piece > piece[first]].max(initial=0)
    return (
        int(busy.start[piece[first]]) if waited[first] > max(_UNRECORDED_NS, 2 * usual) else UNKNOWN
    )


def _are_concurrent(markers: Events) -> bool:
    """Whether steps overlap, as the requests do that a server's threads take at once."""
    return bool((markers.start[1:] < np.maximum.accumulate(trim_ends(markers))[:-1]).any())


def _was_queued_before(some: Work, work: Work, time: int) -> Mask:
    """Work without a launch was, if it is older than all that has one, by its id or its place."""
    is_queued = some.is_launched & (some.launch_start < time)
    if some.is_launched.all() or not work.is_launched.any():
        return is_queued
    launched, ids = work[work.is_launched], some.column("correlation")
    stream = number_rows(work.table.frame, ["pid", "device", "stream"])
    never = np.iinfo(np.int64).max
    first = np.full(stream.max() + 1, never)
    np.minimum.at(first, stream[launched.rows], launched.start)
    ahead_of = first[stream[some.rows]]
    is_older = (ids != UNKNOWN) & (ids < launched.column("correlation").min())
    is_ahead = (some.start < ahead_of) & (ahead_of != never)
    return np.asarray(is_queued | ~some.is_launched & (is_older | is_ahead))


def _find_kinds(index: Index, markers: Events) -> pl.Series:
    """Whether each step of a language model is prefill or decoding."""
    ranges, holds = index.spans("range"), {}
    has_own_names = ranges.matches(r"(?i)^prefill$").any()  # or `decode` might be of pictures
    for kind, pattern in classify.STAGES.items():
        own = ranges[ranges.matches(pattern) | has_own_names & ranges.matches(f"(?i)^{kind}$")]
        counts = Moments(own.process, own.start).count_within(
            markers.process, markers.start, markers.end
        )
        holds[kind] = (counts > 0) | bool(re.search(_STAGES[kind], Path(index.trace.source).name))
    kinds = pl.Series([None, "prefill", "decode", "mixed"], dtype=StepKind)
    return kinds.gather(holds["prefill"] + 2 * holds["decode"])


def _drop_stubs(index: Index, markers: Events) -> Events:
    """torch.profiler opens one more step as its loop ends, in which nothing happens."""
    keep, length = np.ones(len(markers), dtype=bool), markers.length
    for _, own in split_by(markers.process):
        last = markers[own[-1:]]
        if length[own[-1]] < min(length[own].max() / 20, np.median(length[own]) / 10):
            ops, work = index.spans("op"), index.work
            moments = (Moments(work.process, work.launch_start), Moments(ops.process, ops.start))
            keep[own[-1]] = any(m.count_within(last.process, last.start, last.end) for m in moments)
    return markers[keep]
