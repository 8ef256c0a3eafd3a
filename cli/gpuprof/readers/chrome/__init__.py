"""Chrome trace JSON: torch.profiler, paddle.profiler, gpuprof's timelines and any other writer."""

from typing import Any

import polars as pl

from gpuprof.readers import limits
from gpuprof.readers.chrome import device_tracks, launchers, messages, metadata, pairs, tables
from gpuprof.readers.chrome.collector import Collection
from gpuprof.readers.chrome.shares import collected_in_shares
from gpuprof.readers.chrome.stream import OPENING
from gpuprof.readers.chrome.waits import as_waits
from gpuprof.readers.overheads import place_overheads
from gpuprof.readers.python_stacks import read_call_stacks
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system import lenient, memory
from gpuprof.trace import remainder
from gpuprof.trace.model import (
    ACTIVITIES,
    ALLOCATIONS,
    CALLS,
    PAGING,
    SAMPLES,
    SPANS,
    STACKS,
    Notice,
    Part,
    Trace,
    conform,
)
from gpuprof.wording import counted

_YEAR_2001_US = 10**15
# For a low estimate of the memory that a trace needs.
_FILE_BYTES_PER_BYTE = 2


def recognises(source: Source) -> bool:
    text = source.head_text
    if OPENING.search(text):
        return True
    return text.lstrip().startswith("{") and '"traceEvents"' in source.opening_text


def read(source: Source, parts: Part) -> Trace:
    needed = source.likely_bytes // (
        _FILE_BYTES_PER_BYTE if Part.SPANS in parts else 2 * _FILE_BYTES_PER_BYTE
    )
    memory.require_room(needed, source.name, limits.advise_on_size(parts))
    found = collected_in_shares(source, parts)
    slices, stray_ends = pairs.paired(found.halves, found.ids)
    found.add([slices], parts)
    found = found.in_standard_numbering()
    source.misfits.update(found.misfits)
    ids, facts = found.ids, lenient.convert(found.metadata, metadata.Metadata, source.misfits)
    processes = {ids[pid]: name for pid, name in found.process_names.items()}
    threads = {(ids[pid], ids[tid]): name for (pid, tid), name in found.thread_names.items()}
    raw = {group: pl.concat(frames) for group, frames in found.frames.items() if frames}
    latest = max((_number(frame["ts"].median()) for frame in raw.values()), default=0)
    # Some converters write nanoseconds where the format wants microseconds.
    in_ns = _YEAR_2001_US * 1000 < latest < _YEAR_2001_US * 4000
    timed = {group: tables.timed(frame, 1 if in_ns else 1000) for group, frame in raw.items()}
    if (loose := timed.pop("uncategorised", None)) is not None:
        groups = device_tracks.sort_by_track(loose, ids.labels | processes, threads)
        for group, frame in groups.items():
            known = [timed[group]] if group in timed else []
            timed[group] = pl.concat([*known, frame], how="diagonal_relaxed")
    if "ExtraInfo" in found.metadata or "span_indx" in found.metadata:
        timed = {group: tables.without_paddle_labels(frame) for group, frame in timed.items()}

    def table(schema: pl.Schema, **shapers: Any) -> pl.DataFrame:
        return conform(schema, [f(timed[g]) for g, f in shapers.items() if g in timed])

    calls = table(CALLS, calls=tables.as_calls)
    spans = table(SPANS, spans=tables.as_spans, marks=tables.as_marks)
    # The profiler before Kineto timed nested operators on the GPU, and knew nothing of kernels.
    is_legacy_gpu = pl.col("pid").eq_missing(ids.get("CUDA functions"))
    legacy = spans.filter(is_legacy_gpu).height
    spans = spans.filter(~is_legacy_gpu) if legacy else spans
    if "overheads" in timed:
        records = timed["overheads"].select("start", "end", "name")
        spans = pl.concat([spans, place_overheads(records, calls)])
    untimed = (
        f"left out {counted(legacy, 'GPU timing')} of torch's legacy profiler, which are not "
        "kernels. Profile with torch.profiler or `gpuprof run`."
    )
    tags = launchers.find_tags(ids.labels | processes)
    notices: list[Notice] = []

    def on_gpu(frame: pl.DataFrame) -> pl.DataFrame:
        owners, doubt = launchers.find_launchers(frame, calls, spans, tags)
        notices.extend(filter(None, [doubt]))
        return tables.on_gpu(frame, owners)

    activities, paging = table(ACTIVITIES, activities=on_gpu), table(PAGING, paging=on_gpu)
    has_stacks = "call_stack" in timed.get("spans", ()) and timed["spans"]["call_stack"].count()
    call_stacks = [read_call_stacks(timed["spans"])] if has_stacks else []
    stray = f"left out {counted(stray_ends, 'range')} that began before the capture did."
    trace = Trace(
        activities=activities,
        calls=calls,
        spans=spans,
        waits=as_waits(timed.get("waits"), calls),
        samples=table(SAMPLES, memory=tables.memory_in_use, counters=tables.as_samples),
        stacks=conform(STACKS, [table(STACKS, stacks=tables.as_stacks), *call_stacks]),
        allocations=table(ALLOCATIONS, memory=tables.as_allocations),
        paging=paging,
        messages=messages.tabulate(
            found.collectives,
            ids,
            1 if in_ns else 1000,
            facts.rank,
            facts.distributed_info.world_size,
        ),
        devices=facts.list_devices(source.misfits),
        process_names=ids.labels | processes,
        process_ranks=facts.gpuprof_ranks or launchers.number_ranks(tags),
        thread_names=_labelled_threads(found, calls, spans) | threads,
        epoch_ns=facts.base_time_nanoseconds or (0 if latest > _YEAR_2001_US else None),
        rank=facts.rank,
        world_size=facts.distributed_info.world_size,
        host=facts.host,
        keeps_clock=facts.gpuprof_format is not None,
        is_cpu_capture=facts.gpuprof_cpu_capture,
        profiler=facts.gpuprof_profiler or metadata.name_profiler(found.metadata),
        notices=(
            *found.faults.notices,
            *notices,
            facts.note_losses(),
            device_tracks.note_other_devices(ids.labels | processes, timed.get("spans")),
            Notice("unopened-range", stray_ends, stray, loss=True),
            Notice("legacy-profiler", legacy, untimed, loss=True),
            Notice("nanoseconds", in_ns, "its times are nanoseconds, and were read as such."),
        ),
    )
    try:
        return remainder.restore(trace, found.remainder) if found.remainder else trace
    except (ValueError, TypeError, KeyError, OverflowError, pl.exceptions.PolarsError) as error:
        problem = f"was changed after `gpuprof scrub` wrote it ({error}). Get that file again."
        raise BadProfileError(source, problem) from error


def _labelled_threads(found: Collection, *frames: pl.DataFrame) -> dict[tuple[int, int], str]:
    if not any((t["tid"] < 0).any() for t in frames):
        return {}
    threads = pl.concat(t.filter(pl.col("tid") < 0).select("pid", "tid") for t in frames)
    return {(p, t): found.ids.labels.get(t, str(t)) for p, t in threads.unique().rows()}


def _number(value: Any) -> float:
    return float(value or 0)
