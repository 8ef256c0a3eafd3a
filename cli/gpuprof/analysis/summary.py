"""A summary: each trace is tallied by itself, and tallies merge, so any number fit in memory."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from gpuprof.protocol.choices import SORT_COLUMNS
from gpuprof.tables import find_table
from gpuprof.tables.base import Grouping, Tally
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part
from gpuprof.trace.selection import select_kernels

Tables = dict[str, pl.DataFrame]
Tallies = dict[str, Tally]


def list_parts(names: Sequence[str], grouping: Grouping) -> Part:
    parts = Part.DETAILS if grouping.by_shape else Part(0)
    parts |= Part.ATTRIBUTION | Part.PLACES if grouping.kernel else Part(0)
    for name in names:
        parts |= find_table(name).parts
    return parts


def tally(
    names: Sequence[str], grouping: Grouping, index: Index, position: int, count: int
) -> Tallies:
    """Tally one trace among `count`."""
    index = select_kernels(index, grouping.kernel) if grouping.kernel else index
    place = position if count > 1 else None
    return {name: find_table(name).tally(index, grouping, place) for name in dict.fromkeys(names)}


def merge(parts: Sequence[Tallies]) -> Tallies:
    if len(parts) == 1:
        return parts[0]
    return {name: find_table(name).merge([part[name] for part in parts]) for name in parts[0]}


def align(tallies: Tallies, offsets: Mapping[str, int]) -> Tallies:
    """With every `start_ns` on the clock of all the files."""
    start = pl.col("start_ns") + pl.col("source").replace_strict(
        offsets, default=0, return_dtype=pl.Int64
    )
    return {
        name: Tally(own.rows.with_columns(start)) if "start_ns" in own.rows else own
        for name, own in tallies.items()
    }


def finish(
    tallies: Tallies,
    sort: str = "total",
    pattern: re.Pattern[str] | None = None,
    top: int | None = None,
    *,
    only_launchers: bool = False,
) -> tuple[Tables, list[str]]:
    """The tables that have rows, and warnings. Percentages are of the uncut table."""
    tables = {}
    for name, own in tallies.items():
        if own.rows.height:
            table = find_table(name)
            rows = table.finish(own, SORT_COLUMNS[sort])
            if only_launchers and "gpu_calls" in rows.columns:
                rows = rows.filter(pl.col("gpu_calls") > 0)
            tables[name] = table.cut(rows, pattern, top)
    rounded = [
        name for name, own in tallies.items() if own.histogram and not own.histogram.is_exact
    ]
    message = f"With so many durations, medians in {', '.join(rounded)} are to three figures."
    return {name: rows for name, rows in tables.items() if rows.height}, [
        message
    ] if rounded else []
