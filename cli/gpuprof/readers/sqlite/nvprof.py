"""The SQLite profiles that nvprof and the Visual Profiler write."""

import json
from functools import partial
from pathlib import Path

import polars as pl

from gpuprof.readers import limits
from gpuprof.readers.source import Source
from gpuprof.readers.sqlite import cupti, nvprof_counters
from gpuprof.readers.sqlite.cupti import PREFIX
from gpuprof.readers.sqlite.database import UNNAMED, Database, Strings
from gpuprof.readers.sqlite.waits import read_waits
from gpuprof.system import memory
from gpuprof.system.lenient import Count, Integer
from gpuprof.system.secrets import name_program
from gpuprof.trace import names
from gpuprof.trace.model import (
    ACTIVITIES,
    CALLS,
    COUNTERS,
    PAGING,
    SPANS,
    Device,
    Name,
    Notice,
    Part,
    Trace,
    conform,
)
from gpuprof.wording import counted

_INSTANT, _START, _END = 1, 2, 4  # bits of a marker's flags
_PROCESS, _THREAD = 1, 2  # kinds of named object

_PAGING_NAMES = {
    1: names.MIGRATION_TO_DEVICE,
    2: names.MIGRATION_TO_HOST,
    3: names.CPU_FAULTS,
    4: names.GPU_FAULTS,
    5: "Memory thrashes",
    6: "Throttling",
    7: "Remote mappings",
    8: "Migration DtoD",
}
_SIZED_PAGING = (1, 2, 5, 7, 8)


def recognises(database: Database) -> bool:
    return "StringTable" in database.tables


def read(database: Database, parts: Part, source: Source) -> Trace:
    parts = cupti.needed(database, parts, PREFIX + "MARKER")
    needed = cupti.estimate_bytes(database, parts, PREFIX + "MARKER")
    memory.require_room(needed, source.name, limits.advise_on_size(parts))
    strings = Strings(database, "StringTable", "_id_")
    processes, threads = _object_names(database, strings)
    pid = _only_pid(database, processes)
    spans, stray_ends = _markers(database, strings) if Part.SPANS in parts else ([], 0)
    activities = _activities(database, strings, parts) if Part.ACTIVITIES in parts else []
    calls = _calls(database, parts) if Part.CALLS in parts else []
    paging = [_paging(database).with_columns(pid=pid)] if Part.PAGING in parts else []
    counters, notices = COUNTERS.to_frame(), list[Notice]()
    if Part.COUNTERS in parts:
        counters, notices = nvprof_counters.read(database, strings)
    message = f"left out {counted(stray_ends, 'range')} that began before the capture did."
    return Trace(
        activities=cupti.without_placeholders(conform(ACTIVITIES, activities)).with_columns(
            pid=pid
        ),
        calls=cupti.without_placeholders(conform(CALLS, calls)).with_columns(pid=pid),
        spans=conform(SPANS, spans),
        waits=read_waits(database, parts, pid),
        paging=conform(PAGING, paging),
        counters=counters,
        devices=_devices(database, strings),
        process_names=processes,
        thread_names=threads,
        epoch_ns=0,
        profiler="nvprof",
        notices=(Notice("unopened-range", stray_ends, message, loss=True), *notices),
    )


def _only_pid(database: Database, processes: dict[int, str]) -> pl.Expr:
    """A profile holds one process, which its GPU records do not name."""
    seen = [
        pid
        for table in ("RUNTIME", "DRIVER")
        for (pid,) in database.rows(PREFIX + table, where="1 LIMIT 1", processId=Integer)
        if pid is not None
    ]
    return pl.lit(next(iter([*seen, *processes]), 0), dtype=pl.Int64)


def _activities(database: Database, strings: Strings, parts: Part) -> list[pl.DataFrame]:
    kernel_tables = ("CONCURRENT_KERNEL", "KERNEL", "CDP_KERNEL")
    return [
        *(cupti.kernels(database, table, "name", strings, parts) for table in kernel_tables),
        cupti.copies(database, "MEMCPY", parts, pageable_is=1),
        cupti.copies(database, "MEMCPY2", parts, pageable_is=1),
        cupti.memsets(database, parts),
        cupti.graphs(database, parts),
    ]


