"""A roofline in each output format."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from gpuprof import units
from gpuprof.render import data
from gpuprof.render import roofline_tables as tables
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.render.display import Table, note_hidden_rows
from gpuprof.roofline.peaks import Peaks
from gpuprof.roofline.result import Roofline, state_mfu
from gpuprof.trace.names import quote, shorten_shapes
from gpuprof.wording import counted

_TERMINAL_ROWS, _REASONS = 15, 5


def render(
    roofline: Roofline, warnings: list[str], form: str, *, width: int, top: int | None
) -> str:
    if form in ("json", "csv"):
        cut = {"rows": roofline.rows[:top], "kernels": roofline.kernels[:top]}
        fields = msgspec.to_builtins(msgspec.structs.replace(roofline, **cut))
        return data.render(fields, warnings, form)
    limit = top or (None if form == "markdown" else _TERMINAL_ROWS)
    return lay_out(_list_blocks(roofline, limit), form, width)


def list_overview(roofline: Roofline) -> list[Item]:
    items = [Item("Peaks", [_describe_peaks(p, roofline)]) for p in roofline.peaks if p.source]
    if mfu := state_mfu(roofline).removeprefix("MFU "):
        coverage = roofline.matrix_coverage or 1
        part = f", from {units.share(coverage)} of the matrix kernels' time"
        items.append(Item("MFU", [mfu + part if coverage < 0.995 else mfu]))
    if roofline.launches:
        launches = counted(sum(launch.calls for launch in roofline.launches), "launch", "launches")
        items.append(Item("Replayed", [f"{launches}, one at a time and at ncu's own clock"]))
    if roofline.uncounted_share is not None and roofline.peaks:
        parts = ", ".join(
            f"{part.name} {units.share(part.ns / roofline.gpu_ns)}"
            for part in roofline.uncounted[:4]
        )
        share, time = units.share(roofline.uncounted_share), units.duration(roofline.gpu_ns)
        whole = f"{share} of {time} of GPU time"
        items.append(Item("Uncounted", [f"{whole}: {parts}" if parts else whole]))
    return items


def _describe_peaks(peaks: Peaks, roofline: Roofline) -> str:
    used = {"any", *(row.precision for row in roofline.rows if row.flops)}
    rates = [
        units.flop_rate(rate) + ("" if precision == "any" else f" in {precision}")
        for precision, rate in peaks.flops_per_s.items()
        if precision in used
    ]
    rates += [units.bandwidth(peaks.bytes_per_s)] if peaks.bytes_per_s else []
    return f"{peaks.gpu}: {', '.join(rates)} (from {peaks.source})"


def _list_blocks(roofline: Roofline, limit: int | None) -> Iterator[Block]:
    def cut(table: Table, count: int) -> Table:
        return replace(table, notes=[*table.notes, *note_hidden_rows(count, len(table.rows))])

    rows, kernels = roofline.rows, roofline.kernels
    yield Prose("", list_overview(roofline), hanging=True)
    if rows and rows != kernels:
        yield cut(tables.tabulate_operators(rows[:limit]), len(rows))
    reasons = [
        Item("", [f"{quote(row.name)} on {shorten_shapes(row.shapes)[:60]}: {row.reason}."])
        for row in rows[:limit]
        if row.reason and row.bound != "latency"
    ]
    if reasons:
        yield Prose("Likely reasons", reasons[: limit and _REASONS])
    if kernels:
        yield cut(tables.tabulate_kernels(kernels[:limit]), len(kernels))
        warps = tables.tabulate_warps(kernels[:limit])
        if len(warps.filled_columns) > 1:
            yield warps
