"""Chrome trace JSON that Perfetto keeps whole. docs/json.md describes the format."""

import gzip
import io
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from gpuprof.render.timeline import derived_tracks as derived
from gpuprof.render.timeline import events
from gpuprof.render.timeline.critical_path import draw_critical_paths
from gpuprof.system import progress
from gpuprof.trace import intervals
from gpuprof.trace.arrays import Ints, np
from gpuprof.trace.events import number_rows
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Lines
from gpuprof.trace.model import Name
from gpuprof.trace.remainder import write_remainder
from gpuprof.trace.tracks import Layer

FORMAT_VERSION = 1
BROWSER_BYTES = 256 << 20  # chrome://tracing gives up near here, and Perfetto soon after

_ROWS_AT_ONCE = 100_000
_KINDS_OF_EVENT = 5  # that a layout gives
_PAGING_STREAM = -1
_LINES_LANE, _PAUSES_LANE = -1, -2
_TRACK_NAMES = {
    _PAGING_STREAM: "unified memory",
    derived.STEPS_STREAM: "steps",
    derived.MODULES_STREAM: "modules (forward)",
}


@dataclass(frozen=True)
class Run:
    index: Index
    label: str = ""
    offset_ns: int = 0


def write(runs: Sequence[Run], path: Path, *, compress: bool, is_lossless: bool = False) -> int:
    """Returns the size of the JSON. If it `is_lossless`, all of its one run can be read back."""
    shifts = [run.offset_ns for run in runs]
    tracks = _Tracks()
    with gzip.open(path, "wb", compresslevel=3) if compress else path.open("wb") as file:
        file.write(f'{json.dumps(_header(runs, shifts))[:-1]}, "traceEvents": [\n'.encode())
        for position, (run, shift) in enumerate(zip(runs, shifts, strict=True)):
            for kind, (frame, line) in enumerate(_Layout(run, shift, tracks).events()):
                with progress.part(position, len(runs)), progress.part(kind, _KINDS_OF_EVENT):
                    _write_lines(file, frame, line)
        rest = write_remainder(runs[0].index.trace, tracks.real_ids) if is_lossless else []
        file.write(",\n".join(map(json.dumps, [*tracks.metadata, *rest])).encode())
        file.write(f'\n], "gpuprofRanks": {json.dumps(tracks.ranks)}}}\n'.encode())
        return file.tell()


def _header(runs: Sequence[Run], shifts: Sequence[int]) -> dict[str, Any]:
    header: dict[str, Any] = {"gpuprofFormat": FORMAT_VERSION, "displayTimeUnit": "ns"}
    traces = [run.index.trace for run in runs]
    origins = {t.epoch_ns and t.epoch_ns - shift for t, shift in zip(traces, shifts, strict=True)}
    if len(origins) == 1 and None not in origins:
        header["baseTimeNanoseconds"] = origins.pop()
    if all(trace.is_cpu_capture for trace in traces):
        header["gpuprofCpuCapture"] = True
    if len(traces) == 1:
        header["deviceProperties"] = [
            {"id": index, "name": device.name}
            | dict(zip(("computeMajor", "computeMinor"), device.capability or (), strict=False))
            for index, device in traces[0].devices.items()
        ]
        header["gpuprofProfiler"] = traces[0].profiler
        if traces[0].rank is not None:
            header["distributedInfo"] = {"rank": traces[0].rank}
    return header


def _write_lines(file: io.BufferedIOBase, frame: pl.DataFrame, line: pl.Expr) -> None:
    for index, rows in enumerate(frame.iter_slices(_ROWS_AT_ONCE)):
        progress.report(index * _ROWS_AT_ONCE, frame.height)
        lines = io.BytesIO()
        rows.select(line).write_csv(
            lines, include_header=False, quote_style="never", line_terminator=",\n"
        )
        file.write(lines.getbuffer())


