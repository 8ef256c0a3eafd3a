"""A sketch of the median step's timeline, of a size that does not grow with the trace."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from gpuprof.replay.track import trace_critical_paths
from gpuprof.trace import classify, families, intervals
from gpuprof.trace.arrays import Mask, np
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index

COLUMNS = 1200  # work narrower than one of these is drawn together with its neighbours

_MOST_THREADS, _MOST_STREAMS = 3, 6
_DEPTHS = {"range": 3, "module": 3, "op": 1, "call": 1}
_LANE_NAMES = {"range": "ranges", "module": "modules", "op": "operators", "call": "API calls"}
_PATH_STYLES = {
    "kernel": "compute",
    "communication": "comm",
    "copy": "memory",
    "host": "op",
    "latency": "call",
    "unexplained": "idle",
}


@dataclass(frozen=True)
class Lane:
    group: str
    label: str
    boxes: pl.DataFrame  # `left` and `right` in columns, `name`, `style`, `count` and `ns`


@dataclass(frozen=True)
class Picture:
    step: int | None  # None for the whole of a trace that has no steps
    source: str
    duration_ns: int
    lanes: list[Lane]


def draw_picture(index: Index) -> Picture:
    trace, step, pid = index.trace, None, None
    start, end = trace.extent or (0, 0)
    if trace.steps.height:
        first = trace.steps.filter("is_steady", pl.col("pid") == pl.col("pid").min())
        median = first.sort(pl.col("end") - pl.col("start"), "index").row(
            first.height // 2, named=True
        )
        start, end, step, pid = (median[key] for key in ("start", "end", "index", "pid"))

    def is_during(events: Events) -> Mask:
        is_mine = events.column("pid") == pid if pid is not None else True
        return np.asarray(is_mine & (events.end > start) & (events.start < end))

    lanes = [*_draw_host(index, is_during, start, end), *_draw_gpus(index, is_during, start, end)]
    lanes += _draw_critical_path(index, step, pid, start, end)
    return Picture(step, trace.source, end - start, lanes)


def _draw_critical_path(
    index: Index, step: int | None, pid: int | None, start: int, end: int
) -> list[Lane]:
    paths = trace_critical_paths(index, around=step)
    slices = next((own for process, own in paths.items() if pid in (None, process)), None)
    if slices is None:
        return []
    slices = slices.filter(pl.col("end") > start, pl.col("start") < end).with_columns(
        pl.col("start", "end").clip(start, end), style=pl.col("kind").replace(_PATH_STYLES)
    )
    return [Lane("Critical path", "", _boxes(slices, start, end))] if slices.height else []


def _draw_host(
    index: Index, is_during: Callable[[Events], Mask], start: int, end: int
) -> list[Lane]:
    ranges, steps = index.spans("range"), index.steps
    markers = set(
        zip(steps.column("host_start").tolist(), steps.column("host_end").tolist(), strict=True)
    )
    ranges = ranges[is_during(ranges) & ((ranges.start > start) | (ranges.end < end))]
    bounds = zip(ranges.start.tolist(), ranges.end.tolist(), strict=True)
    ranges = ranges[np.array([own not in markers for own in bounds], dtype=bool)]
    kinds = {
        "range": ranges,
        "module": index.spans("module"),
        "op": index.spans("op"),
        "call": index.calls,
    }
    frames = []
    for kind, events in kinds.items():
        events = events[is_during(events)]
        style = np.where(
            events.has_name(classify.is_data_loading) & (kind == "range"), "data", kind
        )
        depth = events.on_threads.compute(intervals.depths)
        frames.append(
            _to_frame(events, ("pid", "tid"), style).with_columns(kind=pl.lit(kind), depth=depth)
        )
    return [
        Lane(f"Thread {tid}", "" if depth else label, _boxes(level, start, end))
        for (_, tid), own in _busiest(pl.concat(frames), ("pid", "tid"), _MOST_THREADS)
        for kind, label in _LANE_NAMES.items()
        for depth in range(_DEPTHS[kind])
        if (level := own.filter(kind=kind, depth=depth)).height
    ]


def _draw_gpus(
    index: Index, is_during: Callable[[Events], Mask], start: int, end: int
) -> list[Lane]:
    work, keys = index.work[is_during(index.work)], ("device", "stream")
    style = np.where(index.has_family(work, families.COMMUNICATION), "comm", "compute")
    is_memory = work.has_kind("memcpy", "memset") | index.has_family(work, families.COPY)
    frame = _to_frame(work, keys, np.where(is_memory, "memory", style))
    return [
        Lane(f"GPU {device}", f"stream {stream}", _boxes(own, start, end))
        for (device, stream), own in _busiest(frame, keys, _MOST_STREAMS)
    ]


def _to_frame(events: Events, keys: tuple[str, str], style: Any) -> pl.DataFrame:
    frame = events.table.frame.select("start", "end", "name", *keys)[events.rows]
    return frame.with_columns(pl.col(keys).fill_null(0), style=pl.Series(style, dtype=pl.String))


def _busiest(
    frame: pl.DataFrame, keys: tuple[str, str], count: int
) -> list[tuple[tuple[int, ...], pl.DataFrame]]:
    groups = frame.sort(keys).partition_by(keys, as_dict=True).items()
    ranked = sorted(groups, key=lambda group: -int((group[1]["end"] - group[1]["start"]).sum()))
    return sorted(ranked[:count], key=lambda group: group[0])


def _boxes(frame: pl.DataFrame, start: int, end: int) -> pl.DataFrame:
    scale = COLUMNS / max(end - start, 1)
    left, right = ((pl.col(side).clip(start, end) - start) * scale for side in ("start", "end"))
    placed = frame.with_columns(left=left, right=right, ns=pl.col("end") - pl.col("start"))
    width = pl.col("right") - pl.col("left")
    own_box = pl.when(width >= 1).then(pl.int_range(pl.len()))
    return (
        placed.group_by(column=pl.col("left").floor(), own=own_box)
        .agg(
            pl.col("name", "style").get(pl.col("ns").arg_max()).cast(pl.String),
            pl.col("left").min(),
            pl.col("ns").sum(),
            # As wide as the work in it, so that idle time between small kernels still shows.
            right=pl.min_horizontal(pl.col("left").min() + width.sum(), pl.col("right").max()),
            count=pl.len(),
        )
        .sort("left", "right")
        .drop("column", "own")
    )
