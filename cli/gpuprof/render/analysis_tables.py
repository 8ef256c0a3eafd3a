"""An analysis as tables."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuprof import units
from gpuprof.analysis.analyze import Analysis
from gpuprof.measure.breakdown import COMPUTE, PARTS
from gpuprof.measure.scale import Scale
from gpuprof.render import display, roofline_tables
from gpuprof.render.display import CALLS, NAME, TOTAL, Column, Row, Table, as_rows, count, duration
from gpuprof.render.overview import SMALL_SHARE, describe_coverage, find_scale
from gpuprof.sections.base import TOP_ROWS, sort_by_rank
from gpuprof.sections.budget import OVERHEAD, Budget
from gpuprof.wording import counted, first_few, list_ranks, spell

_MOST_PARTS = 12  # on a host, where each of the program's own ranges is one
_MOST_BUDGETS = 4
_SUMS = TOTAL, CALLS
_PARTS = list(map(duration, PARTS, ("Compute", "Comm", "Memory", "Idle")))


def _choose_budgets(budgets: list[Budget]) -> list[Budget]:
    """Among many, those that compute least, most, and in between."""
    budgets = [budget for budget in budgets if budget.device is not None] or budgets
    if len(budgets) <= _MOST_BUDGETS:
        return budgets
    in_order = sorted(budgets, key=lambda budget: budget.share_of(COMPUTE))
    gap = (len(budgets) - 1) / (_MOST_BUDGETS - 1)
    return sort_by_rank([in_order[round(n * gap)] for n in range(_MOST_BUDGETS)])


def _name_place(budget: Budget, analysis: Analysis) -> str:
    place = [f"Rank {budget.rank}"] if len(analysis.ranks) > 1 and budget.rank is not None else []
    is_alone = sum(other.rank == budget.rank for other in analysis.budget) == 1
    return ", ".join(place if place and is_alone else [*place, f"GPU {budget.device}"])


def _group_small_parts(shown: list[Budget]) -> dict[str, list[str]]:
    """The parts in each row, the largest first."""
    sums: Counter[str] = Counter()
    for budget in shown:
        sums.update({part.name: part.ns for part in budget.parts})
    apart = [name for name in OVERHEAD if name in sums and any(b.profiler_ns for b in shown)]
    every = [name for name, _ in sums.most_common() if name not in apart]
    large = [name for name in every if any(b.share_of(name) >= SMALL_SHARE for b in shown)]
    names = every if len(every) <= min(len(large) + 1, _MOST_PARTS) else large[:_MOST_PARTS]
    rest = [name for name in every if name not in names]
    small = {counted(len(rest), "smaller part"): rest} if rest else {}
    overhead = {"beside it, the profiler's own": apart} if apart else {}
    return {name: [name] for name in names} | small | {"total": every} | overhead


def _tabulate_budget(analysis: Analysis) -> Table | None:
    shown = [budget for budget in _choose_budgets(analysis.budget) if budget.total_ns]
    if not shown or not analysis.roofline.peaks:  # ncu's launches have no time between them
        return None
    scales = [Scale(b.steps if all(other.steps for other in shown) else 0) for b in shown]
    rows = [
        {"name": name, "share": shown[0].share_of(*parts)}
        | {f"{n}": scale.divide(shown[n].add(*parts)) for n, scale in enumerate(scales)}
        for name, parts in _group_small_parts(shown).items()
    ]
    rows[-1]["share"] = 1 if rows[-1]["name"] == "total" else None
    columns = [duration(f"{n}", _name_place(budget, analysis)) for n, budget in enumerate(shown)]
    if len(shown) == 1:
        columns = [duration("0", "Time"), display.SHARE]
    models = {row.name for row in analysis.devices}
    where = "the host" if shown[0].device is None else "the GPUs" if shown[1:] else "the GPU"
    title = f"Time{scales[0].unit} on {where}"
    title += f" ({next(iter(models))})" if len(models) == 1 and all(models) else ""
    notes = []
    if len(shown) == _MOST_BUDGETS < len(analysis.budget):
        notes.append(
            f"{len(shown)} of {len(analysis.budget):,}: {spell('--format json')} has them all."
        )
    return Table(title, [Column("name", "Part"), *columns], rows, notes)


def _tabulate_ranks(analysis: Analysis) -> Table | None:
    columns = [
        *(display.RANK, Column("source", "File", spare=2), count("steps", "Steps")),
        *(duration("step_ns", "Mean step"), duration("wait_ns", "Waited")),
        duration("caused_wait_ns", "Others waited"),
    ]
    ranks = sorted(analysis.ranks, key=lambda row: -(row.caused_wait_ns or 0))
    rows, has_steps = as_rows(ranks), all(row.steps for row in ranks)
    for row in rows:
        row["source"] = first_few([Path(name).name for name in row["files"]], 1)
        for key in ("wait_ns", "caused_wait_ns") if has_steps else ():
            row[key] = row[key] and row[key] / row["steps"]
    title = "Ranks, with times per step" if has_steps else "Ranks"
    return Table(title, columns, rows) if rows[1:] else None


def _tabulate_run(analysis: Analysis) -> Table | None:
    if not (run := next(iter(analysis.whole_run), None)):
        return None
    rows = [row | {"steps": row["steps"] or None} for row in as_rows(run.parts, share_of="ns")]
    columns = [
        Column("name", "Part"),
        duration("ns", "Time"),
        display.SHARE,
        count("steps", "Steps"),
    ]
    rank = f" of rank {run.rank}" if analysis.whole_run[1:] else ""
    return Table(f"The whole run{rank}", [*columns, Column("cause", "Cause"), display.SOURCE], rows)


def _tabulate_devices(analysis: Analysis) -> Table:
    rows = [
        row | {"busy": row["busy_ns"] / (row["span_ns"] or 1)} for row in as_rows(analysis.devices)
    ]
    columns = [
        *(*_show_rank(analysis), display.GPU, Column("name", "Model", spare=2)),
        *(duration("span_ns", "Span"), Column("busy", "Busy", units.share)),
        *(part for part in _PARTS[:-1] if any(row[part.key] for row in rows)),
        *(_PARTS[-1], Column("overlap", "Overlap", units.share, spare=1)),
    ]
    is_exposed = any(row.exposed_comm_ns or row.exposed_memory_ns for row in analysis.devices)
    note = " (Comm and Memory: where no compute ran)" if is_exposed else ""
    return Table(f"GPU time, from first work to last{note}", columns, rows)


def _tabulate_steps(analysis: Analysis) -> Table:
    rows = [
        step | device | {"kind": step["kind"] if step["steady"] else "set-up"}
        for step in as_rows(analysis.steps)
        for device in as_rows(step["devices"]) or [{}]
    ]
    columns = [
        *(*_show_rank(analysis), Column("index", "Step", str), Column("kind", "Kind")),
        *([display.GPU] if len(rows) > len(analysis.steps) else []),
        *(duration("duration_ns", "Duration"), duration("host_ns", "Host"), *_PARTS),
    ]
    return Table("Steps", columns, rows)


def _tabulate_straggler(analysis: Analysis) -> Table | None:
    if not (late := analysis.straggler):
        return None
    columns = [NAME, CALLS, duration("wait_ns", "Each waited")]
    return Table(
        f"Waiting for {list_ranks(late.ranks)}, in all", columns, as_rows(late.collectives)
    )


def _tabulate_idle(analysis: Analysis) -> Table:
    rows = [
        row | {"mostly": row["details"][0].name if row["details"] else None}
        for row in as_rows(analysis.idle, share_of="idle_ns")
    ]
    columns = [Column("cause", "Cause"), duration("idle_ns", "Idle"), display.SHARE]
    columns.append(Column("mostly", "Mostly in"))
    return _tabulate_whole(analysis, "Idle time by cause", columns, rows)


def _tabulate_gaps(analysis: Analysis) -> Table:
    times = [display.START, duration("idle_ns", "Idle")]
    blame = [Column("cause", "Cause"), Column("detail", "In"), display.SOURCE]
    columns = [*_show_rank(analysis), display.GPU, *times, *blame]
    return Table("Longest gaps", columns, as_rows(analysis.gaps))


def _tabulate_families(analysis: Analysis) -> Table:
    columns = [Column("family", "Family"), display.SHARE, TOTAL, CALLS]
    columns.append(duration("tensor_core_ns", "Tensor cores"))
    columns.append(duration("no_tensor_core_ns", "Without"))
    return _tabulate_whole(
        analysis, "Kernel families", columns, as_rows(analysis.families, "total_ns")
    )


def _tabulate_copies(analysis: Analysis) -> Table:
    columns = [Column("direction", "Direction"), Column("memory", "Memory"), TOTAL, CALLS]
    return _tabulate_whole(
        analysis, "Copies", [*columns, display.BYTES, display.BANDWIDTH], as_rows(analysis.copies)
    )


def _tabulate_flops(analysis: Analysis) -> Table:
    columns = [
        *(Column("operation", "Operation"), Column("direction", "Pass"), CALLS),
        *(Column("flops", "Work", units.flops), Column("flops_per_s", "Achieved", units.flop_rate)),
        count("uncounted_calls", "Uncounted", spare=1),
    ]
    note = describe_coverage(analysis).capitalize()
    return Table("FLOPs, in all", columns, as_rows(analysis.flops), [f"{note}."] if note else [])


def _tabulate_roofline(analysis: Analysis) -> Table:
    if analysis.roofline.kernels:
        return roofline_tables.tabulate_kernels(analysis.roofline.kernels)
    return roofline_tables.tabulate_operators(analysis.roofline.rows[:TOP_ROWS])


def _tabulate_self_times(key: str, analysis: Analysis) -> Table:
    columns = [NAME, display.SELF, TOTAL, CALLS, *_show_gpu(analysis)]
    return _tabulate_whole(
        analysis, f"{key.title()} by self time", columns, as_rows(getattr(analysis, key))
    )


def _show_rank(analysis: Analysis) -> list[Column]:
    return [display.RANK] if len(analysis.ranks) > 1 else []


def _show_gpu(analysis: Analysis) -> list[Column]:
    return [duration("gpu_ns", "GPU")] if analysis.devices else []


def _tabulate_per_step(key: str, title: str, columns: list[Column], analysis: Analysis) -> Table:
    scale, rows, columns = find_scale(analysis), as_rows(getattr(analysis, key)), [NAME, *columns]
    if not scale.steps:
        return Table(title, columns, rows)
    keys = [c.key for c in columns if c.key.endswith(("_ns", "calls"))]
    rows = [row | {key: scale.divide(row[key]) for key in keys} for row in rows]
    columns = [replace(c, show=units.reading) if c is CALLS else c for c in columns]
    return Table(f"{title},{scale.unit}", columns, rows)


def _tabulate_whole(
    analysis: Analysis, title: str, columns: Sequence[Column], rows: Sequence[Row]
) -> Table:
    """For sums over the whole trace, whose rows also have an `analysed_ns`."""
    if not (scale := find_scale(analysis)).steps:
        return Table(title, columns, rows)
    each = Column("analysed_ns", "Per step", scale.bare_time)
    return Table(f"{title}, in the whole trace", [*columns, each], rows)


Tabulators = dict[str, Callable[[Analysis], Table | None]]
# The headlines are on the first screen.
HEADLINES: Tabulators = {"budget": _tabulate_budget, "ranks": _tabulate_ranks}
DETAILS: Tabulators = {
    "whole_run": _tabulate_run,
    "devices": _tabulate_devices,
    "steps": _tabulate_steps,
    "straggler": _tabulate_straggler,
    "idle": _tabulate_idle,
    "gaps": _tabulate_gaps,
    "syncs": partial(_tabulate_per_step, "syncs", "Waits for the GPU", [display.SOURCE, *_SUMS]),
    "families": _tabulate_families,
    "kernels": partial(_tabulate_per_step, "kernels", "Top kernels", [*_SUMS, display.SOURCE]),
    "copies": _tabulate_copies,
    "flops": _tabulate_flops,
    "roofline": _tabulate_roofline,
    "phases": lambda a: _tabulate_per_step("phases", "Phases", [*_SUMS, *_show_gpu(a)], a),
    **{key: partial(_tabulate_self_times, key) for key in ("operators", "modules")},
}
