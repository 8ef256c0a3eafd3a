"""Tables of calls and durations by name, which most are."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import polars as pl

from gpuprof.tables import medians
from gpuprof.tables.base import Grouping, SummaryTable, Tally
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part

_ROWS_AT_ONCE = 2_000_000
_KEYS = ("name", "kind", "shapes", "class")
_STATISTICS = ("calls", "total_ns", "min_ns", "max_ns", "mean_ns", "median_ns", "stddev_ns")
# Of the calls that launched anything, where rows are by shape and so their calls are alike.
_EACH = pl.col("gpu_ns").filter(pl.col("gpu_calls") > 0)
_ON_GPU = (
    _EACH.min().alias("gpu_min_ns"),
    _EACH.max().alias("gpu_max_ns"),
    _EACH.len().cast(pl.Int64).alias("launchers"),
)


@dataclass(frozen=True)
class DurationTable(SummaryTable):
    name: str  # as a log's summary rows give it
    parts: Part
    # Gives a frame with `start`, `end`, the `sums`, and `name` or any more of the keys.
    list_events: Callable[[Index, Grouping], pl.DataFrame]
    sums: Sequence[str] = ()  # other columns to add up by name

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        events = self.list_events(index, grouping)
        events = events.with_columns(
            pl.lit(None, pl.Int64).alias(c) for c in self.sums if c not in events
        )
        rows, lengths = _measure(self.sums, list(events.iter_slices(_ROWS_AT_ONCE)) or [events])
        totals = index.trace.totals
        if totals.height and (totals := totals.filter(table=self.name)).height:
            both = pl.concat([rows, totals], how="diagonal").select(rows.columns)
            rows = _merge_rows(self.sums, [both])
        return Tally(rows, None if position is None else medians.histogram(lengths))

    def merge(self, tallies: Sequence[Tally]) -> Tally:
        histogram = medians.merged([t.histogram for t in tallies if t.histogram])
        return Tally(_merge_rows(self.sums, [tally.rows for tally in tallies]), histogram)

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        rows = medians.filled_in(tally.rows, tally.histogram) if tally.histogram else tally.rows
        return _sort(_add_derived_columns(self.sums, rows), sort_column)


def _sum_if_all_known(column: str) -> pl.Expr:
    return pl.when(pl.col(column).null_count() == 0).then(pl.col(column).sum()).alias(column)


def _measure(
    sums: Sequence[str], blocks: Iterable[pl.DataFrame]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The table's rows, and each event's keys and `length`."""
    parts, kept = [], []
    for block in blocks:
        keys = [key for key in _KEYS if key in block.columns]
        block = block.select(*keys, *sums, "end", length=pl.col("end") - pl.col("start"))
        parts.append(_measure_block(sums, block, keys))
        kept.append(block.select(*keys, "length"))
    lengths = pl.concat(kept)
    if not parts[1:]:
        return parts[0], lengths
    middles = lengths.group_by(keys).agg(median_ns=pl.col("length").median())
    middles = middles.cast(dict.fromkeys(keys, pl.String))
    return _merge_rows(sums, parts).drop("median_ns").join(
        middles, on=keys, nulls_equal=True
    ), lengths


def _measure_block(sums: Sequence[str], events: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    length = pl.col("length")
    times = {
        "total_ns": length.sum(),
        "min_ns": length.min(),
        "max_ns": length.max(),
        "median_ns": length.median(),
        "stddev_ns": length.std().fill_null(0),
    }
    rows = events.group_by(keys).agg(
        *map(_sum_if_all_known, sums),
        *(_ON_GPU if "shapes" in keys else ()),
        calls=pl.len().cast(pl.Int64),
        first_end=pl.col("end").min(),
        **times,
    )
    return rows.cast(dict.fromkeys(keys, pl.String))


def _merge_rows(sums: Sequence[str], parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
    rows = pl.concat(parts, how="diagonal")
    calls, total = pl.col("calls"), pl.col("total_ns")
    # Squared deviations add: those within each part, and those of the parts' means.
    squares = pl.col("stddev_ns") ** 2 * (calls - 1)
    squares += calls * (total / calls - total.sum() / calls.sum()) ** 2
    deviation = (squares.sum() / (calls.sum() - 1).clip(1)).sqrt()
    return rows.group_by(key for key in _KEYS if key in rows.columns).agg(
        *map(_sum_if_all_known, ("calls", "total_ns", *sums)),
        pl.col("^(gpu_)?min_ns$", "first_end").min(),
        pl.col("^(gpu_)?max_ns$").max(),
        pl.col("^launchers$").sum(),
        median_ns=pl.when(pl.len() == 1).then(pl.col("median_ns").first()),
        stddev_ns=pl.when(pl.col("stddev_ns").null_count() == 0).then(deviation),
    )


def _add_derived_columns(sums: Sequence[str], rows: pl.DataFrame) -> pl.DataFrame:
    total = pl.col("total_ns")
    is_nested = "self_ns" in rows.columns and not rows["self_ns"].has_nulls()
    share = pl.col("self_ns") if is_nested else total
    bandwidth = pl.when(total > 0).then(pl.col("bytes") * 1e9 / total).alias("bytes_per_s")
    gpu_mean = (pl.col("gpu_ns") / pl.col("launchers").replace(0, None)).alias("gpu_mean_ns")
    return rows.with_columns(mean_ns=total / pl.col("calls")).select(
        *(key for key in _KEYS if key in rows.columns),
        *_STATISTICS,
        pl.when(share.sum() > 0)
        .then(share / share.sum() * 100)
        .otherwise(share * 0.0)
        .alias("percent"),
        *sums,
        *([bandwidth] if "bytes" in rows.columns else []),
        *([gpu_mean, pl.col("gpu_min_ns", "gpu_max_ns")] if "launchers" in rows.columns else []),
        "first_end",
    )


def _sort(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    # A row's own time is that on the GPU, and between equals that on the host.
    wanted = [column, "self_ns"] if column in ("self_gpu_ns", "gpu_ns") else [column]
    wanted = (
        [f"gpu_{column}", column]
        if f"gpu_{column}" in rows.columns and column != "calls"
        else wanted
    )
    first = wanted if column in rows.columns else []
    keys = [key for key in _KEYS if key in rows.columns]
    descending = [*(name != "first_end" for name in first), True, *(False for _ in keys)]
    ordered = rows.sort(*first, "total_ns", *keys, descending=descending, nulls_last=True)
    return ordered.drop("first_end")
