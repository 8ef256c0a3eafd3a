import polars as pl

from gpuprof.measure import span_costs
from gpuprof.tables.base import Grouping
from gpuprof.tables.spans import SpanTable
from gpuprof.trace.index import Index
from gpuprof.trace.model import Name
from gpuprof.trace.names import ALL_STEPS


class _Ranges(SpanTable):
    name = "ranges"

    def list_events(self, index: Index, grouping: Grouping) -> pl.DataFrame:
        events = self.make_events(*span_costs.measure_ranges(index), "kind")
        name = pl.when(kind="step").then(pl.lit(ALL_STEPS, dtype=Name)).otherwise("name")
        return events.with_columns(name=name).drop("kind")


TABLE = _Ranges()
