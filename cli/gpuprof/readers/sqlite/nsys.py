"""The SQLite exports of Nsight Systems.

An export that gpuprof did not make holds the environment. Nothing here reads those tables or rows.
"""

import re

import polars as pl

from gpuprof.readers.overheads import place_overheads
from gpuprof.readers.source import Source
from gpuprof.readers.sqlite import cupti, nccl
from gpuprof.readers.sqlite.database import Database, Strings, decode_names
from gpuprof.readers.sqlite.waits import read_waits
from gpuprof.system import memory
from gpuprof.system.lenient import Count, Integer
from gpuprof.trace import names
from gpuprof.trace.model import (
    ACTIVITIES,
    CALLS,
    MESSAGES,
    SAMPLES,
    SPANS,
    Device,
    Name,
    Notice,
    Part,
    SpanKind,
    Trace,
    conform,
)
from gpuprof.wording import counted, spell

_MARKS = (34, 65)  # each from NVTX, then from an imported NVTXT file
_RANGES = (59, 60, 70, 71)
_THREAD_NAME, _DOMAIN = 39, 75
_BACKTRACE_CLASS = 67
_DEVICE_MEMORY = (2, 3, 5)  # plain, array and static
# A quick first cut. What it lets through is classified as usual.
_NOT_AN_OPERATOR = "text IS NULL OR NOT (text GLOB 'aten::*' OR text GLOB 'autograd::engine::*')"
_OR_A_NOTE = (
    " OR text GLOB 'gpuprof-*' OR textId IN (SELECT id FROM StringIds WHERE value GLOB 'gpuprof-*')"
)
_ERROR = 3  # as a diagnostic's severity
_LOSS = re.compile(r"(?i)reached the size limit|CUPTI dropped|CUPTI events might be missing")
_SAMPLERS = re.compile(r"(?i)sampl|backtrace|context switch|metrics|ftrace|perf[ _]event|symbols")
_SECOND_NS = 10**9
_YEAR_NS = 365 * 86_400 * _SECOND_NS


def recognises(database: Database) -> bool:
    return "StringIds" in database.tables


def read(database: Database, parts: Part, source: Source) -> Trace:
    parts = cupti.needed(database, parts, "NVTX_EVENTS")
    if Part.NO_OPERATORS in parts:
        database.conditions["NVTX_EVENTS"] = _NOT_AN_OPERATOR
    else:
        share = _narrow(database, *source.window) if source.window else 1
        fix = source.way_to_read_less or (
            f"{'Unpack it, and choose' if source.compressed else 'Choose'} a few steps with "
            f"{spell('--step A:B')}, which reads only those unless {spell('--strict')} is given."
        )
        memory.require_room(
            cupti.estimate_bytes(database, parts, "NVTX_EVENTS", share), source.name, fix
        )
    strings = Strings(database, "StringIds", "id")
    activities = _activities(database, strings, parts) if Part.ACTIVITIES in parts else []
    calls, notices = _calls(database, strings, parts) if Part.CALLS in parts else ([], [])
    spans, nvtx_threads = _nvtx(database, strings) if Part.SPANS in parts else ([], {})
    called = cupti.without_placeholders(conform(CALLS, calls))
    if Part.SPANS in parts:
        ranges, strays = _keep_to_capture(database, spans[0])
        spans = [ranges, place_overheads(_overheads(database, strings), called)]
        notices.append(strays)
    epochs = database.rows("TARGET_INFO_SESSION_START_TIME", utcEpochNs=Count)
    hosts = database.rows("TARGET_INFO_SYSTEM_ENV", where="name = 'Hostname'", value=str)
    complaints = database.rows("DIAGNOSTIC_EVENT", where="severity IN (2, 3) LIMIT 20", text=str)
    return Trace(
        activities=cupti.without_placeholders(conform(ACTIVITIES, activities)),
        calls=called,
        spans=conform(SPANS, spans),
        waits=read_waits(database, parts, _pid("pid")),
        samples=conform(SAMPLES, [_memory(database)] if Part.SAMPLES in parts else []),
        messages=nccl.read_messages(database, strings, spans[0]) if spans else MESSAGES.to_frame(),
        devices=_devices(database),
        process_names=dict(
            row for row in database.rows("PROCESSES", pid=Integer, name=str) if None not in row
        ),
        thread_names=_thread_names(database, strings) | nvtx_threads,
        epoch_ns=epochs[0][0] if epochs else None,
        host=hosts[0][0] if hosts else None,
        profiler="nsys",
        notices=(*notices, _note_losses(database)),
        diagnostics=tuple(dict.fromkeys(text for (text,) in complaints if text)),
    )


