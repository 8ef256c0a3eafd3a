import polars as pl

from gpuprof.tables.base import Grouping
from gpuprof.tables.durations import DurationTable
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part


class _Gpu(DurationTable):
    name, parts, sums = "gpu", Part.ACTIVITIES, ("bytes",)

    def list_events(self, index: Index, grouping: Grouping) -> pl.DataFrame:
        return index.trace.activities


TABLE = _Gpu()
