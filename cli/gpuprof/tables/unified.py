import polars as pl

from gpuprof.tables.base import Grouping, Tally
from gpuprof.tables.durations import DurationTable
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part


class _Unified(DurationTable):
    name, parts, sums = "unified", Part.PAGING, ("bytes",)

    def list_events(self, index: Index, grouping: Grouping) -> pl.DataFrame:
        return index.trace.paging

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        """A CPU fault is an instant, whose cost is not recorded."""
        times = pl.when(pl.col("total_ns") > 0).then(pl.col("^.*_ns$")).name.keep()
        return super().finish(Tally(tally.rows.with_columns(times), tally.histogram), sort_column)


TABLE = _Unified()