def _narrow(database: Database, opening: int, first: int, last: int) -> float:
    """To what the host did in this time, the ranges around that, and its GPU work.

    Gives the share of the file that this is.
    """
    during, calls = f"start BETWEEN {first} AND {last}", cupti.PREFIX + "RUNTIME"
    ids = database.frame(calls, {"id": "correlationId"}, where=f"{during} AND correlationId")["id"]
    launched = f"correlationId BETWEEN {ids.min() or 0!r} AND {ids.max() or -1!r}"
    conditions = {
        **dict.fromkeys((calls, "PROFILER_OVERHEAD", cupti.PREFIX + "OVERHEAD"), during),
        "NVTX_EVENTS": f'start <= {last} AND ("end" >= {first} OR "end" IS NULL OR "end" < start)'
        + (_OR_A_NOTE if "textId" in database.columns("NVTX_EVENTS") else ""),
        **{
            cupti.PREFIX
            + table: f"start >= {first} AND (start <= {last} OR {launched} OR NOT correlationId)"
            for table in cupti.WORK
        },
    }
    database.conditions |= {
        table: f"start <= {opening} OR {own}" for table, own in conditions.items()
    }
    return len(ids) / max(database.count_rows(calls), 1)


def _note_losses(database: Database) -> Notice:
    """List nsys's errors, except those about samplers, which gpuprof does not read."""
    said = database.rows("DIAGNOSTIC_EVENT", where="severity IN (2, 3)", severity=int, text=str)
    losses = [
        " ".join(str(text).split())[:200]
        for severity, text in said
        if _LOSS.search(str(text)) or (severity == _ERROR and not _SAMPLERS.search(str(text)))
    ]
    quoted = " ".join(list(dict.fromkeys(losses))[:2])
    message = f"nsys lost records, so totals may be too low. It said: {quoted}"
    return Notice("records-lost", len(losses), message, loss=True)


