"""Which host process launched a GPU event. In a Chrome trace, its own pid is only its device's."""

import re
from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from gpuprof.trace.model import Notice

# Tools that merge ranks into one file label each one's processes: `[TP01] 4242`, `rank 1: GPU 0`.
_TAG = re.compile(r"^\[[A-Za-z]+[ _-]?\d{1,7}[^\]]*\]|(?i:\brank[ _=-]?\d{1,7}\b)")


def find_tags(process_names: Mapping[int, str]) -> dict[int, str]:
    """For each pid, what tells its rank from the others."""
    tags = {pid: tag[0] for pid, name in process_names.items() if (tag := _TAG.search(name))}
    return tags if len(set(tags.values())) > 1 else {}


def number_ranks(tags: Mapping[int, str]) -> dict[int, int]:
    """A tag with several numbers, as in `[TP00-PP01]`, gives only an order."""
    numbers = {tag: list(map(int, re.findall(r"\d+", tag))) for tag in tags.values()}
    ranks = {tag: found[0] for tag, found in numbers.items()}
    if len(set(ranks.values())) < len(ranks):
        ranks = {tag: rank for rank, tag in enumerate(sorted(numbers, key=numbers.__getitem__))}
    return {pid: ranks[tag] for pid, tag in tags.items()}


def find_launchers(
    work: pl.DataFrame, calls: pl.DataFrame, spans: pl.DataFrame, tags: Mapping[int, str]
) -> tuple[pl.Series, Notice | None]:
    """Each event's process, and a notice if that took a guess."""
    hosts = (calls if calls.height else spans)["pid"]
    if hosts.min() == hosts.max():
        return work["process"].fill_null(hosts.min() or 0), None
    if not work["process"].has_nulls():
        return work["process"], None
    # Correlation ids restart in every process, so several may claim one event.
    claims = (
        work.select("correlation", "start", track="pid")
        .with_row_index("row")
        .join(calls.select("correlation", "pid", launched="start"), on="correlation")
    )
    is_kin = pl.col("track").replace_strict(tags, default=None, return_dtype=pl.String) == pl.col(
        "pid"
    ).replace_strict(tags, default=None, return_dtype=pl.String)
    delay, pair = pl.col("start") - pl.col("launched"), ("track", "pid")
    ranked = claims.with_columns(
        is_kin=is_kin.fill_null(False),
        in_order=(delay >= 0).sum().over(pair),
        promptest=delay.abs().min().over(pair),
        rivals=pl.col("pid").n_unique().over("row") - 1,
    )
    ranked = ranked.join(_pair_off(ranked), on=pair, how="left").sort(
        *("is_kin", "is_pair", "in_order", "promptest", "pid"),
        descending=[True, True, True, False, False],
        nulls_last=True,
    )
    chosen = ranked.unique("row", keep="first")
    found = pl.Series(dtype=pl.Int64).clear(work.height).scatter(chosen["row"], chosen["pid"])
    by_tag = {tags[pid]: pid for pid in hosts.unique() if pid in tags}
    kin = {track: by_tag[tag] for track, tag in tags.items() if tag in by_tag}
    fallback = work["pid"].replace_strict(kin, default=hosts.mode().min(), return_dtype=pl.Int64)
    guesses = chosen.filter(pl.col("rivals") > 0, ~pl.col("is_kin")).height
    message = (
        "several processes use the same correlation ids, and nothing says whose each GPU is. Each "
        "was given to the process whose launches fit it best. Each rank's own file is safer."
    )
    launchers = work["process"].fill_null(found).fill_null(fallback)
    return launchers, Notice("ambiguous-launches", guesses, message)


def _pair_off(claims: pl.DataFrame) -> pl.DataFrame:
    """A process for each GPU. No launch is on two, so GPUs that share ids get different ones.

    The GPU that the fewest processes fit chooses first.
    """
    in_order = pl.col("in_order")
    fits = (
        claims.filter(pl.col("rivals") > 0, ~pl.col("is_kin"))
        .group_by("track", "pid")
        .agg(pl.col("in_order", "promptest").first(), ids="correlation")
        .with_columns(choices=(in_order == in_order.max()).sum().over("track"))
        .sort("choices", -in_order.cast(pl.Int64), "promptest", "track", "pid")
    )
    owners: dict[int, int] = {}
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for track, pid, ids in fits.select("track", "pid", "ids").rows():
        if track not in owners and taken[pid].isdisjoint(ids):
            owners[track] = pid
            taken[pid].update(ids)
    columns = {"track": list(owners), "pid": list(owners.values())}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.Int64)).with_columns(is_pair=True)
