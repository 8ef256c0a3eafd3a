from collections.abc import Sequence

import polars as pl

from gpuprof.tables.base import Grouping, SummaryTable, Tally
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part


class _Counters(SummaryTable):
    parts, searched = Part.COUNTERS, ("name", "kernel")

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        return self.merge([Tally(index.trace.counters)])

    def merge(self, tallies: Sequence[Tally]) -> Tally:
        calls = pl.col("calls")
        mean = (pl.col("mean") * (calls / calls.sum())).sum()
        return Tally(
            pl.concat((tally.rows for tally in tallies), how="diagonal")
            .filter(calls > 0)
            .group_by("name", "kernel", "unit", maintain_order=True)
            .agg(calls.sum(), pl.col("min").min(), pl.col("max").max(), mean)
            .sort("kernel", maintain_order=True)
        )

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        rows, column = tally.rows, sort_column.removesuffix("_ns")
        return rows.sort(column, descending=True, maintain_order=True) if column in rows else rows


TABLE = _Counters()
