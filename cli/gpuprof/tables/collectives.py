import polars as pl

from gpuprof.measure import collectives
from gpuprof.measure.meetings import pair_collectives
from gpuprof.tables.base import Grouping, SummaryTable, Tally
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part
from gpuprof.trace.selection import split_by_rank


class _Collectives(SummaryTable):
    parts = Part.ATTRIBUTION

    def tally(self, index: Index, grouping: Grouping, position: int | None) -> Tally:
        if not collectives.has_collectives(index.trace):
            return Tally(pl.DataFrame())
        ranks = split_by_rank(index, position or 0)
        return Tally(pl.concat(collectives.place_in_job(p, n, position or 0) for n, p in ranks))

    def finish(self, tally: Tally, sort_column: str) -> pl.DataFrame:
        """Bandwidths leave out the waiting that is known, so with one rank they are the least."""
        ns, wait, size = pl.col("ns"), pl.col("wait_ns"), pl.col("bytes")
        link = pl.col("link_bytes")
        moving = ns - wait.fill_null(0)
        is_guess = pl.col("group").is_null() & pl.col("group_size").is_not_null()
        rows = (
            pair_collectives(tally.rows)
            .with_columns(ns=pl.col("end") - pl.col("start"))
            .group_by(
                "bytes",
                "group_size",
                name="kind",
                rank_bytes=pl.when(size.is_null()).then("own_bytes"),
                group_assumed=is_guess,
                are_uneven=pl.col("are_uneven").fill_null(False),
                sure_size=collectives.find_sure_group_size(),
            )
            .agg(
                ranks_seen=pl.col("member").n_unique().cast(pl.Int64),
                calls=pl.len().cast(pl.Int64),
                total_ns=ns.sum(),
                wait_ns=pl.when(wait.count() > 0).then(wait.sum()),
                transfer_ns=moving.sum(),
                min_ns=ns.min(),
                max_ns=ns.max(),
                mean_ns=ns.mean(),
                first_end=pl.col("end").min(),
                link_bytes=pl.when(~link.has_nulls()).then(link.mean()),
                best_link_rate=(link / ns.replace(0, None)).max(),
            )
        )
        # Where the group's size was not recorded, the fewest ranks give the least bandwidth.
        fewest = pl.when("group_assumed").then(2).otherwise(pl.col("ranks_seen").clip(2))
        ranks = pl.coalesce("sure_size", fewest)
        factor = collectives.find_bus_factor(pl.col("name"), ranks)
        whole = pl.coalesce(size, pl.col("rank_bytes") * ranks.cast(pl.Float64)) * 1e9
        per_ns = pl.col("calls") / pl.col("transfer_ns").replace(0, None)
        mark = pl.when("group_assumed").then(pl.lit("?")).otherwise(pl.lit(""))
        rows = rows.select("name", pl.exclude("name")).with_columns(
            group=pl.coalesce(pl.concat_str("group_size", mark), pl.format("{}+", ranks)),
            bytes_per_s=size * 1e9 * per_ns,
            bus_bytes_per_s=pl.when("are_uneven").then(link * 1e9).otherwise(whole * factor)
            * per_ns,
            best_bus_bytes_per_s=pl.when("are_uneven")
            .then(pl.col("best_link_rate") * 1e9)
            .otherwise(whole * factor / pl.col("min_ns").replace(0, None)),
        )
        first = sort_column if sort_column in rows.columns else "total_ns"
        order = [first != "first_end", False, False]
        rows = rows.sort(first, "name", "bytes", descending=order)
        return rows.drop("first_end", "sure_size", "are_uneven", "link_bytes", "best_link_rate")


TABLE = _Collectives()
