"""Pairing the collectives of several ranks, and how long each rank waited in them.

A collective ends on all ranks together, so the rank that spent least time in it came last, and
the others waited for the difference. A common clock is used only to check the pairing.
"""

import polars as pl

from gpuprof.measure.collectives import ALL_TO_ALL, SEND_RECEIVE
from gpuprof.trace.waits import CLOCK_ERROR_NS

_BETWEEN_HOSTS_NS = 5_000_000  # the error of clocks that keep time by NTP
_ADDED = ("meeting", "late_member", "late_rank", "wait_ns")


def pair_collectives(calls: pl.DataFrame, *, with_sends: bool = False) -> pl.DataFrame:
    """Adds each one's `meeting`, who came last to it, and its `wait_ns`, or nulls if it has no
    peer.

    A wait in a send or a receive is a pipeline's bubble, and not a late rank's doing.
    """
    calls = calls.with_row_index("id")
    is_direct = pl.col("kind") == SEND_RECEIVE
    # Only a clock can tell whose send or receive is whose.
    shared = calls.filter(~is_direct | with_sends & pl.col("epoch_ns").is_not_null().all())
    if shared["member"].n_unique() < 2:
        return calls.with_columns(pl.lit(None, dtype=pl.Int64).alias(name) for name in _ADDED)
    # Ranks send different amounts in an all-to-all, and the same in the others.
    size = pl.when(pl.col("kind") != ALL_TO_ALL).then("bytes")
    key = pl.concat_str("kind", "group", size, separator="|", ignore_nulls=True)
    groups = shared.with_columns(key=key).partition_by("group")
    turn, length, end = ("key", "turn"), pl.col("end") - pl.col("start"), pl.col("end")
    last = length.arg_min()
    paired = pl.concat(map(_match_turns, groups)).sort("member").filter(pl.len().over(turn) > 1)
    paired = paired.with_columns(
        meeting=pl.struct(turn).rank("dense").cast(pl.Int64),
        late_member=pl.col("member").get(last).over(turn),
        late_rank=pl.col("rank").get(last).over(turn),
        longer=length - length.min().over(turn),
        lag=(end - end.get(last).over(turn)).abs()
        * (pl.col("epoch_ns").null_count().over(turn) == 0),
        offset=end - end.first().over(turn),
    )
    # Ranks of different groups run alike kernels, but do not end them together. Two hosts' clocks
    # differ too, but by a steady amount.
    longer, lag, offset = pl.col("longer"), pl.col("lag"), pl.col("offset")
    is_steady = ((offset - offset.median().over("member")).abs() <= CLOCK_ERROR_NS) & ~is_direct
    is_steady &= (pl.len().over("member") > 2) & (offset.abs() <= _BETWEEN_HOSTS_NS)
    is_near = lag <= _BETWEEN_HOSTS_NS + longer / 20
    paired = paired.with_columns(is_steady=is_steady).with_columns(
        wait_ns=longer * ((lag <= longer / 2) | pl.col("is_steady").all().over(turn))
    )
    paired = paired.filter(is_near).filter(pl.len().over(turn) > 1)
    return calls.join(paired.select("id", *_ADDED), on="id", how="left", maintain_order="left")


def _match_turns(collectives: pl.DataFrame) -> pl.DataFrame:
    """Number each collective by its `turn`, which is the same on every rank that took part."""
    dated = collectives.with_columns(pl.col("start", "end") + pl.col("epoch_ns").fill_null(0))
    found = [dated.clear().with_columns(turn=pl.lit(0, dtype=pl.Int64))]
    for alike in dated.sort("file", "start").partition_by("key"):
        alike = alike.with_columns(turn=pl.int_range(pl.len()).over("member"))
        counts = alike.group_by("member").agg(pl.len(), pl.col("start").min(), pl.col("end").max())
        has_clock = not alike["epoch_ns"].has_nulls()
        # Clocks on different hosts differ a little; separate runs differ by far more.
        apart = counts.select(pl.col("start").max() - pl.col("end").min() > 10**9).item()
        pairings = [alike] if counts["len"].n_unique() == 1 and not (has_clock and apart) else []
        pairings += [_pair_by_clock(alike)] if has_clock else []
        # Equal counts may be a coincidence, where the captures cover different stretches.
        found += [max(pairings, key=_count_ending_together)] if pairings else []
    return pl.concat(found)


def _count_ending_together(paired: pl.DataFrame) -> int:
    lag = pl.col("end") - pl.col("end").min().over("turn")
    return paired.filter(lag <= _BETWEEN_HOSTS_NS).height - paired["turn"].n_unique()


def _pair_by_clock(alike: pl.DataFrame) -> pl.DataFrame:
    """Where captures cover different stretches, pair those that overlap and end closest."""
    first = alike.filter(pl.col("member") == pl.col("member").min())
    turns = first.select("turn", their_start="start", their_end="end").sort("their_end")
    return (
        alike.drop("turn")
        .sort("end")
        .join_asof(turns, left_on="end", right_on="their_end", strategy="nearest")
        .filter(pl.col("start") < pl.col("their_end"), pl.col("end") > pl.col("their_start"))
        .sort((pl.col("end") - pl.col("their_end")).abs())
        .unique(["member", "turn"], keep="first")
        .select(alike.columns)
    )
