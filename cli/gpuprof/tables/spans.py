from collections.abc import Sequence

import polars as pl

from gpuprof.measure import span_costs
from gpuprof.tables.durations import DurationTable
from gpuprof.trace.events import Events
from gpuprof.trace.model import Part


class SpanTable(DurationTable):
    """A table of what nests on the host, and launches GPU work."""

    parts = Part.ATTRIBUTION
    sums: Sequence[str] = ("self_ns", "gpu_calls", "gpu_ns")

    def make_events(self, spans: Events, costs: span_costs.Costs, *keys: str) -> pl.DataFrame:
        unknown = pl.Series(dtype=pl.Int64).clear(len(spans))
        given = {column: spans.series(column) for column in ("start", "end", "name", *keys)}
        return pl.DataFrame(given | {column: costs.get(column, unknown) for column in self.sums})
