"""The tables that count a trace's events by name."""

from collections.abc import Sequence

import polars as pl

from gpuprof.measure import span_costs
from gpuprof.tables.base import Grouping, Tally
from gpuprof.tables.durations import DurationTable
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.model import Name, Part
from gpuprof.trace.names import ALL_STEPS

_NESTED = ("self_ns", "gpu_calls", "gpu_ns")
_PASSES = ("backward_ns", "forward_gpu_ns", "backward_gpu_ns", "self_gpu_ns")


def _list_spans(spans: Events, costs: span_costs.Costs, *keys: str) -> pl.DataFrame:
    return pl.DataFrame({c: spans.series(c) for c in ("start", "end", "name", *keys)} | costs)


class _Spans(DurationTable):
    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        """A trace without spans is spared working out who launched what."""
        if index.trace.spans.is_empty() and index.trace.totals.is_empty():
            return Tally(pl.DataFrame())
        return super().tally(index, grouping, position)

    def merge(self, tallies: Sequence[Tally]) -> Tally:
        full = [tally for tally in tallies if tally.rows.width]
        return super().merge(full) if full else tallies[0]


def _list_operators(index: Index, grouping: Grouping) -> pl.DataFrame:
    measured = span_costs.measure_operators(index, by_shape=grouping.by_shape)
    return _list_spans(*measured, *(["shapes"] if grouping.by_shape else []))


def _list_modules(index: Index, grouping: Grouping) -> pl.DataFrame:
    measured = span_costs.measure_modules(index, depth=grouping.module_depth, fold=grouping.fold)
    return _list_spans(*measured, "module_class").rename({"module_class": "class"})


def _list_ranges(index: Index, _grouping: Grouping) -> pl.DataFrame:
    name = pl.when(kind="step").then(pl.lit(ALL_STEPS, dtype=Name)).otherwise("name")
    return (
        _list_spans(*span_costs.measure_ranges(index), "kind").with_columns(name=name).drop("kind")
    )


class _Paging(DurationTable):
    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        """A CPU fault is an instant, whose cost is not recorded."""
        times = pl.when(pl.col("total_ns") > 0).then(pl.col("^.*_ns$")).name.keep()
        return super().finish(Tally(tally.rows.with_columns(times), tally.histogram), sort_column)


TABLES = [
    DurationTable("gpu", Part.ACTIVITIES, lambda index, _: index.trace.activities, ["bytes"]),
    DurationTable("api", Part.CALLS, lambda index, _: index.trace.calls),
    _Spans("ops", Part.ATTRIBUTION, _list_operators, [*_NESTED, "self_gpu_ns"]),
    _Spans("modules", Part.ATTRIBUTION, _list_modules, [*_NESTED, *_PASSES]),
    _Spans("ranges", Part.ATTRIBUTION, _list_ranges, _NESTED),
    _Paging("unified", Part.PAGING, lambda index, _: index.trace.paging, ["bytes"]),
]
