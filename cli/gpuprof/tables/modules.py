import polars as pl

from gpuprof.measure import span_costs
from gpuprof.tables.base import Grouping
from gpuprof.tables.spans import SpanTable
from gpuprof.trace.index import Index


class _Modules(SpanTable):
    name = "modules"
    sums = (*SpanTable.sums, "backward_ns", "forward_gpu_ns", "backward_gpu_ns", "self_gpu_ns")

    def list_events(self, index: Index, grouping: Grouping) -> pl.DataFrame:
        measured = span_costs.measure_modules(
            index, depth=grouping.module_depth, fold=grouping.fold
        )
        return self.make_events(*measured, "module_class").rename({"module_class": "class"})


TABLE = _Modules()