def _calls(database: Database, parts: Part) -> list[pl.DataFrame]:
    known = json.loads(Path(__file__).with_name("cupti_api_names.json").read_text())
    columns = {"start": "start", "end": "end", "name": "cbid"}
    if Part.PLACES in parts:
        columns |= {"tid": "threadId", "correlation": "correlationId"}

    def as_calls(api: str, calls: pl.DataFrame) -> pl.DataFrame:
        by_id, ids = dict(enumerate(known[api])), calls["name"].unique().drop_nulls()
        labels = pl.Series([by_id.get(i) or f"({api} API call {i})" for i in ids], dtype=Name)
        calls = calls.with_columns(name=names.looked_up(calls["name"], ids, labels, UNNAMED))
        return calls.with_columns(pl.col("tid") & 0xFFFFFFFF) if Part.PLACES in parts else calls

    return [
        database.frame(PREFIX + api.upper(), columns, shape=partial(as_calls, api)) for api in known
    ]


def _markers(database: Database, strings: Strings) -> tuple[list[pl.DataFrame], int]:
    """NVTX ranges and marks, and the number of ends that have no start."""
    markers = database.frame(
        PREFIX + "MARKER",
        {"flags": "flags", "start": "timestamp", "id": "id", "name": "name", "domain": "domain"},
        {"owner": "objectId"},
    )
    flags, domain = pl.col("flags"), pl.col("domain")
    ends = markers.filter(flags & _END != 0).select("id", end="start").unique("id")
    starts = markers.filter(flags & (_START | _INSTANT) != 0)
    domains = strings.names(starts["domain"]).cast(pl.String)
    texts = strings.names(starts["name"]).cast(pl.String)
    is_mark = flags & _INSTANT != 0
    spans = (
        starts.with_columns(
            name=pl.when((domain > 0) & (domains != ""))
            .then(domains + ":" + texts)
            .otherwise(texts)
        )
        .join(ends, on="id", how="left")
        .with_columns(
            end=pl.when(is_mark).then("start").otherwise("end"),
            kind=pl.when(is_mark).then(pl.lit("mark")),
            pid=_word("owner", 0),
            tid=_word("owner", 1),
        )
    )
    return [spans], ends.join(starts, on="id", how="anti").height


def _paging(database: Database) -> pl.DataFrame:
    columns = {"start": "start", "end": "end", "kind": "counterKind", "value": "value"}
    events = database.frame(
        PREFIX + "UNIFIED_MEMORY_COUNTER", {**columns, "source": "srcId", "target": "dstId"}
    )
    kind = pl.col("kind")
    return events.with_columns(
        name=kind.replace_strict(_PAGING_NAMES, default="Other", return_dtype=pl.String),
        end=pl.max_horizontal("start", "end"),  # an instant has no end
        bytes=pl.when(kind.is_in(_SIZED_PAGING)).then("value"),
        device=pl.when(kind == 1).then("target").when(kind.is_in([2, 4, 8])).then("source"),
    )


def _word(column: str, index: int) -> pl.Expr:
    """Read one of the three uint32 words of a CUPTI object id."""
    word = pl.col(column).bin.slice(4 * index, 4).bin.reinterpret(dtype=pl.UInt32)
    return pl.when(pl.col(column).bin.size() == 12).then(word)


def _object_names(
    database: Database, strings: Strings
) -> tuple[dict[int, str], dict[tuple[int, int], str]]:
    named = database.frame(
        PREFIX + "NAME", {"kind": "objectKind", "name": "name"}, {"owner": "objectId"}
    )
    rows = named.select(
        "kind", pid=_word("owner", 0), tid=_word("owner", 1), name=strings.names(named["name"])
    ).rows()
    return (
        {pid: name_program(name) for kind, pid, _, name in rows if kind == _PROCESS},
        {(pid, tid): name for kind, pid, tid, name in rows if kind == _THREAD},
    )


def _devices(database: Database, strings: Strings) -> dict[int, Device]:
    rows = database.rows(
        PREFIX + "DEVICE",
        id=Count,
        name=Integer,
        computeCapabilityMajor=Count,
        computeCapabilityMinor=Count,
    )
    speeds = dict.fromkeys(("numMultiprocessors", "coreClockRate", "globalMemoryBandwidth"), Count)
    more = {row[0]: row[1:] for row in database.rows(PREFIX + "DEVICE", "1", id=Count, **speeds)}
    labels = strings.lookup([row[1] for row in rows])
    return {
        row[0]: Device.from_known(label, *row[2:], *more.get(row[0], ()))
        for row, label in zip(rows, labels, strict=True)
        if row[0] is not None
    }
