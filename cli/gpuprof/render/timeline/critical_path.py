"""The critical path of each process, as a track."""

from collections.abc import Callable

import polars as pl

from gpuprof.render.timeline import events
from gpuprof.replay.track import trace_critical_paths
from gpuprof.trace.index import Index


def draw_critical_paths(
    index: Index, shift: int, add_track: Callable[[int], tuple[int, int]]
) -> list[events.Lines]:
    """`add_track` takes a process id, and gives the timeline's ids for a new track of it."""
    found = []
    for pid, slices in trace_critical_paths(index).items():
        if slices.height:
            track_pid, track_tid = add_track(pid)
            placed = slices.with_columns(
                pl.col("start", "end") + shift,
                kind=pl.lit("critical path"),
                track_pid=track_pid,
                track_tid=track_tid,
            )
            found.append(events.plain_slices(placed))
    return found
