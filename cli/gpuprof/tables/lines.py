from collections.abc import Sequence

import polars as pl

from gpuprof.tables.base import Grouping, SummaryTable, Tally
from gpuprof.trace.arrays import np, sum_by
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Lines
from gpuprof.trace.model import Part, schema

_SUMS = ("self_ns", "total_ns", "self_gpu_ns", "gpu_ns", "gpu_calls")
_ROWS = schema("line", *_SUMS, name=pl.String, file=pl.String, function=pl.String)


class _Lines(SummaryTable):
    parts = Part.ATTRIBUTION | Part.STACKS
    searched = ("name", "file", "function")

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        if index.trace.stacks.is_empty() or not (lines := index.once(Lines)):
            return Tally(_ROWS.to_frame())
        count, launchers = len(lines.frames), lines.launching_stacks
        host = sum_by(lines.stretches.name, lines.stretches.length, count)
        gpu = sum_by(launchers, index.work.length, count)
        launches = sum_by(launchers, np.ones_like(launchers), count)
        places = {
            key: [getattr(source, key) for source in lines.sources]
            for key in ("name", "file", "line", "function")
        }
        sums = (
            *(add(ns) for ns in (host, gpu) for add in (lines.add_by_line, lines.add_by_caller)),
            lines.add_by_caller(launches),
        )
        return Tally(
            pl.DataFrame(places | dict(zip(_SUMS, sums, strict=True))).select(_ROWS.names())
        )

    def merge(self, tallies: Sequence[Tally]) -> Tally:
        rows = pl.concat(tally.rows for tally in tallies)
        merged = rows.group_by("name", "file", "line", "function").agg(pl.col(_SUMS).sum())
        return Tally(merged.select(_ROWS.names()))

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        first = sort_column if sort_column in _SUMS else "self_ns"
        order = list(dict.fromkeys([first, "self_ns", "total_ns"]))
        own = pl.col("self_ns")
        return tally.rows.sort(
            *order, "function", "line", "file", descending=[True] * len(order) + [False] * 3
        ).select("name", "file", "line", "function", *_SUMS, percent=100 * own / own.sum().clip(1))


TABLE = _Lines()
