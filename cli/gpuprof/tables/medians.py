"""Medians over many files, in bounded memory: how often each duration occurred."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

# Past this many distinct durations in a table, they are kept to three figures (within 0.5%).
EXACT_ROWS = 1_000_000


@dataclass(frozen=True)
class Histogram:
    counts: pl.DataFrame  # a table's keys, `length` and `count`
    is_exact: bool = True

    @property
    def keys(self) -> list[str]:
        return self.counts.columns[:-2]


def histogram(lengths: pl.DataFrame) -> Histogram:
    """Count the rows of a frame that has a table's keys and then `length`."""
    counts = lengths.group_by(lengths.columns).agg(count=pl.len().cast(pl.Int64))
    return merged([Histogram(counts)])


def merged(parts: Sequence[Histogram]) -> Histogram:
    """The result is the same in whatever order and groups the parts are merged."""
    counts, keys = pl.concat(part.counts for part in parts), parts[0].keys
    if all(part.is_exact for part in parts):
        counts = counts.group_by(*keys, "length").agg(pl.col("count").sum())
        if counts.height <= EXACT_ROWS:
            return Histogram(counts)
    rounded = pl.col("length").cast(pl.Float64).round_sig_figs(3).round().cast(pl.Int64)
    return Histogram(counts.group_by(*keys, rounded).agg(pl.col("count").sum()), is_exact=False)


def filled_in(rows: pl.DataFrame, whole: Histogram) -> pl.DataFrame:
    """Give a median to the rows that lost theirs in a merge, if all their calls were counted."""
    count, length = pl.col("count"), pl.col("length")
    lower = length.filter(2 * count.cum_sum() >= count.sum()).first()
    upper = length.filter(2 * count.cum_sum() > count.sum()).first()
    found = (
        whole.counts.sort("length")
        .group_by(whole.keys)
        .agg(calls=count.sum(), middle=(lower + upper) / 2)
        .cast(dict.fromkeys(whole.keys, pl.String))
    )
    middle = pl.when(pl.col("total_ns").is_not_null()).then(
        pl.col("middle").clip("min_ns", "max_ns")
    )
    joined = rows.join(found, on=[*whole.keys, "calls"], how="left", nulls_equal=True)
    return joined.with_columns(median_ns=pl.coalesce("median_ns", middle)).drop("middle")
