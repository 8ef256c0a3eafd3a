"""The index as columns beside the events, for those who want to ask their own questions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from gpuprof.trace.arrays import Ints, look_up, to_series
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Lines
from gpuprof.trace.model import Name
from gpuprof.trace.names import as_text

TABLES = ("activities", "calls", "spans", "steps")
# Each column of ids, and the table whose ids it holds.
_TARGETS = {"launch": "calls", "parent": "spans", "operator": "spans", "module": "spans"}
_TIMES = ("start", "end", "host_start", "host_end")


class Related(NamedTuple):
    """Some tables of one trace."""

    source: str
    frames: dict[str, pl.DataFrame]
    sizes: dict[str, int]  # of all its tables


def relate(index: Index, tables: Sequence[str], *, by_name: bool = False) -> Related:
    """`by_name` adds `line`, and each relation's name, as in `operator_name`."""
    trace = index.trace
    ranks = pl.col("pid").replace_strict(
        trace.process_ranks, default=trace.rank, return_dtype=pl.Int64
    )
    frames = {}
    for table in tables:
        frame = trace.steps if table == "steps" else _relate(index, table, by_name)
        is_closed = ~pl.col("unclosed") if table == "spans" else pl.lit(True)
        frames[table] = frame.with_columns(
            duration_ns=pl.when(is_closed).then(pl.col("end") - pl.col("start")),
            source=pl.lit(trace.source, dtype=Name),
            rank=ranks,
        )
        if by_name and not trace.has_start_times:
            times = pl.col(name for name in _TIMES if name in frame)
            frames[table] = frames[table].with_columns(times + pl.lit(None, pl.Int64))
    return Related(trace.source, frames, {n: own.height for n, own in trace.timed_tables.items()})


def stack(parts: Sequence[Related], table: str, offsets: Mapping[str, int]) -> pl.DataFrame:
    """One table of several traces, on one clock and with names as text. Ids go on counting."""
    frames, counts = [], Counter[str]()
    for part in parts:
        frame = part.frames[table]
        shifts = {column: counts[target] for column, target in {"id": table, **_TARGETS}.items()}
        shifts |= dict.fromkeys(_TIMES, offsets.get(part.source, 0))
        frames.append(
            frame.with_columns(pl.col(c) + by for c, by in shifts.items() if by and c in frame)
        )
        counts.update(part.sizes)
    whole = pl.concat(frames)
    return whole.with_columns(
        map(as_text, whole.select(pl.selectors.categorical() | pl.selectors.enum()))
    )


def _relate(index: Index, table: str, by_name: bool) -> pl.DataFrame:
    """`activities`, `calls` or `spans`. GPU work is related to what was open at its launch."""
    events = {"activities": index.work, "calls": index.calls, "spans": index.all_spans}[table]
    thread, trace = events.thread, index.trace
    time = index.work.launch_start if table == "activities" else events.start
    spans = index.all_spans.on_threads
    numbered = index.with_steps(trace.all_steps) if trace.all_steps.height else index
    relations: dict[str, Ints] = {
        "id": events.rows,
        "parent": spans.find_parents() if table == "spans" else spans.find_innermost(thread, time),
        "operator": index.find_span("op", thread, time),
        "module": index.find_span("module", thread, time),
        "step": look_up(numbered.steps.column("index"), numbered.find_step(thread, time)),
    }
    columns = [to_series(values).cast(pl.Int32).alias(name) for name, values in relations.items()]
    frame = events.table.frame.with_columns(columns).select("id", pl.exclude("id"))
    if not by_name:
        return frame
    lines = index.once(Lines)
    names = pl.Series([source.name for source in lines.sources], dtype=Name)
    ranges = index.spans("range")
    inputs = ("shapes", "dtypes") if table != "spans" else ()
    return frame.with_columns(
        *(
            getattr(trace, target)["name"].gather(frame[column]).alias(f"{column}_name")
            for column, target in _TARGETS.items()
            if column in frame
        ),
        *(trace.spans[column].gather(frame["operator"]) for column in inputs),
        range=ranges.series("name").gather(to_series(index.find_range(thread, time))),
        line=names.gather(to_series(lines.find(thread, time))),
    )