class _Tracks:
    """Hands out the timeline's own ids, since those of different runs and GPUs collide."""

    def __init__(self) -> None:
        self.metadata: list[dict[str, Any]] = []
        self.arrows = 0
        self.ranks: dict[int, int] = {}
        self.real_ids: dict[int, int] = {}  # of the host's processes and threads
        self._ids = itertools.count(1)

    def process(self, name: str) -> int:
        pid = next(self._ids)
        self._describe("process", name, pid, pid=pid)
        return pid

    def thread(self, pid: int, name: str) -> int:
        tid = next(self._ids)
        self._describe("thread", name, tid, pid=pid, tid=tid)
        return tid

    def _describe(self, what: str, name: str, order: int, **ids: int) -> None:
        self.metadata += [
            {"ph": "M", "name": f"{what}_name", **ids, "args": {"name": name}},
            {"ph": "M", "name": f"{what}_sort_index", **ids, "args": {"sort_index": order}},
        ]


class _Layout:
    """Places one run's events on tracks: `track_pid` and `track_tid` say where each is drawn."""

    def __init__(self, run: Run, shift: int, tracks: _Tracks) -> None:
        self._trace, self._tracks = run.index.trace, tracks
        self._label = run.label
        self._index = run.index
        self._shifted = pl.col("start", "end") + shift
        self._shift = shift
        self._processes: dict[int, int] = {}

    def events(self) -> Iterator[tuple[pl.DataFrame, pl.Expr]]:
        host = self._on_threads()
        gpu = self._on_streams()
        recorded = self._trace.samples.filter(~pl.col("name").cat.ends_with(derived.QUEUE_DEPTH))
        samples = pl.concat([recorded, derived.queue_depth(self._index)])
        samples = samples.with_columns(pl.col("time") + self._shift)
        yield events.host_slices(host)
        yield events.gpu_slices(gpu)
        yield events.counters(samples.with_columns(track_pid=self._host_pids(samples)))
        calls = host.drop_nulls("call").select(
            pl.col("start", "track_pid", "track_tid").name.prefix("launch_"), launch="call"
        )
        launched = gpu.join(calls, on="launch", maintain_order="left")
        yield events.arrows(launched.with_row_index("arrow", self._tracks.arrows + 1))
        self._tracks.arrows += launched.height
        yield from draw_critical_paths(self._index, self._shift, self._add_path_track)

    def _add_path_track(self, pid: int) -> tuple[int, int]:
        return self._host_pid(pid), self._tracks.thread(self._host_pid(pid), "critical path")

    def _on_threads(self) -> pl.DataFrame:
        kind = pl.col("kind").cast(pl.String)
        frame = pl.concat(
            [
                self._trace.spans.with_columns(kind),
                self._trace.calls.with_columns(
                    kind=pl.lit("call"), call=pl.int_range(pl.len(), dtype=pl.Int32)
                ),
            ],
            how="diagonal",
        ).with_columns(self._shifted, pl.col("pid", "tid").fill_null(0))
        is_pause = pl.col("kind") == "pause"
        beside = [
            _assign_lanes(
                frame.filter(is_pause), ["pid", "tid"], intervals.nested_lanes
            ).with_columns(lane=_PAUSES_LANE - pl.col("lane")),
            self._list_lines().with_columns(self._shifted, lane=pl.lit(_LINES_LANE, pl.Int64)),
        ]
        frame = frame.filter(~is_pause) if beside[0].height else frame
        frame = _assign_lanes(frame, ["pid", "tid"], intervals.nested_lanes)
        frame = pl.concat([frame, *beside], how="diagonal")
        places, own = [], dict[tuple[int, int], int]()
        for pid, tid, lane in sorted(
            _distinct(frame, "pid", "tid", "lane"),
            key=lambda row: (*row[:2], row[2] < 0, abs(row[2])),
        ):
            name = self._trace.thread_names.get((pid, tid), "")
            name = name if name.startswith("thread ") else _titled("thread", tid, name)
            track = self._tracks.thread(self._host_pid(pid), _in_lane(name, lane))
            own.setdefault((pid, tid), track)
            self._tracks.real_ids[track] = tid
            places.append((pid, tid, lane, self._host_pid(pid), track, own[pid, tid]))
        return _placed(frame, ["pid", "tid", "lane"], places, "own_tid")

    def _list_lines(self) -> pl.DataFrame:
        stacks = self._trace.stacks
        if stacks.is_empty():
            return stacks.with_columns(stack="name")
        lines = self._index.once(Lines)
        labels = pl.Series([*(f"{s.name} in {s.function}" for s in lines.sources), "?"], dtype=Name)
        name = labels.gather(lines.nearest[lines.stretches.name])
        return stacks.with_columns(stack="name", name=name, kind=pl.lit("line"))

    def _on_streams(self) -> pl.DataFrame:
        paging = self._trace.paging.with_columns(
            kind=pl.lit("paging"), stream=pl.lit(_PAGING_STREAM, dtype=pl.Int64)
        )
        activities = self._trace.activities.with_columns(pl.col("kind").cast(pl.String))
        frame = pl.concat([activities, paging], how="diagonal")
        keys = ["device", "pid", "stream"]
        frame = frame.with_columns(self._shifted, pl.col(keys).fill_null(0))
        frame = _assign_lanes(frame, keys, intervals.flat_lanes)
        above = derived.projected(self._index).with_columns(
            self._shifted, pl.col(keys).fill_null(0)
        )
        above = _assign_lanes(above, keys, intervals.nested_lanes)
        frame = pl.concat([frame, above], how="diagonal")
        shared = frame["pid"].n_unique() > 1
        places, devices = [], dict[int, int]()
        for device, pid, stream, lane in _distinct(frame, *keys, "lane"):
            host_pid = self._host_pid(pid)
            if device not in devices:
                known = self._trace.devices.get(device)
                title = _titled("GPU", device, known.name if known else "")
                devices[device] = self._tracks.process(
                    self._labelled(title, None if shared else pid)
                )
            name = _TRACK_NAMES.get(stream, f"stream {stream}")
            name += f" of process {pid}" if shared else ""
            track = self._tracks.thread(devices[device], _in_lane(name, lane))
            places.append((device, pid, stream, lane, devices[device], track, host_pid))
        return _placed(frame, [*keys, "lane"], places, "host_pid")

    def _host_pid(self, pid: int) -> int:
        if pid not in self._processes:
            name = self._trace.process_names.get(pid, "")
            title = name if "process " in name else _titled("process", pid, name)
            self._processes[pid] = self._tracks.process(self._labelled(title, pid))
            self._tracks.real_ids[self._processes[pid]] = pid
            if (rank := self._trace.rank_of(pid)) is not None:
                self._tracks.ranks[self._processes[pid]] = rank
        return self._processes[pid]

    def _labelled(self, title: str, pid: int | None) -> str:
        rank = self._trace.rank if pid is None else self._trace.rank_of(pid)
        named = rank is None or f"rank {rank}: " in title
        return ": ".join(filter(None, [self._label, "" if named else f"rank {rank}", title]))

    def _host_pids(self, frame: pl.DataFrame) -> pl.Series:
        pids = frame["pid"].fill_null(0)
        return pids.replace({pid: self._host_pid(pid) for pid in pids.unique().sort()})


