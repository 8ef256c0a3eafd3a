import polars as pl

from gpuprof.measure import span_costs
from gpuprof.tables.base import Grouping
from gpuprof.tables.spans import SpanTable
from gpuprof.trace.index import Index


class _Operators(SpanTable):
    name = "ops"
    sums = (*SpanTable.sums, "self_gpu_ns")

    def list_events(self, index: Index, grouping: Grouping) -> pl.DataFrame:
        measured = span_costs.measure_operators(index, by_shape=grouping.by_shape)
        return self.make_events(*measured, *(["shapes"] if grouping.by_shape else []))


TABLE = _Operators()
