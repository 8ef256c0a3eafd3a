"""Each piece of GPU work by itself, with what launched it."""

import polars as pl

from gpuprof.tables.base import Grouping, SummaryTable, Tally
from gpuprof.trace import relations, sql
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part

_COLUMNS = (
    *("name", "kind", "start_ns", "duration_ns", "device", "stream", "grid", "block", "bytes"),
    *("operator", "shapes", "module", "range", "line", "step", "rank", "source"),
)


class _Launches(SummaryTable):
    parts, finds_steps = Part.EVENTS | Part.LAUNCH_SHAPES, True

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        related = relations.relate(index, ["activities"], by_name=True)
        frame = sql.present("activities", relations.stack([related], "activities", {}))
        return Tally(frame.select(_COLUMNS).collect())

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        in_order = tally.rows.sort("start_ns", maintain_order=True)
        if sort_column == "first_end":
            return in_order
        return in_order.sort("duration_ns", descending=True, maintain_order=True)


TABLE = _Launches()