def _assign_lanes(
    frame: pl.DataFrame, keys: list[str], assign: Callable[[Ints, Ints], Ints]
) -> pl.DataFrame:
    """With each track in nesting order, by which a viewer nests slices that start together."""
    layer = Layer(number_rows(frame, keys), frame["start"].to_numpy(), frame["end"].to_numpy())
    tracks, none = layer.tracks.values(), np.zeros(0, dtype=np.int64)
    lanes = np.concatenate([none, *(assign(track.start, track.end) for track in tracks)])
    return frame[np.concatenate([none, *(track.positions for track in tracks)])].with_columns(
        lane=lanes
    )


def _distinct(frame: pl.DataFrame, *keys: str) -> list[tuple[Any, ...]]:
    return frame.select(keys).unique().sort(keys).rows()


def _placed(
    frame: pl.DataFrame, keys: list[str], places: Sequence[tuple[int, ...]], extra: str
) -> pl.DataFrame:
    schema = dict.fromkeys([*keys, "track_pid", "track_tid", extra], pl.Int64)
    return frame.join(pl.DataFrame(places, schema, orient="row"), on=keys, maintain_order="left")


def _titled(what: str, number: int, name: str) -> str:
    if number < 0 and name:  # gpuprof's stand-in for an id that is text
        return f"{what} {name}"
    return f"{what} {number} ({name})" if name else f"{what} {number}"


def _in_lane(name: str, lane: int) -> str:
    if lane < 0:
        return f"{name}, {'lines' if lane == _LINES_LANE else 'pauses'}"
    return f"{name}, lane {lane + 1}" if lane else name
