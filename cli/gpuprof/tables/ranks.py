import polars as pl

from gpuprof.tables.base import Grouping, SummaryTable, Tally
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part, Trace
from gpuprof.trace.selection import may_be_front_end, split_by_rank

_SCHEMA = {"name": pl.String} | dict.fromkeys(
    ("rank", "gpu_calls", "gpu_ns", "api_calls", "api_ns", "steps", "steps_ns"), pl.Int64
)


class _Ranks(SummaryTable):
    parts, searched = Part.ATTRIBUTION, ()

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        has_several = position is not None or len(set(index.trace.process_ranks.values())) > 1
        ranks = split_by_rank(index, position or 0) if has_several else []
        rows = [[*_measure(rank, part.trace), may_be_front_end(part.trace)] for rank, part in ranks]
        return Tally(pl.DataFrame(rows, schema=_SCHEMA | {"is_spare": pl.Boolean}, orient="row"))

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        rank = pl.when(~pl.col("is_spare") | (pl.col("gpu_calls").sum() == 0)).then("rank")
        rows = (
            tally.rows.with_columns(rank)
            .drop("is_spare")
            .sort("rank", maintain_order=True, nulls_last=True)
        )
        return rows if rows.height > 1 else rows.clear()


def _measure(rank: int | None, trace: Trace) -> list[object]:
    row: list[object] = [trace.source, rank]
    kinds = {"gpu": trace.activities, "api": trace.calls, "steps": trace.spans.filter(kind="step")}
    for table, events in kinds.items():
        totals = trace.totals.filter(table=table)
        time = int((events["end"] - events["start"]).sum()) + int(totals["total_ns"].sum())
        row += [events.height + int(totals["calls"].sum()), time]
    return row


TABLE = _Ranks()