def _pid(column: str) -> pl.Expr:
    return (pl.col(column) // (1 << 24)) & 0xFFFFFF


def _split_thread(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pid=_pid("thread"), tid=pl.col("thread") & 0xFFFFFF)


def _activities(database: Database, strings: Strings, parts: Part) -> list[pl.DataFrame]:
    frames = [
        cupti.kernels(database, "KERNEL", "demangledName", strings, parts),
        cupti.copies(database, "MEMCPY", parts, pageable_is=0),
        cupti.memsets(database, parts),
        cupti.graphs(database, parts),
    ]
    return [f.with_columns(pid=_pid("pid")) for f in frames] if Part.PLACES in parts else frames


def _calls(
    database: Database, strings: Strings, parts: Part
) -> tuple[list[pl.DataFrame], list[Notice]]:
    columns = {"start": "start", "end": "end", "name": "nameId", "class": "eventClass"}
    if Part.PLACES in parts:
        columns |= {"thread": "globalTid", "correlation": "correlationId"}

    def as_calls(calls: pl.DataFrame) -> pl.DataFrame:
        calls = _split_thread(calls).drop("thread") if Part.PLACES in parts else calls
        return calls.with_columns(
            name=strings.names(calls["name"], names.api_name),
            is_wrapper=pl.col("class").eq_missing(_BACKTRACE_CLASS),
        ).drop("class")

    calls = database.frame(cupti.PREFIX + "RUNTIME", columns, shape=as_calls)
    # With backtraces on, nsys wraps a call's record in a second one, and `nsys stats` counts both.
    # Naming them apart keeps its totals without doubling any row.
    is_wrapper = pl.col("is_wrapper")
    wrappers = calls.filter(is_wrapper)
    if wrappers.is_empty():
        return [calls], []
    wrappers = wrappers.with_columns(name=pl.col("name").cast(pl.String) + " [backtrace]")
    message = (
        f"nsys recorded {counted(wrappers.height, 'API call')} a second time, to take backtraces. "
        "The rows marked [backtrace] repeat the time of the rows without the mark."
    )
    return [calls.filter(~is_wrapper), wrappers], [Notice("backtraces", wrappers.height, message)]


def _nvtx(
    database: Database, strings: Strings
) -> tuple[list[pl.DataFrame], dict[tuple[int, int], str]]:
    """Ranges and marks, and the names that threads gave themselves."""
    ids = {"thread": "globalTid", "domain": "domainId", "text_id": "textId"}
    columns = {"start": "start", "end": "end", "type": "eventType", **ids}
    event_type, end = pl.col("type"), pl.col("end")
    namings: list[pl.DataFrame] = []

    def as_spans(events: pl.DataFrame) -> pl.DataFrame:
        text, registered = events["text"], strings.names(events["text_id"])
        name = decode_names(text.fill_null(b"")).zip_with(text.bin.size() > 0, registered)
        events = _split_thread(events.drop("text")).with_columns(name=name)
        namings.append(events.filter(event_type.is_in([_DOMAIN, _THREAD_NAME])))
        is_mark = event_type.is_in(_MARKS)
        # An unclosed range has no end, or an absurd one.
        is_sane = (end - pl.col("start")).abs() < _YEAR_NS
        return events.filter(event_type.is_in([*_MARKS, *_RANGES])).select(
            *("start", "pid", "tid", "name"),
            pl.col("domain").cast(pl.Int32, strict=False),
            kind=pl.when(is_mark).then(pl.lit("mark", dtype=SpanKind)),
            end=pl.when(is_mark).then("start").when(is_sane).then(end),
        )

    spans = database.frame("NVTX_EVENTS", columns, {"text": "text"}, shape=as_spans)
    named = pl.concat(namings).sort("start")
    domains = named.filter(event_type == _DOMAIN).select(
        "pid", pl.col("domain").cast(pl.Int32, strict=False), prefix="name"
    )
    if domains.height:
        key = ["pid", "domain", "name"]
        full = pl.concat_str(pl.col("prefix", "name").cast(pl.String), separator=":").cast(Name)
        renames = spans.select(key).unique().join(domains.unique(key[:2]), on=key[:2])
        spans = spans.join(
            renames.select(*key, full=full), on=key, how="left", maintain_order="left"
        )
        spans = spans.with_columns(name=pl.coalesce("full", "name"))
    threads = named.filter(event_type == _THREAD_NAME).select("pid", "tid", "name")
    return [spans], {(pid, tid): name for pid, tid, name in threads.rows()}


def _keep_to_capture(database: Database, ranges: pl.DataFrame) -> tuple[pl.DataFrame, Notice]:
    """nsys can give a range that was never closed both its times on the machine's uptime clock."""
    last_call = database.rows(
        cupti.PREFIX + "RUNTIME", where="1 ORDER BY rowid DESC LIMIT 1", start=Integer
    )
    lengths = [ns for (ns,) in database.rows("ANALYSIS_DETAILS", duration=Integer) if ns]
    count = 0
    if lengths and max(lengths) > 0:
        length = max(*lengths, *(ns for (ns,) in last_call if ns), _SECOND_NS)
        is_stray = (ranges["start"] // 2 > length).fill_null(False)
        if count := int(is_stray.sum()):
            ranges = ranges.filter(~is_stray)
    message = f"left out {counted(count, 'range')} whose times lie outside the capture."
    return ranges, Notice("outside-capture", count, message, loss=True)


def _overheads(database: Database, strings: Strings) -> pl.DataFrame:
    columns = {"start": "start", "end": "end", "name": "nameId", "thread": "globalTid"}
    tables = ("PROFILER_OVERHEAD", cupti.PREFIX + "OVERHEAD")
    records = _split_thread(pl.concat(database.frame(table, columns) for table in tables))
    return records.with_columns(name=strings.names(records["name"]))


def _memory(database: Database) -> pl.DataFrame:
    """Device memory over time, from --cuda-memory-usage."""
    columns = {"time": "start", "pid": "globalPid", "device": "deviceId", "bytes": "bytes"}
    events = database.frame(
        "CUDA_GPU_MEMORY_USAGE_EVENTS",
        {**columns, "frees": "memoryOperationType", "memory": "memKind"},
    )
    change = pl.col("bytes") * (1 - 2 * pl.col("frees"))
    return (
        events.filter(pl.col("memory").is_in(_DEVICE_MEMORY))
        .sort("time")
        .with_columns(pid=_pid("pid"), memory=pl.lit("growth"), place=pl.lit("GPU"))
        .with_columns(value=change.cum_sum().over("pid", "device"))
        .pipe(names.name_memory)
    )


def _thread_names(database: Database, strings: Strings) -> dict[tuple[int, int], str]:
    threads = database.frame("ThreadNames", {"thread": "globalTid", "name": "nameId"})
    named = _split_thread(threads).select("pid", "tid", strings.names(threads["name"]))
    return {(pid, tid): name for pid, tid, name in named.rows()}


def _devices(database: Database) -> dict[int, Device]:
    rows = (
        database.rows("TARGET_INFO_GPU", id=Count, name=str, computeMajor=Count, computeMinor=Count)
        or database.rows(
            "TARGET_INFO_CUDA_GPU",
            deviceId=Count,
            name=str,
            computeCapabilityMajor=Count,
            computeCapabilityMinor=Count,
        )
        or database.rows("TARGET_INFO_GPU", deviceId=Count, name=str)
    )
    new = ("id", "smCount", "clockRate", "memoryBandwidth")
    old = ("deviceId", "numMultiprocessors", "coreClockRate", "globalMemoryBandwidth")
    speeds = {
        row[0]: row[1:]
        for table, columns in (("TARGET_INFO_CUDA_GPU", old), ("TARGET_INFO_GPU", new))
        for row in database.rows(table, "1", **dict.fromkeys(columns, Count))
    }
    return {
        number: Device.from_known(name, *(capability or (None, None)), *speeds.get(number, ()))
        for number, name, *capability in rows
        if number is not None
    }
