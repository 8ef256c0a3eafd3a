"""A comparison in each output format."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from gpuprof import units
from gpuprof.analysis.diff import Comparison
from gpuprof.analysis.diff.counters import CounterChange
from gpuprof.analysis.diff.matching import Change
from gpuprof.analysis.diff.side import SideFacts
from gpuprof.analysis.diff.verdict import TimeChange, subtract
from gpuprof.render import brief, data
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.render.display import Column, Table
from gpuprof.render.gates import OPENINGS, describe_change, describe_gate
from gpuprof.render.short_names import fitted
from gpuprof.wording import counted, first_few

TERMINAL_ROWS = 8

_TITLES = {
    "breakdown": "Where the time went",
    "families": "Kernel families",
    "kernels": "Kernels and copies",
    "operators": "Operators (own host time)",
    "modules": "Modules (host time, forward and backward)",
}
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "duration_ns": ("Duration", units.duration),
    "sm_percent": ("SM throughput", units.percent),
    "memory_percent": ("Memory throughput", units.percent),
    "dram_percent": ("DRAM throughput", units.percent),
    "tensor_percent": ("Tensor cores", units.percent),
    "achieved_occupancy_percent": ("Occupancy", units.percent),
    "theoretical_occupancy_percent": ("Possible occupancy", units.percent),
    "registers": ("Registers", units.count),
    "blocks": ("Blocks", units.count),
    "bytes": ("DRAM traffic", units.size),
    "flops": ("FLOPs", units.flops),
    "uncoalesced_share": ("Needless sectors", units.share),
    "bank_conflicts": ("Bank conflicts", units.count),
}
_UNCHANGED_PERCENT = 1
_BRIEF_NAME = 80
_BRIEF_KEYS = ("name", "status", "before_ns", "after_ns", "change_ns")


def render(
    comparison: Comparison, warnings: list[str], form: str, *, width: int, top: int | None
) -> str:
    if form in ("json", "csv"):
        cut = {table: getattr(comparison, table)[:top] for table in _TITLES}
        return data.render(msgspec.to_builtins(replace(comparison, **cut)), warnings, form)
    blocks: list[Block] = [state_verdict(comparison)]
    if form == "markdown" and warnings:  # a pull request shows no stderr
        blocks.append(Prose("Warnings", [Item("", [warning]) for warning in warnings]))
    blocks += list_tables(comparison, top or (None if form == "markdown" else TERMINAL_ROWS))
    return lay_out(blocks, form, width)


def render_brief(
    comparison: Comparison, warnings: list[str], form: str, *, width: int, versions: brief.Versions
) -> str:
    finest = next(
        (table for table in ("kernels", "operators") if getattr(comparison, table)), "modules"
    )

    def keep(rows: int) -> Comparison:
        def cut(table: str) -> list[Change]:
            moved = [*filter(_has_moved, getattr(comparison, table))][:rows]
            names = fitted([row.name for row in moved], _BRIEF_NAME)
            return [replace(row, name=name) for row, name in zip(moved, names, strict=True)]

        tables = {table: cut(table) if table in ("breakdown", finest) else [] for table in _TITLES}
        return replace(comparison, **tables, counters=[])

    def choose(rows: int) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(keep(rows))
        for side in ("before", "after"):
            fields[side] = data.flatten_row(fields[side])
        for table in fields.keys() & _TITLES:
            fields[table] = [{key: row[key] for key in _BRIEF_KEYS} for row in fields[table]]
        return fields

    if form in ("json", "csv"):
        return brief.render_data(choose, versions, warnings, form)
    blocks = [state_verdict(comparison), *list_tables(keep(brief.MOST_ROWS), None)]
    return brief.render_page(blocks, versions, warnings, form, width)  # type: ignore[arg-type]


def state_verdict(comparison: Comparison) -> Prose:
    sides = [f"Before: {_describe(comparison.before)}.", f"After: {_describe(comparison.after)}."]
    lines = [_headline(comparison), _kernel_time(comparison.kernel_time), *sides]
    if comparison.time.change_percent is None and (mean := _state_mean_launch(comparison)):
        # How many launches ncu replayed is a setting, so totals only compare if that is the same.
        has_same_calls = all(
            row.before_calls == row.after_calls
            for row in comparison.kernels
            if row.status == "both"
        )
        lines[:2] = [mean, lines[1] if has_same_calls else ""]
    lines += dict.fromkeys(map(describe_gate, comparison.gates))
    return Prose("Result", [Item("", [line]) for line in lines if line])


def list_tables(comparison: Comparison, limit: int | None) -> Iterator[Table]:
    columns = [
        Column("name", "Name"),
        Column("before_ns", "Before", units.duration),
        Column("after_ns", "After", units.duration),
        Column("change_ns", "Change", _signed),
        Column("relative", "%", str),
        Column("gpu_change_ns", "GPU change", _signed),
    ]
    for table, title in _TITLES.items():
        rows = list(filter(_has_moved, getattr(comparison, table)))
        shown = [msgspec.structs.asdict(row) | {"relative": _relative(row)} for row in rows[:limit]]
        hidden = len(rows) - len(shown)
        notes = [f"{counted(hidden, 'smaller change')} not shown."] if hidden else []
        if shown:
            yield Table(f"{title}, per {comparison.per}", columns, shown, notes)
    if moved := [row for row in comparison.counters if row.before != row.after]:
        yield _tabulate_counters(moved, limit and 2 * limit)


def _tabulate_counters(changes: list[CounterChange], limit: int | None) -> Table:
    columns = [
        *(Column("kernel", "Kernel"), Column("figure", "Figure", str)),
        *(Column("before", "Before", str), Column("after", "After", str)),
        Column("change_percent", "%", "{:+.1f}%".format),
    ]
    rows = []
    for change in changes[:limit]:
        title, show = _FIGURES[change.name]
        values = {"figure": title, "before": show(change.before), "after": show(change.after)}
        rows.append(msgspec.structs.asdict(change) | values)
    hidden = len(changes) - len(rows)
    notes = [f"{counted(hidden, 'change')} of shorter kernels not shown."] if hidden else []
    return Table("Counters, per launch", columns, rows, notes)


def _has_moved(row: Change) -> bool:
    return bool(round(row.change_ns) or round(row.gpu_change_ns or 0))


def _headline(comparison: Comparison) -> str:
    time, cause = comparison.time, comparison.cause
    if time.change_percent is None:
        return "There is no elapsed time to compare, only the tables."
    opening = OPENINGS.get(comparison.verdict, "As far as they were recorded, steps went from")
    if comparison.per != "step":
        opening = "The total went from"
    typical, because = comparison.typical, ""
    if cause:
        amount = _signed(cause.change_ns) + (" of GPU idle time" if cause.idle_cause else "")
        because = f", mostly because of {cause.idle_cause or cause.name} ({amount})"
    text = (
        f"{opening} "
        f"{describe_change(time)}{' without the profiler' * comparison.is_unprofiled}{because}."
    )
    if typical and abs((typical.change_percent or 0) - time.change_percent) > _UNCHANGED_PERCENT:
        text += f" The typical captured step, without pauses, went from {describe_change(typical)}."
    if comparison.runs_needed:
        text += f" About {comparison.runs_needed:,} runs on each side would tell."
    return text


def _kernel_time(time: TimeChange, subject: str = "Kernel time") -> str:
    if time.change_percent is None:
        return ""
    moved = "is unchanged" if abs(time.change_percent) < _UNCHANGED_PERCENT else "changed"
    return f"{subject} {moved}: {_from_to(time)} ({time.change_percent:+.1f}%)."


def _state_mean_launch(comparison: Comparison) -> str:
    means = [row for row in comparison.counters if row.name == "duration_ns"]
    time = TimeChange(*subtract(sum(row.before for row in means), sum(row.after for row in means)))
    if time.change_percent is None:
        return ""
    which = f", summed over the {len(means)} kernels on both sides," if len(means) > 1 else ""
    return _kernel_time(time, f"The mean launch{which}")


def _from_to(time: TimeChange) -> str:
    return f"{units.duration(time.before_ns or 0)} to {units.duration(time.after_ns or 0)}"


def _describe(side: SideFacts) -> str:
    files = first_few([name.rpartition("/")[2] for name in side.files], 2)
    return f"{files} ({counted(side.runs, 'run')}, {counted(side.steps, 'step')})"


def _relative(row: Change) -> str:
    if row.status != "both":
        return row.status
    return "-" if row.change_percent is None else f"{row.change_percent:+.1f}%"


def _signed(ns: float) -> str:
    return ("+" if ns > 0 else "") + units.duration(ns)
