"""Launches whose kernels must have run during the capture, and yet have no record."""

import polars as pl

from gpuprof.trace import classify
from gpuprof.trace.arrays import UNKNOWN, Mask, np
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.model import Trace
from gpuprof.trace.tracks import Layer

_MAIN_STREAM_SHARE = 0.1  # of a process's work


def find_lost_launches(trace: Trace) -> list[int]:
    """Row numbers of the launches that have no kernel record."""
    index = Index(trace)
    calls = index.calls
    is_recorded = np.zeros(len(calls), dtype=bool)
    is_recorded[trace.activities["launch"].drop_nulls().to_numpy()] = True
    missing = calls[calls.matches(classify.KERNEL_LAUNCH) & ~is_recorded]
    missing = missing[missing.series("correlation").is_not_null().to_numpy()]
    if not len(missing):
        return []
    # A runtime call and the driver call inside it are one launch.
    recorded = calls[is_recorded]
    is_lost = ~missing.start_inside(recorded) & (missing.count_starts_of(recorded) == 0)
    missing = missing[is_lost & ~_is_added_to_graph(missing, calls)].keep_outermost()
    return _find_not_queued(index, missing, recorded) if len(missing) else []


def _is_added_to_graph(launches: Events, calls: Events) -> Mask:
    """While a graph is being captured, launches only add to it. That may span the trace's ends."""
    edges = calls[calls.matches("Stream(Begin|End)Capture")]
    edges = edges[np.lexsort((edges.start, edges.process))]
    begins, start, process = edges.matches("Begin"), edges.start, edges.process
    before = np.where(np.diff(process, prepend=-1) == 0, np.roll(start, 1), UNKNOWN)
    after = np.where(np.diff(process, append=-1) == 0, np.roll(start, -1), -(UNKNOWN + 1))
    captures = Layer(process, np.where(begins, start, before), np.where(begins, after, edges.end))
    return captures.covers(launches.process, launches.start)


def _find_not_queued(index: Index, missing: Events, recorded: Events) -> list[int]:
    """A capture may end before its last launches have run. One has, if the device was then waited
    for, or if both its thread and every main stream went on to work that was launched later."""
    calls, start = index.trace.calls, pl.col("start")
    is_wait = index.calls.matches("(Device|Ctx)Synchronize")
    waits = calls.filter(is_wait).group_by("pid").agg(waited=start.max())
    alike = calls[recorded.rows].group_by("pid", "tid", "name").agg(followed=start.max())
    streams = (
        index.trace.activities.select("pid", "device", "stream", time=index.work.launch_start)
        .group_by("pid", "device", "stream")
        .agg(pl.len(), pl.col("time").max())
        .filter(pl.col("len") >= _MAIN_STREAM_SHARE * pl.col("len").sum().over("pid"))
        .group_by("pid")
        .agg(reached=pl.col("time").min(), devices=pl.col("device").n_unique())
    )
    was_waited_for = (start < pl.col("waited")) & (pl.col("devices") == 1)
    return (
        calls[missing.rows]
        .with_columns(row=missing.rows)
        .join(streams, on="pid")
        .join(waits, on="pid", how="left")
        .join(alike, on=["pid", "tid", "name"], how="left")
        .filter(was_waited_for | ((start < pl.col("followed")) & (start < pl.col("reached"))))
        .get_column("row")
        .to_list()
    )
