"""What every reader gives and everything after it takes: a few tables with fixed schemas."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import cache, cached_property
from typing import Any

import polars as pl

from gpuprof.errors import GpuprofError
from gpuprof.protocol.journal import Journal
from gpuprof.protocol.timed_run import TimedRun
from gpuprof.trace.alignment import Capture
from gpuprof.trace.replays import Replay
from gpuprof.wording import spell

Name = pl.Categorical()
ActivityKind = pl.Enum(["kernel", "memcpy", "memset", "graph"])
SpanKind = pl.Enum(["op", "module", "range", "step", "python", "mark", "overhead", "pause"])
StepKind = pl.Enum(["prefill", "decode", "mixed"])
# Memory in use, or only what has been gained since the capture began.
MemoryMeasure = pl.Enum(["total", "growth"])

GRID = ("grid_x", "grid_y", "grid_z")
BLOCK = ("block_x", "block_y", "block_z")


def schema(*integers: str, **others: Any) -> pl.Schema:
    return pl.Schema({**dict.fromkeys(integers, pl.Int64), **others})


# Work on a GPU. `pid` is the host process that launched it.
ACTIVITIES = schema(
    *("start", "end", "pid", "device", "stream", "correlation", "bytes"),
    *(*GRID, *BLOCK, "registers", "shared_bytes"),
    name=Name,
    kind=ActivityKind,
    launch=pl.Int32,  # the row of its API call, filled in by trace.launches
    direction=Name,  # of a copy, such as HtoD; filled in by readers.normalise
    source_memory=Name,
    target_memory=Name,
)
# Calls to the CUDA (or HIP) runtime and driver. A launch `is_lost` if its work has no record.
CALLS = schema("start", "end", "pid", "tid", "correlation", name=Name, is_lost=pl.Boolean)
# What is on record of a call that waits, or makes a `stream` wait: the stream, or else the event's
# stream and the correlation id of the call that recorded it there.
WAITS = schema("pid", "correlation", "stream", "event_stream", "event_correlation")
# Named stretches of host time. An `unclosed` one was given the trace's end as its own.
SPANS = schema(
    *("start", "end", "pid", "tid", "sequence"),
    name=Name,
    kind=SpanKind,
    shapes=Name,  # an operator's inputs, as JSON: their sizes,
    dtypes=Name,  # their types,
    scalars=Name,  # and the values of those that are not tensors
    module_class=Name,
    unclosed=pl.Boolean,
)
# A step runs from the end of the one before to the end of its own work, on the host or the GPU.
# Those at the start that belong to the job's set-up are not steady.
_BOUNDS = "start", "end", "host_start", "host_end"
STEPS = schema(*_BOUNDS, "pid", "tid", "index", name=Name, kind=StepKind, is_steady=pl.Boolean)
# Values over time. Those of `memory` have a `place`, such as CPU or GPU 0.
SAMPLES = schema(
    "time", "pid", "tid", "device", name=Name, value=pl.Float64, memory=MemoryMeasure, place=Name
)
# Where a thread was in the program's own code: protocol.notes describes the name. None overlap.
STACKS = schema("start", "end", "pid", "tid", name=Name)
# Memory that was allocated or, with negative `bytes`, freed. `device` is null for the host, and
# `allocated` and `reserved` are its totals afterwards. A `role` is given where it is known. At a
# failure, `private` is what was unused in pools that it could not draw on.
ALLOCATIONS = schema(
    *("time", "pid", "tid", "device", "address", "bytes", "allocated", "reserved", "private"),
    stack=Name,
    role=Name,
    event=pl.Enum(["change", "failure", "resident"]),  # a resident was there all along
)
# Unified-memory migrations and faults, which nvprof keeps apart from GPU activities.
PAGING = schema("start", "end", "pid", "device", "bytes", name=Name)
# Hardware events and metrics, per kernel.
COUNTERS = schema(
    "calls",
    kernel=pl.String,
    name=pl.String,
    unit=pl.String,
    min=pl.Float64,
    max=pl.Float64,
    mean=pl.Float64,
)
# What collectives sent: by the host's span around a launch, or by the kernel's `correlation`.
# Times are the file's own. `bytes` is the whole buffer, and `own_bytes` one rank's input.
# If its parts `are_uneven`, `link_bytes` is the more of what leaves the rank and what reaches it.
MESSAGES = schema(
    *(
        "start",
        "end",
        "pid",
        "tid",
        "correlation",
        "bytes",
        "own_bytes",
        "link_bytes",
        "group_size",
    ),
    are_uneven=pl.Boolean,
    name=pl.String,
    group=pl.String,  # null if that was not recorded, and the size is the whole job's
)
# Rows that a log holds already summed, with no events behind them.
TOTALS = schema(
    *("calls", "total_ns", "min_ns", "max_ns", "bytes"),
    table=pl.String,
    name=pl.String,
    kind=pl.String,
    median_ns=pl.Float64,
    stddev_ns=pl.Float64,
)


class Part(Flag):
    """What a command needs, so that a reader can skip the rest."""

    ACTIVITIES = auto()
    CALLS = auto()
    SPANS = auto()
    SAMPLES = auto()
    PAGING = auto()
    COUNTERS = auto()
    PLACES = auto()  # the process, thread, device, stream and correlation id of GPU work and calls
    DETAILS = auto()  # memory kinds, operators' inputs and waits
    LAUNCH_SHAPES = auto()  # grids, blocks, registers and shared memory
    STACKS = auto()
    ALLOCATIONS = auto()
    NO_OPERATORS = auto()  # a reader may leave them out of the spans
    LINKS = auto()  # places, but only for the sake of spans: a trace without any needs none
    ATTRIBUTION = ACTIVITIES | CALLS | SPANS | LINKS
    EVENTS = ATTRIBUTION | PLACES | SAMPLES | PAGING | DETAILS | STACKS | ALLOCATIONS
    ALL = EVENTS | LAUNCH_SHAPES | COUNTERS


@dataclass(frozen=True)
class Notice:
    """Something doubtful in a file. A `loss` is data that the results lack."""

    code: str
    count: int
    message: str
    loss: bool = False


@dataclass(frozen=True)
class Device:
    name: str
    capability: tuple[int, int] | None = None
    sms: int | None = field(default=None, compare=False)
    # As recorded: in Hz and B/s, or in kHz and kB/s.
    clock: int | None = field(default=None, compare=False)
    bandwidth: int | None = field(default=None, compare=False)

    @classmethod
    def from_known(
        cls, name: str | None, major: int | None = None, minor: int | None = None, *more: int | None
    ) -> "Device":
        return cls(name or "", (major, minor) if major and minor is not None else None, *more)


def _share_empty(schema: pl.Schema) -> Callable[[], pl.DataFrame]:
    return cache(lambda: schema.to_frame())


@dataclass(frozen=True)
class Trace:
    """One profile. Times are nanoseconds from its first event; whatever is unknown is null."""

    activities: pl.DataFrame = field(default_factory=_share_empty(ACTIVITIES))
    calls: pl.DataFrame = field(default_factory=_share_empty(CALLS))
    spans: pl.DataFrame = field(default_factory=_share_empty(SPANS))
    waits: pl.DataFrame = field(default_factory=_share_empty(WAITS))
    samples: pl.DataFrame = field(default_factory=_share_empty(SAMPLES))
    stacks: pl.DataFrame = field(default_factory=_share_empty(STACKS))
    allocations: pl.DataFrame = field(default_factory=_share_empty(ALLOCATIONS))
    paging: pl.DataFrame = field(default_factory=_share_empty(PAGING))
    counters: pl.DataFrame = field(default_factory=_share_empty(COUNTERS))
    totals: pl.DataFrame = field(default_factory=_share_empty(TOTALS))
    messages: pl.DataFrame = field(default_factory=_share_empty(MESSAGES))
    steps: pl.DataFrame = field(default_factory=_share_empty(STEPS))  # filled in by trace.steps
    all_steps: pl.DataFrame = field(
        default_factory=_share_empty(STEPS)
    )  # if a selection dropped some

    # Nsight Compute's launches: its own, or those of a report that was given beside it.
    replays: Sequence[Replay] = field(default_factory=list)
    journals: Sequence[Journal] = ()  # the agent's, from the `.run.json` beside it
    timed_runs: Sequence[TimedRun] = ()  # all that a baseline of `gpuprof bench` has
    devices: Mapping[int, Device] = field(default_factory=dict)
    process_names: Mapping[int, str] = field(default_factory=dict)
    process_ranks: Mapping[int, int] = field(default_factory=dict)  # where it holds several ranks
    thread_names: Mapping[tuple[int, int], str] = field(default_factory=dict)

    source: str = ""  # the file's name, for messages
    epoch_ns: int | None = None  # the origin on the wall clock
    length_ns: int = 0  # of the whole capture, whatever was selected
    offset_ns: int = 0  # of its origin on the clock of several files, once that is known
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    profiler: str | None = None
    shift_ns: int = 0  # what was taken off the file's own times
    keeps_clock: bool = False  # as a timeline of a part does, whose first event is not at zero
    has_sought_steps: bool = False
    is_cpu_capture: bool = False  # one of our own, which was not meant to have GPU work
    is_continuous: bool = True  # if not, stretches were cut out, so gaps are not idle time
    is_cut_to_steps: bool = False  # so that the time before its first GPU work is idle time too
    is_cut_in_time: bool = False  # it lacks the capture's start, so it does not open with set-up
    has_start_times: bool = True  # if not, the file gave only durations, laid end to end here
    notices: tuple[Notice, ...] = ()
    diagnostics: tuple[str, ...] = ()  # the profiler's own complaints, to explain missing data

    def noting(self, *notices: Notice) -> "Trace":
        return replace(self, notices=(*self.notices, *notices))

    def rank_of(self, pid: int) -> int | None:
        return self.process_ranks.get(pid, self.rank)

    @property
    def timed_tables(self) -> dict[str, pl.DataFrame]:
        """The tables whose rows have a start and an end, by field name."""
        return {name: getattr(self, name) for name in ("activities", "calls", "spans", "paging")}

    @cached_property
    def extent(self) -> tuple[int, int] | None:
        """The first and last instant, or None if there are no events."""
        columns = [t[c] for t in self.timed_tables.values() for c in ("start", "end")]
        bounds = [
            bound
            for column in (*columns, self.samples["time"])
            for bound in (column.min(), column.max())
            if isinstance(bound, int)
        ]
        return (min(bounds), max(bounds)) if bounds else None

    @property
    def capture(self) -> Capture:
        return self.epoch_ns, self.length_ns

    def move_origin(self, origin: int) -> "Trace":
        """The same events, counted from this time."""
        times = pl.selectors.by_name(
            "start", "end", "host_start", "host_end", "time", require_all=False
        )
        names = (*self.timed_tables, "samples", "stacks", "allocations", "steps")
        tables = {name: getattr(self, name) for name in names if origin}
        return replace(
            self,
            **{
                name: own.with_columns(times - origin) for name, own in tables.items() if own.height
            },
            shift_ns=self.shift_ns + origin,
            epoch_ns=None if self.epoch_ns is None else self.epoch_ns + origin,
            length_ns=max(self.length_ns, self.extent[1] if self.extent else 0) - origin,
        )

    def clip_stacks(self) -> "Trace":
        """To the time of its events."""
        if self.stacks.is_empty():
            return self
        stacks = self.stacks.with_columns(pl.col("start", "end").clip(*(self.extent or (0, 0))))
        return replace(self, stacks=stacks.filter(pl.col("end") > pl.col("start")))

    def require_start_times(self, purpose: str) -> None:
        if not self.has_start_times:
            raise GpuprofError(
                f"{self.source} gives durations but no start times, which {purpose} needs. Use "
                f"{spell('summary')}, or profile again with `gpustarttimestamp` in the config."
            )

    def explain_summary(self, consequence: str, fix: str) -> str:
        """For a trace that has totals and no events."""
        if self.replays:
            fix = "Use `gpuprof roofline` or `gpuprof analyze`, or give a trace beside it."
            return f"{self.source} holds kernels that ncu replayed one by one, {consequence}. {fix}"
        for notice in self.notices:
            if notice.code == "rounded-starts":
                return f"{self.source}: {notice.message}"
        return f"{self.source} holds only a summary, {consequence}. {fix}"

    @property
    def warnings(self) -> list[str]:
        return [f"{self.source}: {notice.message}" for notice in self.notices]


def conform(schema: pl.Schema, frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Stack frames as one table of this schema, with nulls for the columns that they lack."""

    @cache
    def make_nulls(dtype: pl.DataType, count: int) -> pl.Series:
        return pl.Series(dtype=dtype).clear(count)

    def shape(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        present = {column.name: column for column in frame}
        columns = (
            present[name] if name in present else make_nulls(schema[name], frame.height).alias(name)
            for name in names
        )
        return pl.DataFrame(
            [c if c.dtype == schema[c.name] else c.cast(schema[c.name]) for c in columns]
        )

    full = [frame for frame in frames if frame.height]
    if not full:
        return schema.to_frame()
    # A column of nulls takes no memory if it is added after the stacking.
    present = [name for name in schema if any(name in frame.columns for frame in full)]
    stacked = pl.concat(shape(frame, present) for frame in full) if len(full) > 1 else full[0]
    return shape(stacked, schema.names())


def from_rows(schema: pl.Schema, rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """A table of this schema from dictionaries, which may leave columns out."""
    return pl.DataFrame(list(rows), schema=schema)
